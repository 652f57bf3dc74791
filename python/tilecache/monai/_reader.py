"""A whole-slide reader for MONAI."""

from typing import Any

from monai.data.wsi_reader import BaseWSIReader, OpenSlideWSIReader
from monai.utils.misc import ensure_tuple

from ..openslide import OpenSlide


class TileCacheWSIReader(OpenSlideWSIReader):
    """MONAI's OpenSlide reader, with the same arguments and patches, on tilecache's slides."""

    # MONAI opens a slide again for each patch if this is "openslide".
    backend = "tilecache"
    supported_suffixes = ["tif", "tiff", "svs", "ndpi", "mrxs", "scn", "bif", "czi", "dcm"]

    def __init__(self, **options: Any) -> None:
        # The class between them only insists that openslide-python is installed.
        BaseWSIReader.__init__(self, **options)

    def read(self, data: Any, **options: Any) -> Any:
        slides = [OpenSlide(path, **{**self.kwargs, **options}) for path in ensure_tuple(data)]
        return slides if len(slides) > 1 else slides[0]
