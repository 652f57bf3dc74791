"""The orders of the releases whose loader states have version 1.

Such a state finishes its epoch in these orders, and a pickled `SlideSampler` or `RandomPatches`
keeps its order. They list a whole epoch in advance, and most use NumPy's generator.
"""

import copy
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._common.arguments import Array
from .._native import call, lib
from .._sampling.block_order import BlockOrder, group_into_blocks
from .._sampling.machine_order import MachineOrder
from .._sampling.order import CHUNK_ROWS, Chunk, Epoch, Order, ShuffledOrder
from .._sampling.random_order import RandomOrder, RandomSources, block_bytes
from .._sampling.shard import UNSHARDED, Shard
from .._sampling.spec import SampleSpec
from .._sampling.table import PatchTable

_BLOCK_SIDE = 6
_BLOCK_PATCHES = _BLOCK_SIDE**2
_MIN_BLOCKS_PER_ROUND = 1024
_MAX_OPEN_BLOCKS = 1024


def _share(order: Array, shard: Shard) -> Array:
    return np.resize(order, shard.length(len(order)) * shard.ranks)[shard.rank :: shard.ranks]


def _permuted(rows: Array, epoch: Epoch) -> Array:
    return np.random.default_rng([epoch.seed % 2**64, epoch.number]).permutation(rows)


def _by_blocks(
    table: PatchTable, spec: SampleSpec, rows: Array, seeds: list[int], window: int
) -> Chunk:
    blocks = group_into_blocks(
        table, spec, np.split(rows, range(CHUNK_ROWS, len(rows), CHUNK_ROWS))
    )
    seed = np.random.SeedSequence([seed % 2**64 for seed in seeds]).generate_state(1, np.uint64)
    order = np.empty(len(rows), np.uint32)
    arguments = blocks, int(seed[0]), window, order.ctypes.data, len(order)
    is_dense = call(ctypes.c_bool, lib.tilecache_blocks_shuffle, *arguments).value
    return Chunk(rows[order], is_dense=is_dense)


def _block_share(
    table: PatchTable, spec: SampleSpec, epoch: Epoch, share_seeds: list[int], length: int
) -> Chunk:
    rows, rank = np.arange(len(table)), epoch.shard.rank
    if (epoch.shard, length) != (UNSHARDED, len(rows)):
        line = _by_blocks(table, spec, rows, share_seeds, 0).rows
        rows = np.resize(line, (rank + 1) * length)[rank * length :]
    return _by_blocks(table, spec, rows, [epoch.seed, epoch.number], epoch.window or 0)


def _shuffled(order: ShuffledOrder, epoch: Epoch) -> Chunk:
    rows = np.arange(order.count)
    if epoch.shard != UNSHARDED:
        rows = _share(np.random.default_rng(0).permutation(rows), epoch.shard)
    return Chunk(_permuted(rows, epoch))


def _blocks(order: BlockOrder, epoch: Epoch) -> Chunk:
    return _block_share(order.table, order.spec, epoch, [0], epoch.shard.length(len(order.table)))


def _by_machine(order: MachineOrder, epoch: Epoch) -> Chunk:
    rows, _, length, table = order.share
    if order.spec is not None and table is not None:
        chunk = _block_share(table, order.spec, epoch, [epoch.seed, epoch.number], length)
        return chunk._replace(rows=rows.take(chunk.rows))
    listed = _permuted(rows.array(), epoch) if order.shuffle else rows.array()
    return Chunk(_share(np.resize(listed, length * epoch.shard.ranks), epoch.shard))


def _listed(
    whole: Callable[[Any, Epoch], Chunk], order: Order, epoch: Epoch, start: int
) -> Iterator[Chunk]:
    if order.count:
        yield whole(order, epoch).part(slice(start, None))


def _draw_locations(
    sources: RandomSources, picked: Array, random: np.random.Generator, side: int
) -> Array:
    locations = np.empty((len(picked), side * side, 2), np.int64)
    order = np.argsort(picked, kind="stable")
    numbers, starts = np.unique(picked[order], return_index=True)
    seeds = random.bit_generator.random_raw(len(numbers)).tolist()
    for number, seed, own in zip(numbers, seeds, np.split(order, starts[1:]), strict=True):
        slide, placing = sources.source(number)
        packed = sources.tissue[slide]
        found = placing.random(slide, packed.tissue() if packed else None, seed, len(own), side)
        locations[own] = found.reshape(len(own), -1, 2)
    return locations.reshape(-1, 2)


def _random(order: RandomOrder, epoch: Epoch, start: int) -> Iterator[Chunk]:
    sources, count = order.sources, len(order.sources.probabilities)
    parts = order.seed, epoch.seed, epoch.number, epoch.shard.rank, order.worker
    seeds = [part >> shift & 0xFFFFFFFF for part in map(int, parts) for shift in (0, 32)]
    side, open_blocks = 1, 0.0
    if epoch.window is not None:
        sizes = [block_bytes(*sources.source(number)) for number in range(count)]
        side = _BLOCK_SIDE
        open_blocks = min(float(epoch.window / (sources.probabilities @ sizes)), _MAX_OPEN_BLOCKS)
    length = _BLOCK_PATCHES * max(_MIN_BLOCKS_PER_ROUND, count, int(8 * open_blocks))
    first_round, skipped = divmod(start, length)
    ends = sources.probabilities.cumsum()
    for number in itertools.count(first_round):
        random = np.random.default_rng([*seeds, number])
        picked = np.searchsorted(ends, random.random(length // side**2) * ends[-1])
        locations = _draw_locations(sources, picked, random, side)
        due = np.arange(length)
        if side > 1:
            delayed = due // _BLOCK_PATCHES + open_blocks * random.random(length)
            due = np.argsort(delayed % len(picked), kind="stable")
        yield Chunk(picked.repeat(side**2)[due[skipped:]], locations[due[skipped:]], side > 1)
        skipped = 0


_CHUNKS: dict[type, Callable[..., Iterator[Chunk]]] = {
    ShuffledOrder: functools.partial(_listed, _shuffled),
    BlockOrder: functools.partial(_listed, _blocks),
    MachineOrder: functools.partial(_listed, _by_machine),
    RandomOrder: _random,
}


def as_in_version_1(order: Order) -> Order:
    """The order that stood in for `order`. Every share was padded."""
    old: Any = copy.copy(order)
    old.pads = True
    if type(order) in _CHUNKS:
        old.chunks = functools.partial(_CHUNKS[type(order)], old)
    return old  # type: ignore[no-any-return]
