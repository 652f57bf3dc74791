"""An entry's large arrays. Each is a .npy file, from which the cache can read boxes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._common.arguments import Array
from .._reading.cache import Cache
from .._reading.volume import Volume

MAX_CHANNELS = 65536
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def as_numpy(tensor: torch.Tensor) -> Array:
    """A tensor's values. A dtype that NumPy lacks is viewed as integers of the same width."""
    try:
        return tensor.resolve_conj().resolve_neg().numpy()
    except TypeError:
        return tensor.view(_INTEGERS[tensor.element_size()]).numpy()


def _is_volume_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and (dtype.kind in "iu" or dtype in (np.float32, np.float64))


def save(path: Path, values: Array) -> None:
    """Save in C order. A numeric dtype that the cache lacks is viewed as unsigned integers."""
    if not _is_volume_dtype(values.dtype) and values.dtype.kind in "biufc" and values.itemsize <= 8:
        values = values.view(f"u{values.itemsize}")
    np.save(path, np.asarray(values, order="C"), allow_pickle=False)


class StoredArray:
    """An array's file, mapped copy-on-write. No data is read until `values` is accessed."""

    def __init__(self, path: Path, dtype: np.dtype[Any], device: str) -> None:
        self.path = path
        #: The device on which the array's tensor belongs. `values` is always on the CPU.
        self.device = device
        self._saved: Array = np.asarray(np.load(path, "c", allow_pickle=False))
        self.values: Array = self._saved.view(dtype)

    @property
    def is_volume(self) -> bool:
        shape = self._saved.shape
        has_volume_shape = len(shape) in (3, 4) and shape[0] <= MAX_CHANNELS
        return has_volume_shape and _is_volume_dtype(self._saved.dtype)

    def open(self, cache: Cache) -> Volume:
        return cache.open_volume(self.path)

    def origin_of(self, address: int) -> tuple[int, ...] | None:
        """The index at which a view with this address starts, or None if it is not in the array."""
        offset = (address - self.values.ctypes.data) // self.values.itemsize
        if not 0 <= offset < self.values.size:
            return None
        return tuple(map(int, np.unravel_index(offset, self.values.shape)))

    def read(self, cache: Cache, origin: Sequence[int], shape: Sequence[int]) -> Array:
        """Copy a box: through the cache if it is part of a volume, or else from the file."""
        box = tuple(slice(first, first + side) for first, side in zip(origin, shape, strict=True))
        if not self.is_volume or math.prod(shape) == self.values.size:
            return self.values[box].copy()
        # The cache takes a (channels, height, width) array for a volume with one channel.
        found: Array = self.open(cache)[box if len(box) == 4 else (0, *box)]
        return found.view(self.values.dtype)
