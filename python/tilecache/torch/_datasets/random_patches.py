"""The public `RandomPatches`.

Patches are drawn in rounds. Each round has its own seed, so a pass can resume anywhere without
drawing the earlier rounds. A "pair" is one slide with one placing, that is, at one mpp.
"""

import copy
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Literal, NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset, get_worker_info
from typing_extensions import Unpack

from ..._cohort.cohort import Sources
from ..._cohort.placement import Placing
from ..._common.arguments import Array, bad_value, int_vector
from ..._errors import InvalidArgumentError
from ..._reading import scaling
from ..._reading.slide import Slide
from ..._reading.tissue_mask import Tissue
from ..._stored import Versioned
from .._shard import UNSHARDED, own_shard
from . import cohort_patches, keywords, preview, subsets
from .keywords import CommonOptions, Masks
from .patch_dataset import PatchDataset
from .transforms import Transform

# A block is a square region, `_BLOCK_SIDE` patches wide, from which `_BLOCK_PATCHES` are drawn.
_BLOCK_SIDE = 6
_BLOCK_PATCHES = _BLOCK_SIDE**2
_MIN_BLOCKS_PER_ROUND = 1024
_MAX_OPEN_BLOCKS = 1024
_SLOT_BYTES = 192 << 10
# The number of patches that `__iter__` reads in one call.
_PATCHES_PER_READ = 32
# The number of ranks, and of workers for each rank, that have separate epoch counters.
_EPOCH_COUNTERS = 16, 256
_PREVIEW_PATCHES = 100


def _tissue_area(slide: Slide, tissue: Tissue | None, placing: Placing) -> float:
    """The area of a slide's tissue, in pixels at the placing's resolution."""
    share = 1 if tissue is None else np.count_nonzero(tissue.array()) / tissue.width / tissue.height
    return float(share * np.prod(slide.dimensions, dtype=float) / placing.downsample(slide) ** 2)


def _block_bytes(slide: Slide, placing: Placing) -> float:
    """Estimate the bytes of the arena that one block's tiles occupy."""
    level = placing.level
    if placing.mpp is not None:
        level = scaling.source_level(slide, placing.mpp, placing.size, placing.options).level
    patch = np.multiply(placing.size, placing.downsample(slide) / slide.level_downsamples[level])
    tiles = np.prod((_BLOCK_SIDE + 1) * patch / slide.level_tile_sizes[level] + 1)
    return float(tiles * _SLOT_BYTES)


