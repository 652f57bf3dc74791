"""The endless order of `RandomPatches`.

A *source* is one slide with one placing, that is, at one mpp, and with one class if masks are
balanced. The order's rows are numbers of sources, and it draws a location for each. A draw follows
from its position alone, so a pass can resume anywhere.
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
from .class_centres import ClassCentres
from .columns import Column
from .order import Chunk, Epoch, Order, single_batches
from .permutation import derive_key, location_keys, random_fractions, random_integers
from .slide_rows import SlideRows

#: A block is a square region, `BLOCK_SIDE` patches wide, from which `BLOCK_PATCHES` are drawn.
BLOCK_SIDE = 6
BLOCK_PATCHES = BLOCK_SIDE**2
MAX_OPEN_BLOCKS = 1024
# Blocks are interleaved within rounds, each of which fills the window several times.
_MIN_BLOCKS_PER_ROUND = 1024
_WINDOWS_PER_ROUND = 4
_DRAWS_PER_CHUNK = 1024
_MEASURED_SOURCES = 256
# A patch whose centre misses its class is drawn again, at most this many times. At first all
# its central pixels must have the class, and later one, since a class may be thin.
_MAX_REDRAWS = 256
_STRICT_REDRAWS = 8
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
    centres: ClassCentres | None

    def source(self, number: int) -> tuple[Slide, Placing]:
        return self.slides[self.slide_of[number]], self.placings[self.placing_of[number]]

    def draw(self, sources: Array, seeds: Array, side: int) -> Array:
        """Draw a block of `side` x `side` locations for each of `sources`, with its seed."""
        locations = np.empty((len(sources), side * side, 2), np.int64)
        by_source = np.argsort(sources, kind="stable")
        for number, placing in enumerate(self.placings):
            own = by_source[self.placing_of[sources[by_source]] == number]
            numbers, counts = np.unique(sources[own], return_counts=True)
            slides = [self.slides[at] for at in self.slide_of[numbers].tolist()]
            tissue = [self.tissue[slide] for slide in slides]
            regions = self.centres and [self.centres.regions[at].packed for at in numbers.tolist()]
            found = placing.draw(slides, tissue, counts, seeds[own], side, regions)
            locations[own] = found.reshape(len(own), side * side, 2)
        return locations.reshape(-1, 2)

    def centred(self, chunk: Chunk, key: int) -> Chunk:
        """Replace the patches whose centres miss their classes with new draws."""
        if self.centres is None or chunk.locations is None:
            return chunk
        locations, open_ = chunk.locations.copy(), np.arange(len(chunk.rows))
        for attempt in range(_MAX_REDRAWS):
            matches = self.centres.matches(chunk.rows[open_], locations[open_])
            is_right = matches.all(axis=1) if attempt < _STRICT_REDRAWS else matches[:, -1]
            if not len(open_ := open_[~is_right]):
                break
            seeds = location_keys(locations[open_], derive_key(key, attempt))
            locations[open_] = self.draw(chunk.rows[open_], seeds, 1)
        locations[open_] = self.centres.table.locations.take(chunk.rows[open_])
        return chunk._replace(locations=locations)


def _pick(cumulative: Array, fractions: Array) -> Array:
    """Indexes with the probabilities whose cumulative sums are given, from uniform fractions."""
    return np.asarray(np.searchsorted(cumulative, fractions * cumulative[-1]))


class RandomBags:
    """Draws fresh patches on one slide at a time. `seed` is the dataset's own."""

    def __init__(self, sources: RandomSources, seed: int) -> None:
        self._sources = sources
        self._seed = seed
        drawn = sources.slide_of[sources.probabilities > 0]
        self._by_slide = SlideRows(Column(sources.slide_of), drawn)
        self.slides = self._by_slide.slides

    def draw(self, at: int, size: int, key: int) -> Chunk:
        own, key = self._by_slide.of_slide(at), derive_key(self._seed, key)
        fractions = random_fractions(np.arange(size), derive_key(key, 0))
        picked = own[_pick(self._sources.probabilities[own].cumsum(), fractions)]
        locations = self._sources.draw(picked, random_integers(np.arange(size), key), 1)
        return self._sources.centred(Chunk(picked, locations), key)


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

    def _open_blocks(self, window: int) -> float:
        """The number of blocks that fit in `window` bytes of the arena at the same time."""
        measured = _pick(self._cumulative, (np.arange(_MEASURED_SOURCES) + 0.5) / _MEASURED_SOURCES)
        numbers, counts = np.unique(measured, return_counts=True)
        sizes = [block_bytes(*self.sources.source(number)) for number in numbers]
        return min(float(window / np.average(sizes, weights=counts)), MAX_OPEN_BLOCKS)

    def _draw(self, key: int, first: int, count: int, side: int) -> Chunk:
        """Draw `count` blocks, from block number `first` on."""
        blocks = np.arange(first, first + count)
        sources = _pick(self._cumulative, random_fractions(blocks, derive_key(key, 0)))
        locations = self.sources.draw(sources, random_integers(blocks, derive_key(key, 1)), side)
        return Chunk(sources.repeat(side * side), locations)

    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        key = derive_key(self.seed, epoch.seed, epoch.number, epoch.shard.rank, self.worker)
        if epoch.window is None:
            firsts = itertools.count(start, _DRAWS_PER_CHUNK)
            drawn: Iterator[Chunk] = (self._draw(key, at, _DRAWS_PER_CHUNK, 1) for at in firsts)
        else:
            drawn = self._block_rounds(key, self._open_blocks(epoch.window), start)
        # Checking a centre may decode a mask's tile, so do it shortly before the patch is read.
        return (self.sources.centred(it, key) for it in single_batches(drawn, _DRAWS_PER_CHUNK))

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
