"""The data of a `PatchDataset`: which patches it has, and how they are read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import Dataset

from ..._common.arguments import Array
from ..._reading.request import BatchRequest, ImageTable
from ..._reading.slide import Slide
from ..._reading.tissue_mask import CompressedTissue
from ..._stored import Versioned
from .transforms import Output, PerPatchTransforms, Transform


class DenseIndex(int):
    """A patch index from a "blocks" order whose patches are dense enough to share chunks.

    Such chunks are best decoded whole. The index's type carries that hint from a sampler to a
    DataLoader's workers.
    """

    __slots__ = ()


class PatchTable(Versioned, Dataset[Any]):
    """The base class of `PatchDataset`. Per-patch data is in arrays, which forked workers share."""

    slides: list[Slide]
    #: Maps the path of each slide that gave no patches to the reason.
    skipped: dict[str, str]
    #: For each patch, the index of its slide in `slides`.
    slide_index: Array
    #: For each patch, the (x, y) of its top left corner in level-0 pixels.
    locations: Array
    #: For each patch, its label or its row of targets.
    labels: Array | None
    #: The class name of each label number, or of each column in a row of targets.
    classes: list[str] | None
    #: The (width, height) of a patch in its own pixels.
    size: tuple[int, ...]
    transform: Transform | PerPatchTransforms | None
    channels_first: bool

    #: The level and the mpp are each one value, or one for each patch.
    _level: Array
    _mpp: Array | None
    #: The slides and then, if the dataset has masks, their masks in the same order.
    _images: list[ImageTable]
    _fill: ArrayLike | None
    #: The other keywords of `BatchRequest`.
    _options: dict[str, Any]
    _output: Output
    _with_locations: bool
    #: Each slide's tissue, for previews.
    _outlines: dict[Slide, CompressedTissue]
    #: The paths of the slides that were given a nominal mpp, to be downscaled by a plain factor.
    _without_mpp: frozenset[str]

    def __len__(self) -> int:
        return len(self.locations)

    def _requests(self, numbers: Sequence[int] | Array, channels_first: bool) -> list[BatchRequest]:
        """A request for these patches, followed by one for their masks if the dataset has any."""
        indexes = np.asarray(numbers, np.int64)

        def pick(values: Any) -> Any:
            return values[indexes] if np.ndim(values) else values

        where = self.slide_index[indexes], self.locations[indexes], self.size, pick(self._level)
        channels_first = channels_first and self._output == "tensor"
        options = {"mpp": pick(self._mpp), "channels_first": channels_first, **self._options}
        options["in_blocks"] = len(numbers) > 0 and isinstance(numbers[0], DenseIndex)
        fills = zip(self._images, (self._fill, None), strict=False)
        return [BatchRequest(images, *where, fill=fill, **options) for images, fill in fills]
