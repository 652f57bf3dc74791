"""What a `PatchLoader` needs of a dataset, and the data of a `PatchDataset`."""

import abc
import os
import weakref
import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import Dataset

from ..._cohort.file_names import SlideKey, slide_key
from ..._common.arguments import Array
from ..._common.urls import redact
from ..._errors import InvalidArgumentError
from ..._reading.request import ImageTable
from ..._reading.scaling import scaling_options
from ..._reading.slide import Slide
from ..._reading.tissue_mask import CompressedTissue
from ..._sampling import spec
from ..._sampling.bag_order import Bags, TableBags
from ..._sampling.block_order import BlockOrder, Shuffle
from ..._sampling.columns import Column
from ..._sampling.order import Chunk, Order, SequentialOrder, ShuffledOrder
from ..._sampling.table import PatchTable
from ..._stored import Versioned
from ...transforms._compose import Stages
from .transforms import Output, PerPatchTransforms, Transform, is_albumentations, stages_for

# Each table is grouped by slide once. The datasets that share a table have the same slides.
_bags: "weakref.WeakKeyDictionary[PatchTable, TableBags]" = weakref.WeakKeyDictionary()


class DenseIndex(int):
    """A patch index from a "blocks" order whose patches are dense enough to share chunks.

    Such chunks are best decoded whole. The index's type carries that hint from a sampler to a
    DataLoader's workers.
    """

    __slots__ = ()


def chunk_of(indexes: Any) -> Chunk:
    is_dense = len(indexes) > 0 and isinstance(indexes[0], DenseIndex)
    return Chunk(np.asarray(indexes, np.int64), is_dense=is_dense)


def indexes_of(chunk: Chunk) -> list[int]:
    rows: list[int] = chunk.rows.tolist()
    return list(map(DenseIndex, rows)) if chunk.is_dense else rows


class PatchSource(Versioned):
    """The interface through which a `PatchLoader` sees any dataset."""

    @property
    @abc.abstractmethod
    def _patches(self) -> Any:
        """The `PatchDataset` whose rows the orders name, and which makes their items."""

    @abc.abstractmethod
    def _order(self, shuffle: Shuffle) -> Order:
        """The order of the rows for a loader's `shuffle` argument."""

    @abc.abstractmethod
    def _bags(self) -> Bags:
        """What draws the patches of each slide for a loader's `bag` argument."""

    @abc.abstractmethod
    def _checksum(self, lists_grids: bool = False) -> int:
        """Identify the patches in a state. `lists_grids` is as in `PatchTable.checksum`."""


class DatasetBase(PatchSource, Dataset[Any]):
    """The base class of `PatchDataset`."""

    slides: list[Slide]
    #: Maps the path of each slide that gave no patches to the reason.
    skipped: dict[str, str]
    #: The class name of each label number, or of each column in a row of targets.
    classes: list[str] | None
    #: The (width, height) of a patch in its own pixels.
    size: tuple[int, ...]
    transform: Transform | PerPatchTransforms | None
    channels_first: bool

    _table: PatchTable
    #: The slides and then, if the dataset has masks, their masks in the same order.
    _images: list[ImageTable]
    _fill: ArrayLike | None
    #: The other keywords of `BatchRequest`.
    _options: dict[str, Any]
    _plane: int
    _output: Output
    _with_locations: bool
    _context_mpp: tuple[float, ...]
    #: One more than the greatest label of `mask_classes`, or 0.
    _label_count: int
    #: The slides that were found to have no patches, even if `skip_bad` left them out of `slides`.
    _empty: list[Slide]
    #: Each slide's tissue, for previews. None stands for what "otsu" finds, which is not kept.
    _outlines: dict[Slide, CompressedTissue | None]
    #: The paths of the slides that were given a nominal mpp, to be downscaled by a plain factor.
    _without_mpp: frozenset[str]

    def __len__(self) -> int:
        return len(self._table)

    @property
    def slide_index(self) -> Array:
        """For each patch, the index of its slide in `slides`. Computed on first access."""
        return self._table.slide.array

    @property
    def locations(self) -> Array:
        """For each patch, its top left (x, y) in level-0 pixels. Computed on first access."""
        return self._table.locations.array

    @property
    def labels(self) -> Array | None:
        """For each patch, its label or its row of targets. Computed on first access."""
        return None if self._table.labels is None else self._table.labels.array

    @labels.setter
    def labels(self, labels: ArrayLike | None) -> None:
        column = None if labels is None else Column.of(np.array(labels, ndmin=1))
        if column is not None and len(column) != len(self._table):
            raise InvalidArgumentError(
                f"there are {len(self._table)} patches, but {len(column)} labels"
            )
        self._table = self._table.replace(labels=column)

    @property
    def _has_own_indexes(self) -> bool:
        """Whether a subclass numbers its items in its own way, and not by the table's rows."""
        return len(self) != len(self._table)

    @property
    def _fills_errors(self) -> bool:
        """Whether an unreadable patch is filled, so that each item has an error message."""
        return bool(self._options["on_error"] == "fill")

    @property
    def _scaling_options(self) -> dict[str, str]:
        return scaling_options(self._options["mpp_tolerance"], self._options["resample"])

    def _stages(self) -> Stages:
        """The transform's steps that run while patches are read, and those that follow."""
        return stages_for(self.transform, self._output, self.slides, self.size)

    def _spec(self, channels_first: bool) -> spec.SampleSpec:
        """What is read for items whose tensors have this layout."""
        slides, *masks = self._images
        mpps = None, *self._context_mpp
        outputs = [spec.Output(slides, self.size, self._fill, mpp, self._plane) for mpp in mpps]
        outputs += [spec.Output(images, self.size, None, None, self._plane) for images in masks]
        takes_arrays = self._output == "pil" or is_albumentations(self.transform)
        return spec.SampleSpec(outputs, channels_first and not takes_arrays, self._options)

    @property
    def _patches(self) -> Any:
        return self

    def _order(self, shuffle: Shuffle) -> Order:
        if shuffle != "blocks":
            return ShuffledOrder(len(self)) if shuffle else SequentialOrder(len(self))
        if self._has_own_indexes:
            raise InvalidArgumentError(
                f"{type(self).__name__} numbers its items in its own way, so their blocks are "
                "unknown: use shuffle=True"
            )
        return BlockOrder(self._table, self._spec(True))

    def _distinct_slide(self) -> Column:
        """Each row's slide number. A sum of datasets may list a slide twice: this has the first."""
        seen: dict[SlideKey, int] = {}
        firsts = [seen.setdefault(slide_key(slide), at) for at, slide in enumerate(self.slides)]
        return self._table.slide.lookup(np.array(firsts, np.int32))

    def _bags(self) -> TableBags:
        if self._table not in _bags:
            _bags[self._table] = TableBags(self._distinct_slide())
        return _bags[self._table]

    def _checksum(self, lists_grids: bool = False, *seeds: int) -> int:
        # Folders are ignored, as a job may resume with copied slides.
        slides = [(os.path.basename(redact(one.path)), one.dimensions) for one in self.slides]
        start = zlib.crc32(ascii([len(self), slides, *seeds]).encode())
        return self._table.checksum(start, lists_grids)
