"""Random patches without end.

They are drawn in rounds, each from a seed of its own, so a pass can start anywhere.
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
from ..._common.arguments import Array, int_vector
from ..._common.urls import safe_repr
from ..._errors import InvalidArgumentError
from ..._reading import scaling
from ..._reading.slide import Slide
from ..._reading.tissue_mask import Tissue
from ..._stored import Versioned
from .._shard import ALONE, Place, own_place
from . import cohort_patches, keywords, preview, subsets
from .keywords import CommonOptions, Masks
from .patch_dataset import PatchDataset
from .transforms import Transform

# A block is a square of so many patches a side, and gives as many as would cover it.
_SIDE = 6
_BLOCK = _SIDE**2
_LEAST_BLOCKS = 1024
_MOST_OPEN_BLOCKS = 1024
_SLOT_BYTES = 192 << 10
# What a DataLoader's worker reads in one call.
_READ_TOGETHER = 32
# Passes are counted for so many ranks and workers apart.
_COUNTED = 16, 256
_SHOWN_PATCHES = 100


def _area(slide: Slide, tissue: Tissue | None, placing: Placing) -> float:
    """In the patches' pixels."""
    share = 1 if tissue is None else np.count_nonzero(tissue.array()) / tissue.width / tissue.height
    return float(share * np.prod(slide.dimensions, dtype=float) / placing.downsample(slide) ** 2)


def _block_bytes(slide: Slide, placing: Placing) -> float:
    """What a block takes of the arena."""
    level = placing.level
    if placing.mpp is not None:
        level = scaling.source_level(slide, placing.mpp, placing.size, placing.options).level
    patch = np.multiply(placing.size, placing.downsample(slide) / slide.level_downsamples[level])
    return float(np.prod((_SIDE + 1) * patch / slide.level_tile_sizes[level] + 1) * _SLOT_BYTES)


