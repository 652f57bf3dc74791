"""Shuffling by blocks, so that each chunk of a file is decoded about once."""

import ctypes
import weakref
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from .. import _native
from .._common.arguments import Array, bad_value
from .._errors import InvalidArgumentError
from .._native import BlockIndexHandle, BlocksHandle, Bytes, call, lib, parse_size
from .columns import GridColumn
from .order import Chunk, Epoch, Order, positions
from .permutation import derive_key
from .spec import SampleSpec
from .table import PatchTable

Shuffle = bool | Literal["blocks"]

# The fraction of the arena that default windows fill. Masks need some of the rest.
_ARENA_FRACTION = 3 / 4
_ARENA_FRACTION_WITH_MASKS = 1 / 2

# Each table is indexed once. The datasets that share a table read the same patches.
_indexes: "weakref.WeakKeyDictionary[PatchTable, BlockIndexHandle]" = weakref.WeakKeyDictionary()


def check_window(shuffle: Shuffle, window: int | str | None) -> int | None:
    """Validate the two arguments, and return any window in bytes."""
    if isinstance(shuffle, str) and shuffle != "blocks":
        raise bad_value("shuffle must be True, False or 'blocks'", shuffle)
    if window is None:
        return None
    if shuffle != "blocks":
        raise InvalidArgumentError("a window is for shuffle='blocks'")
    return parse_size(window)


def default_window(table: PatchTable, spec: SampleSpec, ranks: int) -> int:
    """The default shuffle window in bytes, when `ranks` ranks share a cache."""
    if not len(table):
        return 0
    cache = spec.request(table.lookup([0])).connection
    share = _ARENA_FRACTION if len(spec.outputs) == 1 else _ARENA_FRACTION_WITH_MASKS
    return int(cache.stats()["arena_bytes"] * share / ranks)


def group_into_blocks(table: PatchTable, spec: SampleSpec, rows: Iterable[Array]) -> BlocksHandle:
    """Add each array of `rows` to a new set of blocks."""
    blocks = call(BlocksHandle, lib.tilecache_blocks_create)
    for part in rows:
        spec.request(table.lookup(part)).add_to(blocks)
    return blocks


def _index(table: PatchTable, spec: SampleSpec) -> BlockIndexHandle:
    if table not in _indexes:
        if isinstance(grids := table.locations, GridColumn):
            first_patches = spec.request(table.lookup(grids.starts))
            _indexes[table] = first_patches.index_grids(grids.addresses)
        else:
            blocks = group_into_blocks(table, spec, positions(0, len(table)))
            _indexes[table] = call(BlockIndexHandle, lib.tilecache_block_index_from_blocks, blocks)
    return _indexes[table]


def block_rounds(
    table: PatchTable, spec: SampleSpec, epoch: Epoch, share_key: int, length: int, start: int
) -> Iterator[Chunk]:
    """Yield a rank's `length` patches from number `start` on. `share_key` decides the shares."""
    key = derive_key(epoch.seed, epoch.number)
    order = _native.BlockOrder(share_key, epoch.shard.rank * length, length, key, epoch.window)
    while start < length:
        is_dense = ctypes.c_bool()
        arguments = _index(table, spec), ctypes.byref(order), start, ctypes.byref(is_dense)
        found = call(Bytes, lib.tilecache_block_index_get_round, *arguments)
        rows = np.frombuffer(found.take(), np.int64)
        start += len(rows)
        yield Chunk(rows, is_dense=is_dense.value)


class BlockOrder(Order):
    name = "shuffle='blocks'"

    def __init__(self, table: PatchTable, spec: SampleSpec) -> None:
        self.table = table
        self.spec = spec
        self.count = len(table)

    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        # Shares have a fixed key, so that they cannot overlap if ranks differ in seed or epoch.
        length = epoch.shard.length(len(self.table))
        return block_rounds(self.table, self.spec, epoch, 0, length, start)
