"""The endless order of `RandomPatches`.

A *source* is one slide with one placing, that is, at one mpp. The order's rows are numbers of
sources, and it draws a location for each. A draw follows from its position alone, so a pass can
resume anywhere.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._cohort.placement import Placing
from .._common.arguments import Array
from .._reading import scaling
from .._reading.slide import Slide
from .._reading.tissue_mask import PackedTissue
from .order import Chunk, Epoch, Order
from .permutation import derive_key, random_fractions, random_integers

#: A block is a square region, `BLOCK_SIDE` patches wide, from which `BLOCK_PATCHES` are drawn.
BLOCK_SIDE = 6
BLOCK_PATCHES = BLOCK_SIDE**2
MAX_OPEN_BLOCKS = 1024
# Blocks are interleaved within rounds, each of which fills the window several times.
_MIN_BLOCKS_PER_ROUND = 1024
_WINDOWS_PER_ROUND = 4
_DRAWS_PER_CHUNK = 1024
_MEASURED_SOURCES = 256
_SLOT_BYTES = 192 << 10


def block_bytes(slide: Slide, placing: Placing) -> float:
    """Estimate the bytes of the arena that one block's tiles occupy."""
    level = placing.level
    if placing.mpp is not None:
        level = scaling.source_level(slide, placing.mpp, placing.size, placing.options).level
    patch = np.multiply(placing.size, placing.downsample(slide) / slide.level_downsamples[level])
    tiles = np.prod((BLOCK_SIDE + 1) * patch / slide.level_tile_sizes[level] + 1)
    return float(tiles * _SLOT_BYTES)


class RandomSources(NamedTuple):
    slides: list[Slide]
    tissue: dict[Slide, PackedTissue | None]
    placings: list[Placing]
    #: For each source: its index into `slides` and into `placings`, and its probability.
    slide_of: Array
    placing_of: Array
    probabilities: Array

    def source(self, number: int) -> tuple[Slide, Placing]:
        return self.slides[self.slide_of[number]], self.placings[self.placing_of[number]]

    def draw(self, sources: Array, seeds: Array, side: int) -> Array:
        """Draw a block of `side` x `side` locations for each of `sources`, with its seed."""
        locations = np.empty((len(sources), side * side, 2), np.int64)
        by_source = np.argsort(sources, kind="stable")
        for number, placing in enumerate(self.placings):
            own = by_source[self.placing_of[sources[by_source]] == number]
            numbers, counts = np.unique(self.slide_of[sources[own]], return_counts=True)
            slides = [self.slides[at] for at in numbers.tolist()]
            tissue = [self.tissue[slide] for slide in slides]
            found = placing.draw(slides, tissue, counts, seeds[own], side)
            locations[own] = found.reshape(len(own), side * side, 2)
        return locations.reshape(-1, 2)


class RandomOrder(Order):
    """`seed` is the dataset's own, and `worker` is the number of a DataLoader's worker."""

    is_endless = True
    is_per_rank = True

    def __init__(self, sources: RandomSources, seed: int, worker: int, by_blocks: bool) -> None:
        self.sources = sources
        self.seed = seed
        self.worker = worker
        self.name = "random blocks" if by_blocks else "random patches"
        self._cumulative = sources.probabilities.cumsum()

    def _pick_sources(self, fractions: Array) -> Array:
        return np.asarray(np.searchsorted(self._cumulative, fractions * self._cumulative[-1]))

    def _open_blocks(self, window: int) -> float:
        """The number of blocks that fit in `window` bytes of the arena at the same time."""
        measured = self._pick_sources((np.arange(_MEASURED_SOURCES) + 0.5) / _MEASURED_SOURCES)
        numbers, counts = np.unique(measured, return_counts=True)
        sizes = [block_bytes(*self.sources.source(number)) for number in numbers]
        return min(float(window / np.average(sizes, weights=counts)), MAX_OPEN_BLOCKS)

    def _draw(self, key: int, first: int, count: int, side: int) -> Chunk:
        """Draw `count` blocks, from block number `first` on."""
        blocks = np.arange(first, first + count)
        sources = self._pick_sources(random_fractions(blocks, derive_key(key, 0)))
        locations = self.sources.draw(sources, random_integers(blocks, derive_key(key, 1)), side)
        return Chunk(sources.repeat(side * side), locations)

    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        key = derive_key(self.seed, epoch.seed, epoch.number, epoch.shard.rank, self.worker)
        if epoch.window is None:
            firsts = itertools.count(start, _DRAWS_PER_CHUNK)
            return (self._draw(key, first, _DRAWS_PER_CHUNK, 1) for first in firsts)
        return self._block_rounds(key, self._open_blocks(epoch.window), start)

    def _block_rounds(self, key: int, open_blocks: float, start: int) -> Iterator[Chunk]:
        blocks = max(_MIN_BLOCKS_PER_ROUND, int(_WINDOWS_PER_ROUND * open_blocks))
        patches = np.arange(blocks * BLOCK_PATCHES)
        first_round, skipped = divmod(start, len(patches))
        for number in itertools.count(first_round):
            drawn = self._draw(key, number * blocks, blocks, BLOCK_SIDE)
            assert drawn.locations is not None
            # Spread each block's patches over the next `open_blocks` positions, wrapping around.
            delays = open_blocks * random_fractions(patches, derive_key(key, 2, number))
            due = np.argsort((patches // BLOCK_PATCHES + delays) % blocks, kind="stable")[skipped:]
            yield Chunk(drawn.rows[due], drawn.locations[due], is_dense=True)
            skipped = 0
