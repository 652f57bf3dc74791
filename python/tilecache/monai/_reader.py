"""A whole-slide reader for MONAI."""

from typing import Any

from monai.data.wsi_reader import BaseWSIReader, OpenSlideWSIReader
from monai.utils.misc import ensure_tuple

from ..openslide import OpenSlide


class TileCacheWSIReader(OpenSlideWSIReader):
    """A replacement for MONAI's OpenSlideWSIReader, with the same arguments and patches."""

    # With the backend "openslide", MONAI would reopen the slide for each patch.
    backend = "tilecache"
    supported_suffixes = ["tif", "tiff", "svs", "ndpi", "mrxs", "scn", "bif", "czi", "dcm", "zarr"]

    def __init__(self, **options: object) -> None:
        """The keywords are passed unchecked to MONAI's `BaseWSIReader`."""
        # `OpenSlideWSIReader.__init__` is skipped: it only requires openslide-python.
        BaseWSIReader.__init__(self, **options)  # type: ignore[arg-type]

    def read(self, data: Any, **options: object) -> OpenSlide | list[OpenSlide]:
        """Open one slide or several. As in MONAI, the keywords are passed on to `OpenSlide`."""
        slides = [OpenSlide(path, **{**self.kwargs, **options}) for path in ensure_tuple(data)]
        return slides if len(slides) > 1 else slides[0]
