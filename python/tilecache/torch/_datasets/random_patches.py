"""The public `RandomPatches`. A "pair" is one slide with one placing, that is, at one mpp."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset, get_worker_info
from typing_extensions import Unpack

from ..._cohort.cohort import Sources
from ..._cohort.placement import Placing
from ..._common.arguments import Array, bad_value, check_seed
from ..._errors import InvalidArgumentError
from ..._reading.slide import Slide
from ..._reading.tissue_mask import PackedTissue, Tissue
from ..._sampling.block_order import Shuffle
from ..._sampling.columns import Column
from ..._sampling.order import Epoch, Order, single_batches, with_keys
from ..._sampling.permutation import derive_key, random_integers
from ..._sampling.random_order import RandomOrder, RandomSources
from ..._sampling.shard import UNSHARDED, Shard, own_shard
from ..._stored import ITERATOR_STATE_VERSION
from ..._stored.orders import as_in_version_1
from .. import _accelerate
from . import cohort_patches, items, keywords, preview, subsets
from .dataset_base import PatchSource
from .keywords import CommonOptions, Masks
from .patch_dataset import PatchDataset
from .transforms import Transform

# The number of patches that an iterator reads in one call.
_PATCHES_PER_READ = 32
# The number of ranks, and of workers for each rank, that have separate epoch counters.
_EPOCH_COUNTERS = 16, 256
_PREVIEW_PATCHES = 100


def _tissue_share(tissue: Tissue | None) -> float:
    return 1 if tissue is None else np.count_nonzero(tissue.array()) / tissue.width / tissue.height


def _area(slide: Slide, share: float, placing: Placing) -> float:
    """The area of a fraction `share` of a slide, in pixels at the placing's resolution."""
    return float(share * np.prod(slide.dimensions, dtype=float) / placing.downsample(slide) ** 2)