class RandomPatches(Versioned, IterableDataset[Any]):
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
        self.seed = (seed if isinstance(seed, int) else int_vector([seed], 1, "seed")[0]) % 2**64
        arguments = keywords.validate(options, CommonOptions)
        self._placings = cohort_patches.make_placings(size, level, mpp, min_tissue, arguments)

        def probe(slide: Slide, mask: Tissue | None) -> tuple[list[Array], Tissue | None]:
            mask = mask and mask.downscaled()
            return [placing.random(slide, mask, 0, 1) for placing in self._placings], mask

        placed = cohort_patches.place_patches(
            slides, self._placings, tissue, skip_bad, arguments, probe
        )
        if not placed.counts.any():
            raise InvalidArgumentError(
                "no slide has room for a patch in its tissue: lower the size, mpp or min_tissue"
            )
        #: One patch for each pair. A round is made of copies of these, at new locations.
        self._pairs = PatchDataset(placed.slides, placed.locations, size, level, **placed.options)
        self._pairs.skipped = placed.skipped
        self._tissue = dict(zip(placed.slides, placed.tissues, strict=True))
        #: For each pair, its index into `_placings`.
        self._placing_of = np.nonzero(placed.counts)[1]
        self._weights = np.ones(len(self._pairs))
        if weights == "area":
            areas = [_tissue_area(*self._pair(at)) for at in range(len(self._pairs))]
            self._weights = np.array(areas)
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

    def _pair(self, number: int) -> tuple[Slide, Tissue | None, Placing]:
        slide = self.slides[self._pairs.slide_index[number]]
        return slide, self._tissue[slide], self._placings[self._placing_of[number]]

    def _probabilities(self) -> Array:
        """The probability of drawing each pair. Every mpp has the same total."""
        shares = self._weights / np.bincount(self._placing_of, self._weights)[self._placing_of]
        return np.asarray(shares / shares.sum())

    def _open_blocks(self, window: int) -> float:
        """The number of blocks that fit in `window` bytes of the arena at the same time."""
        pairs = map(self._pair, range(len(self._pairs)))
        sizes = [_block_bytes(slide, placing) for slide, _, placing in pairs]
        return min(float(window / (self._probabilities() @ sizes)), _MAX_OPEN_BLOCKS)

    def _draw_locations(self, pairs: Array, random: np.random.Generator, side: int) -> Array:
        """Draw one block of `side` x `side` locations for each element of `pairs`."""
        locations = np.empty((len(pairs), side * side, 2), np.int64)
        order = np.argsort(pairs, kind="stable")
        numbers, starts = np.unique(pairs[order], return_index=True)
        seeds = random.bit_generator.random_raw(len(numbers)).tolist()
        for number, seed, own in zip(numbers, seeds, np.split(order, starts[1:]), strict=True):
            slide, tissue, placing = self._pair(number)
            found = placing.random(slide, tissue, seed, len(own), side)
            locations[own] = found.reshape(len(own), -1, 2)
        return locations.reshape(-1, 2)

    def _draw_round(self, seeds: list[int], length: int, open_blocks: float | None) -> Array:
        """Draw `length` rows of (pair, x, y): in blocks, unless `open_blocks` is None."""
        random = np.random.default_rng(seeds)
        side = 1 if open_blocks is None else _BLOCK_SIDE
        ends = self._probabilities().cumsum()
        pairs = np.searchsorted(ends, random.random(length // side**2) * ends[-1])
        rows = np.column_stack([pairs.repeat(side**2), self._draw_locations(pairs, random, side)])
        if open_blocks is None:
            return rows
        # Spread each block's patches over the next `open_blocks` block positions, wrapping around.
        due = np.arange(length) // _BLOCK_PATCHES + open_blocks * random.random(length)
        return rows[np.argsort(due % len(pairs), kind="stable")]

    def _draw(
        self, epoch: int, unit: int, seed: int = 0, first: int = 0, window: int | None = None
    ) -> Iterator[PatchDataset]:
        """Yield an epoch's patches from number `first` on, in datasets of a multiple of `unit`.

        With a `window`, which is in bytes of the arena, the patches are drawn in blocks.
        """
        worker = get_worker_info()
        # Use two 32-bit words for every part: NumPy cannot tell one wide seed from two narrow ones.
        parts = self.seed, seed, epoch, self._rank(), worker.id if worker else 0
        seeds = [part >> shift & 0xFFFFFFFF for part in map(int, parts) for shift in (0, 32)]
        open_blocks = None if window is None else self._open_blocks(window)
        blocks = max(_MIN_BLOCKS_PER_ROUND, len(self._pairs), int(8 * (open_blocks or 0)))
        length = _BLOCK_PATCHES * blocks
        start, skipped = divmod(first, length)
        rows = np.empty((0, 3), np.int64)
        for number in itertools.count(start):
            drawn = self._draw_round([*seeds, number], length, open_blocks)
            rows = np.concatenate([rows, drawn[skipped if number == start else 0 :]])
            whole, rows = np.split(rows, [len(rows) // unit * unit])
            if len(whole):
                yield self._as_dataset(whole)

    def _as_dataset(self, rows: Array) -> PatchDataset:
        patches = subsets.subset(self._pairs, rows[:, 0])
        patches.locations = rows[:, 1:]
        return patches

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        own = self._rank() % _EPOCH_COUNTERS[0], (worker.id if worker else 0) % _EPOCH_COUNTERS[1]
        epoch = int(self._epochs[own])
        self._epochs[own] += 1
        for patches in self._draw(epoch, _PATCHES_PER_READ):
            for first in range(0, len(patches), _PATCHES_PER_READ):
                yield from patches.__getitems__(range(first, first + _PATCHES_PER_READ))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: endless patches {preview.summary(self._pairs)}>"

    def _repr_html_(self) -> str:
        numbers = preview.pick_slides(np.unique(self._pairs.slide_index))
        own = [np.flatnonzero(self._pairs.slide_index == number) for number in numbers]
        pairs = np.concatenate([np.resize(each, _PREVIEW_PATCHES) for each in own])
        locations = self._draw_locations(pairs, np.random.default_rng(self.seed), 1)
        rows = np.column_stack([pairs, locations])
        return preview.to_html(self._as_dataset(rows), repr(self)[1:-1], self._tissue.get)
