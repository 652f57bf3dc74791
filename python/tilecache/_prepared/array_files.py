"""An entry's large arrays, each in a .npy file whose boxes the cache can serve."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._common.arguments import Array
from .._reading.cache import Cache
from .._reading.volume import Volume

_MOST_CHANNELS = 65536
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits_of(tensor: torch.Tensor) -> Array:
    """Its numbers, as integers of their size if NumPy lacks their type."""
    try:
        return tensor.resolve_conj().resolve_neg().numpy()
    except TypeError:
        return tensor.view(_INTEGERS[tensor.element_size()]).numpy()


def _is_served(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and (dtype.kind in "iu" or dtype in (np.float32, np.float64))


def save(path: Path, values: Array) -> None:
    """In C order. Numbers of a type that the cache lacks are saved as integers of their size."""
    if not _is_served(values.dtype) and values.dtype.kind in "biufc" and values.itemsize <= 8:
        values = values.view(f"u{values.itemsize}")
    np.save(path, np.asarray(values, order="C"), allow_pickle=False)


def load(path: Path, dtype: np.dtype[Any]) -> Array:
    values: Array = np.load(path, allow_pickle=False)
    return values.view(dtype)


class StoredArray:
    """The file of an array, mapped copy-on-write. Nothing is read until `values` is looked at."""

    def __init__(self, path: Path, dtype: np.dtype[Any], device: str) -> None:
        self.path = path
        #: Where its tensor belongs. `values` stay on the CPU.
        self.device = device
        self._saved: Array = np.asarray(np.load(path, "c", allow_pickle=False))
        self.values: Array = self._saved.view(dtype)

    @property
    def is_volume(self) -> bool:
        shape = self._saved.shape
        return len(shape) in (3, 4) and _is_served(self._saved.dtype) and shape[0] <= _MOST_CHANNELS

    def open(self, cache: Cache) -> Volume:
        return cache.open_volume(self.path)

    def origin_of(self, address: int) -> tuple[int, ...] | None:
        """Where in the array a view starts that has this address. None if it is no view of it."""
        offset = (address - self.values.ctypes.data) // self.values.itemsize
        if not 0 <= offset < self.values.size:
            return None
        return tuple(map(int, np.unravel_index(offset, self.values.shape)))

    def read(self, cache: Cache, origin: Sequence[int], shape: Sequence[int]) -> Array:
        """A copy of a box: from the arena if it is part of a volume, and else from the file."""
        box = tuple(slice(first, first + side) for first, side in zip(origin, shape, strict=True))
        if not self.is_volume or math.prod(shape) == self.values.size:
            return self.values[box].copy()
        # To the cache, the channels of a picture are one more axis in space.
        found: Array = self.open(cache)[box if len(box) == 4 else (0, *box)]
        return found.view(self.values.dtype)