class RandomPatches(PatchSource, IterableDataset[Any]):
    """An endless stream of patches at random locations in the slides' tissue.

    If `mpp` is a list, each of its values is equally likely. With `weights="equal"` every slide is
    equally likely, and with `"area"` a slide's probability is proportional to its area of tissue.

    The patches are determined by `seed`, the epoch, the rank and the DataLoader worker. Each new
    iteration starts the next epoch, unless `set_epoch` is called. The other arguments are those of
    `PatchDataset.from_grid`, except `labels`, `stride` and `edges`.
    """

    def __init__(
        self,
        slides: Sources,
        size: ArrayLike,
        level: int = 0,
        *,
        mpp: float | Sequence[float] | None = None,
        tissue: Masks | None = None,
        min_tissue: float = 0.5,
        weights: Literal["equal", "area"] = "equal",
        seed: int = 0,
        skip_bad: bool = False,
        **options: Unpack[CommonOptions],
    ) -> None:
        if not isinstance(weights, str) or weights not in ("equal", "area"):
            raise bad_value("weights must be 'equal' or 'area'", weights)
        for name in {"labels", "stride", "edges"} & set(options):
            advice = ": pass slide_labels" if name == "labels" else ""
            raise InvalidArgumentError(f"random patches have no {name}{advice}")
        self.seed = check_seed(seed) % 2**64
        arguments = keywords.validate(options, CommonOptions)
        self._placings = cohort_patches.make_placings(size, level, mpp, min_tissue, arguments)

        def probe(slide: Slide, mask: Tissue | None) -> tuple[list[Array], object]:
            mask = mask and mask.downscaled()
            firsts = [placing.random(slide, mask, 0, 1) for placing in self._placings]
            share = _tissue_share(mask) if weights == "area" else 1
            return firsts, (mask and PackedTissue.of(mask), share)

        placed = cohort_patches.place_patches(
            slides, self._placings, tissue, skip_bad, arguments, probe
        )
        if not placed.counts.any():
            raise InvalidArgumentError(
                "no slide has room for a patch in its tissue: lower the size, mpp or min_tissue"
            )
        locations = list(map(np.concatenate, placed.locations))
        #: One patch for each pair. Each patch that is drawn is one of these, at a new location.
        self._pairs = PatchDataset(placed.slides, locations, size, level, **placed.options)
        self._pairs.skipped = placed.skipped
        packed, shares = zip(*placed.tissues, strict=True)
        self._tissue: dict[Slide, PackedTissue | None] = dict(
            zip(placed.slides, packed, strict=True)
        )
        slide_of, placing_of = np.nonzero(placed.counts)
        #: For each pair, its index into `_placings`.
        self._placing_of = placing_of
        self._weights = np.ones(len(self._pairs))
        if weights == "area":
            pairs = zip(slide_of, placing_of, strict=True)
            areas = [_area(placed.slides[at], shares[at], self._placings[own]) for at, own in pairs]
            self._weights = np.array(areas)
        #: Whether this came from the pickle of a release that drew other patches.
        self._has_old_order = False
        # The epoch counters are in shared memory, as a DataLoader starts new workers for each pass.
        self._epochs = torch.zeros(_EPOCH_COUNTERS, dtype=torch.int64, device="cpu")
        self._epochs.share_memory_()  # type: ignore[no-untyped-call]
        self._place = UNSHARDED

    @property
    def slides(self) -> list[Slide]:
        return self._pairs.slides

    @property
    def classes(self) -> list[str] | None:
        return self._pairs.classes

    @property
    def skipped(self) -> dict[str, str]:
        """Maps the path of each slide that gives no patches to the reason."""
        return self._pairs.skipped

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next iteration. A `PatchLoader` uses its own epoch instead."""
        # Accelerate counts only complete passes, so it would start every pass at the same epoch.
        if not _accelerate.is_starting_pass():
            self._epochs[self._rank() % _EPOCH_COUNTERS[0]] = epoch

    def with_transform(self, transform: Transform | None) -> "RandomPatches":
        """A dataset of the same patches, with `transform` instead of the present transform."""
        other = copy.copy(self)
        other._pairs = self._pairs.with_transform(transform)
        return other

    def split(
        self, share: float, seed: int = 0, *, by: Callable[[Slide], Hashable] | None = None
    ) -> tuple["RandomPatches", "RandomPatches"]:
        """Split by slide, as `PatchDataset.split` does."""
        rest, chosen = subsets.split(self._pairs, share, seed, by)
        return self._subset_by_slides(rest), self._subset_by_slides(chosen)

    def _subset_by_slides(self, numbers: Array) -> "RandomPatches":
        part = copy.copy(self)
        is_kept = np.isin(self._pairs.slide_index, numbers)
        part._pairs = subsets.subset_by_slides(self._pairs, numbers)
        part._placing_of = self._placing_of[is_kept]
        part._weights = self._weights[is_kept]
        part._tissue = {slide: self._tissue[slide] for slide in part.slides}
        return part

    def __add__(self, other: object) -> NoReturn:
        raise InvalidArgumentError("RandomPatches never ends: pass it all slides as one list")

    def __copy__(self) -> "RandomPatches":
        other = object.__new__(type(self))
        vars(other).update(vars(self), _epochs=self._epochs.clone().share_memory_())  # type: ignore[no-untyped-call]
        return other

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group, so it learns its rank from the pickle.
        return {**vars(self), "_place": own_shard()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._epochs.share_memory_()  # type: ignore[no-untyped-call]

    def _rank(self) -> int:
        shard = own_shard()
        return (self._place if shard == UNSHARDED and get_worker_info() else shard).rank

    def _sources(self) -> RandomSources:
        # Every mpp has the same total probability.
        shares = self._weights / np.bincount(self._placing_of, self._weights)[self._placing_of]
        pairs = self._pairs.slide_index, self._placing_of, shares / shares.sum()
        return RandomSources(self.slides, self._tissue, self._placings, *pairs)

    def _random_order(self, by_blocks: bool) -> Order:
        worker = get_worker_info()
        order = RandomOrder(self._sources(), self.seed, worker.id if worker else 0, by_blocks)
        return as_in_version_1(order) if self._has_old_order else order

    @property
    def _patches(self) -> PatchDataset:
        return self._pairs

    def _order(self, shuffle: Shuffle) -> Order:
        if type(self).__iter__ is not RandomPatches.__iter__:
            raise InvalidArgumentError(
                f"{type(self).__name__} makes its own items: use a transform, or a DataLoader"
            )
        return self._random_order(shuffle == "blocks")

    def _checksum(self, lists_grids: bool = False) -> int:
        return self._pairs._checksum(lists_grids, self.seed)

    def __iter__(self) -> Iterator[Any]:
        return _RandomIterator(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: endless patches {preview.summary(self._pairs)}>"

    def _repr_html_(self) -> str:
        def outline(slide: Slide) -> Tissue | None:
            packed = self._tissue[slide]
            return packed.tissue() if packed else None

        numbers = preview.pick_slides(np.unique(self._pairs.slide_index))
        own = [np.flatnonzero(self._pairs.slide_index == number) for number in numbers]
        pairs = np.concatenate([np.resize(each, _PREVIEW_PATCHES) for each in own])
        seeds = random_integers(np.arange(len(pairs)), derive_key(self.seed))
        shown = subsets.subset(self._pairs, pairs)
        shown._table = shown._table.replace(locations=Column(self._sources().draw(pairs, seeds, 1)))
        return preview.to_html(shown, repr(self)[1:-1], outline)


class _RandomIterator(Iterator[Any]):
    """One pass over a `RandomPatches`, with the state that torchdata's StatefulDataLoader saves."""

    def __init__(self, dataset: RandomPatches) -> None:
        worker = get_worker_info()
        self._dataset = dataset
        self._rank = dataset._rank()
        self._counter = (
            self._rank % _EPOCH_COUNTERS[0],
            (worker.id if worker else 0) % _EPOCH_COUNTERS[1],
        )
        #: The epoch of a pass that has begun or was loaded, and the number of items that it gave.
        self._epoch: int | None = None
        self._position = 0
        self._items: Iterator[Any] | None = None

    def _current_epoch(self) -> int:
        return int(self._dataset._epochs[self._counter]) if self._epoch is None else self._epoch

    def _read(self, number: int, start: int) -> Iterator[Any]:
        pairs = self._dataset._pairs
        epoch = Epoch(number, 0, Shard(self._rank, self._rank + 1), None)
        chunks = self._dataset._random_order(False).chunks(epoch, start)
        worker = get_worker_info()
        key = derive_key(self._dataset.seed, number, self._rank, worker.id if worker else 0)
        for chunk in with_keys(single_batches(chunks, _PATCHES_PER_READ), key, start):
            yield from items.as_items(pairs, items.read(pairs, chunk, pairs.channels_first))

    def __next__(self) -> Any:
        if self._items is None:
            self._epoch = self._current_epoch()
            self._dataset._epochs[self._counter] = self._epoch + 1
            self._items = self._read(self._epoch, self._position)
        item = next(self._items)
        self._position += 1
        return item

    def state_dict(self) -> dict[str, int]:
        epoch = self._current_epoch()
        return {"version": ITERATOR_STATE_VERSION, "epoch": epoch, "patches": self._position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        if state.get("version") != ITERATOR_STATE_VERSION:
            rule = f"the state of RandomPatches must have version {ITERATOR_STATE_VERSION}"
            raise bad_value(rule, state.get("version"))
        self._epoch, self._position, self._items = state["epoch"], state["patches"], None
