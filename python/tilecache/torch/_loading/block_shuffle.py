"""Shuffling by blocks, so that each chunk is decoded about once."""

import ctypes
from collections.abc import Iterable
from typing import Literal

import numpy as np

from ..._common.arguments import Array
from ..._common.urls import safe_repr
from ..._errors import InvalidArgumentError
from ..._native import BlocksHandle, call, lib, parse_size
from ..._reading.batches import window_size
from .._datasets.patch_dataset import PatchDataset
from .._datasets.patch_table import InBlocks

Shuffle = bool | Literal["blocks"]

# The default window's share of the arena. With masks, those take some of it.
_SHARE = 3 / 4
_SHARE_WITH_MASKS = 1 / 2


def check(dataset: PatchDataset | None, shuffle: Shuffle, window: int | str | None) -> int | None:
    """The window in bytes, if one is given. An endless dataset is None."""
    if isinstance(shuffle, str) and shuffle != "blocks":
        raise InvalidArgumentError(
            f"shuffle must be True, False or 'blocks', not {safe_repr(shuffle)}"
        )
    if shuffle == "blocks" and dataset is not None and len(dataset) != len(dataset.slide_index):
        raise InvalidArgumentError(
            f"{type(dataset).__name__} numbers its items in its own way, so their blocks are "
            "unknown: use shuffle=True"
        )
    if window is None:
        return None
    if shuffle != "blocks":
        raise InvalidArgumentError("a window is for shuffle='blocks'")
    return parse_size(window)


def default_window(dataset: PatchDataset, ranks: int) -> int:
    """That of one of so many `ranks` on a cache."""
    if not len(dataset):
        return 0
    requests = dataset._requests([], True)
    share = _SHARE if len(requests) == 1 else _SHARE_WITH_MASKS
    return int(requests[0].connection.stats()["arena_bytes"] * share / ranks)


def _shuffle(
    dataset: PatchDataset, indexes: Array, seeds: list[int], window: int
) -> tuple[Array, bool]:
    blocks = call(BlocksHandle, lib.tilecache_blocks_create)
    count = window_size(1)
    for first in range(0, len(indexes), count):
        dataset._requests(indexes[first : first + count], True)[0].add_to(blocks)
    seed = np.random.SeedSequence([seed % 2**64 for seed in seeds]).generate_state(1, np.uint64)
    order = np.empty(len(indexes), np.uint32)
    arguments = blocks, int(seed[0]), window, order.ctypes.data, len(order)
    is_dense = call(ctypes.c_bool, lib.tilecache_blocks_shuffle, *arguments).value
    return indexes[order], is_dense


def share(dataset: PatchDataset, indexes: Array, seeds: list[int], rank: int, length: int) -> Array:
    """A rank's `length` patches. Only the blocks at the ends of its run are cut in two."""
    order, _ = _shuffle(dataset, indexes, seeds, 0)
    return np.resize(order, (rank + 1) * length)[rank * length :]


def shuffled(dataset: PatchDataset, indexes: Array, seeds: list[int], window: int) -> Iterable[int]:
    order, is_dense = _shuffle(dataset, indexes, seeds, window)
    return map(InBlocks if is_dense else int, order)
