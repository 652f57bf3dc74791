"""Shuffling by blocks, so that each chunk is decoded about once."""

import ctypes
from collections.abc import Iterable
from typing import Literal

import numpy as np

from ..._common.arguments import Array, bad_value
from ..._errors import InvalidArgumentError
from ..._native import BlocksHandle, call, lib, parse_size
from ..._reading.batches import window_size
from .._datasets.patch_dataset import PatchDataset
from .._datasets.patch_table import DenseIndex

Shuffle = bool | Literal["blocks"]

# The fraction of the arena that default windows fill. Masks need some of the rest.
_ARENA_FRACTION = 3 / 4
_ARENA_FRACTION_WITH_MASKS = 1 / 2


def check_window(
    dataset: PatchDataset | None, shuffle: Shuffle, window: int | str | None
) -> int | None:
    """Validate the arguments, and return any window in bytes. `dataset` is None if endless."""
    if isinstance(shuffle, str) and shuffle != "blocks":
        raise bad_value("shuffle must be True, False or 'blocks'", shuffle)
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
    """The default shuffle window in bytes, when `ranks` ranks share a cache."""
    if not len(dataset):
        return 0
    requests = dataset._requests([], True)
    share = _ARENA_FRACTION if len(requests) == 1 else _ARENA_FRACTION_WITH_MASKS
    return int(requests[0].connection.stats()["arena_bytes"] * share / ranks)


def _shuffle(
    dataset: PatchDataset, indexes: Array, seeds: list[int], window: int
) -> tuple[Array, bool]:
    """Return the shuffled indexes, and whether they are dense (see `DenseIndex`)."""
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
    """A rank's `length` patches. They are whole blocks, except at the two ends of the share."""
    order, _ = _shuffle(dataset, indexes, seeds, 0)
    return np.resize(order, (rank + 1) * length)[rank * length :]


def shuffled(dataset: PatchDataset, indexes: Array, seeds: list[int], window: int) -> Iterable[int]:
    order, is_dense = _shuffle(dataset, indexes, seeds, window)
    return map(DenseIndex if is_dense else int, order)