class RandomPatches(Versioned, IterableDataset[Any]):
    """Endless patches at random places in the tissue, each at one of the `mpp`.

    With `weights="equal"` all slides are as likely, and with `"area"` all tissue is. The patches
    follow from `seed`, the epoch, the rank and the worker. Each pass is the next epoch, unless
    `set_epoch` is called. The other arguments are those of `PatchDataset.from_grid`.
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
            raise InvalidArgumentError(
                f"weights must be 'equal' or 'area', not {safe_repr(weights)}"
            )
        for name in {"labels", "stride", "edges"} & set(options):
            advice = ": pass slide_labels" if name == "labels" else ""
            raise InvalidArgumentError(f"random patches have no {name}{advice}")
        self.seed = (
            seed % 2**64 if isinstance(seed, int) else int_vector([seed], 1, "seed")[0] % 2**64
        )
        arguments = keywords.validate(options, CommonOptions)
        self._placings = cohort_patches.placings(size, level, mpp, min_tissue, arguments)

        def try_out(slide: Slide, mask: Tissue | None) -> tuple[list[Array], Tissue | None]:
            mask = mask and mask.downscaled()
            return [placing.random(slide, mask, 0, 1) for placing in self._placings], mask

        placed = cohort_patches.place(slides, self._placings, tissue, skip_bad, arguments, try_out)
        if not placed.counts.any():
            raise InvalidArgumentError(
                "no slide has room for a patch in its tissue: lower the size, mpp or min_tissue"
            )
        #: One patch for each pair of a slide and a placing. Rounds are made of copies of those.
        self._pairs = PatchDataset(placed.slides, placed.locations, size, level, **placed.options)
        self._pairs.skipped = placed.skipped
        self._tissue: dict[Slide, Tissue | None] = dict(
            zip(placed.slides, placed.kept, strict=True)
        )
        self._placing_of = np.nonzero(placed.counts)[1]
        self._weights = np.ones(len(self._pairs))
        if weights == "area":
            self._weights = np.array([_area(*self._pair(at)) for at in range(len(self._pairs))])
        # It is shared, since each pass of a DataLoader has new workers.
        self._epochs = torch.zeros(_COUNTED, dtype=torch.int64, device="cpu")
        self._epochs.share_memory_()  # type: ignore[no-untyped-call]
        self._place = ALONE

    @property
    def slides(self) -> list[Slide]:
        return self._pairs.slides

    @property
    def classes(self) -> list[str] | None:
        return self._pairs.classes

    @property
    def skipped(self) -> dict[str, str]:
        """The slides that give no patches: why, by their paths."""
        return self._pairs.skipped

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's patches. A PatchLoader has an epoch of its own."""
        self._epochs[self._rank() % _COUNTED[0]] = epoch

    def with_transform(self, transform: Transform | None) -> "RandomPatches":
        """The same patches, with this transform in place of their own."""
        other = copy.copy(self)
        other._pairs = self._pairs.with_transform(transform)
        return other

    def split(
        self, share: float, seed: int = 0, *, by: Callable[[Slide], Hashable] | None = None
    ) -> tuple["RandomPatches", "RandomPatches"]:
        """As `PatchDataset.split`."""
        rest, chosen = subsets.split(self._pairs, share, seed, by)
        return self._of_slides(rest), self._of_slides(chosen)

    def _of_slides(self, numbers: Array) -> "RandomPatches":
        part = copy.copy(self)
        is_kept = np.isin(self._pairs.slide_index, numbers)
        part._pairs = subsets.of_slides(self._pairs, numbers)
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
        # A worker that is spawned is in no process group.
        return {**vars(self), "_place": own_place()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._epochs.share_memory_()  # type: ignore[no-untyped-call]

    def _rank(self) -> int:
        place: Place = own_place()
        return (self._place if place == ALONE and get_worker_info() else place).rank

    def _pair(self, number: int) -> tuple[Slide, Tissue | None, Placing]:
        slide = self.slides[self._pairs.slide_index[number]]
        return slide, self._tissue[slide], self._placings[self._placing_of[number]]

    def _chances(self) -> Array:
        """Those of the pairs. Each mpp is as likely as the others."""
        shares = self._weights / np.bincount(self._placing_of, self._weights)[self._placing_of]
        return np.asarray(shares / shares.sum())

    def _open_blocks(self, window: int) -> float:
        """How many fit in a window of the arena."""
        pairs = map(self._pair, range(len(self._pairs)))
        sizes = [_block_bytes(slide, placing) for slide, _, placing in pairs]
        return min(float(window / (self._chances() @ sizes)), _MOST_OPEN_BLOCKS)

    def _locate(self, pairs: Array, random: np.random.Generator, side: int) -> Array:
        """The locations of a block for each of the pairs."""
        locations = np.empty((len(pairs), side * side, 2), np.int64)
        order = np.argsort(pairs, kind="stable")
        numbers, starts = np.unique(pairs[order], return_index=True)
        seeds = random.bit_generator.random_raw(len(numbers)).tolist()
        for number, seed, own in zip(numbers, seeds, np.split(order, starts[1:]), strict=True):
            slide, tissue, placing = self._pair(number)
            found = placing.random(slide, tissue, seed, len(own), side)
            locations[own] = found.reshape(len(own), -1, 2)
        return locations.reshape(-1, 2)

    def _round(self, seeds: list[int], length: int, open_blocks: float | None) -> Array:
        """Rows of (pair, x, y)."""
        random = np.random.default_rng(seeds)
        side = 1 if open_blocks is None else _SIDE
        ends = self._chances().cumsum()
        pairs = np.searchsorted(ends, random.random(length // side**2) * ends[-1])
        rows = np.column_stack([pairs.repeat(side**2), self._locate(pairs, random, side)])
        if open_blocks is None:
            return rows
        # A block's patches come within a window after its turn, which wraps around at the end.
        due = np.arange(length) // _BLOCK + open_blocks * random.random(length)
        return rows[np.argsort(due % len(pairs), kind="stable")]

    def _stretches(
        self, epoch: int, unit: int, seed: int = 0, first: int = 0, window: int | None = None
    ) -> Iterator[PatchDataset]:
        """The patches from `first` on, a multiple of `unit` at a time. A `window` is for blocks."""
        worker = get_worker_info()
        # A sequence of seeds would not tell a wide number from two narrow ones.
        parts = self.seed, seed, epoch, self._rank(), worker.id if worker else 0
        seeds = [part >> shift & 0xFFFFFFFF for part in map(int, parts) for shift in (0, 32)]
        open_blocks = None if window is None else self._open_blocks(window)
        length = _BLOCK * max(_LEAST_BLOCKS, len(self._pairs), int(8 * (open_blocks or 0)))
        start, skipped = divmod(first, length)
        rows = np.empty((0, 3), np.int64)
        for number in itertools.count(start):
            drawn = self._round([*seeds, number], length, open_blocks)
            rows = np.concatenate([rows, drawn[skipped if number == start else 0 :]])
            whole, rows = np.split(rows, [len(rows) // unit * unit])
            if len(whole):
                yield self._patches(whole)

    def _patches(self, rows: Array) -> PatchDataset:
        patches = subsets.subset(self._pairs, rows[:, 0])
        patches.locations = rows[:, 1:]
        return patches

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        own = self._rank() % _COUNTED[0], (worker.id if worker else 0) % _COUNTED[1]
        epoch = int(self._epochs[own])
        self._epochs[own] += 1
        for patches in self._stretches(epoch, _READ_TOGETHER):
            for first in range(0, len(patches), _READ_TOGETHER):
                yield from patches.__getitems__(range(first, first + _READ_TOGETHER))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: endless patches {preview.summary(self._pairs)}>"

    def _repr_html_(self) -> str:
        numbers = preview.shown(np.unique(self._pairs.slide_index))
        own = [np.flatnonzero(self._pairs.slide_index == number) for number in numbers]
        pairs = np.concatenate([np.resize(each, _SHOWN_PATCHES) for each in own])
        rows = np.column_stack([pairs, self._locate(pairs, np.random.default_rng(self.seed), 1)])
        return preview.describe(self._patches(rows), repr(self)[1:-1], self._tissue.get)
