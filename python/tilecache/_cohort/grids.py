"""Grids of patch locations in the library's compact form."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from .. import _native
from .._common.arguments import Array
from .._native import Bytes, GridHandle, call, check, lib


class Grid:
    """The locations of one slide's patches at one resolution, numbered row by row."""

    __slots__ = ("_handle", "checksum", "count")

    def __init__(self, handle: GridHandle) -> None:
        info = call(_native.GridInfo, lib.tilecache_grid_get_info, handle)
        self._handle = handle
        self.count: int = info.count
        self.checksum: int = info.checksum

    def __len__(self) -> int:
        return self.count

    @property
    def address(self) -> int:
        """The C pointer, which is valid while this object exists."""
        return self._handle.value or 0

    def locations(self) -> Array:
        return locate(np.full(self.count, self.address, np.uintp), np.arange(self.count))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (call(Bytes, lib.tilecache_grid_save, self._handle).take(),)


def _restore(saved: bytes) -> Grid:
    return Grid(call(GridHandle, lib.tilecache_grid_restore, saved, len(saved)))


def locate(addresses: Array, numbers: Array) -> Array:
    """The (x, y) of each patch, given the address of its grid and its number in that grid."""
    grids, own = np.ascontiguousarray(addresses, np.uintp), np.ascontiguousarray(numbers, np.int64)
    locations = np.empty((len(own), 2), np.int64)
    check(
        lib.tilecache_grid_locate(
            grids.ctypes.data, own.ctypes.data, len(own), locations.ctypes.data
        )
    )
    return locations


class GridLocations(Sequence[Array]):
    """A `locations` argument with an array for each slide, which is listed only on access."""

    def __init__(self, grids: list[list[Grid]]) -> None:
        #: For each slide, a grid for each resolution.
        self.grids = grids

    def __len__(self) -> int:
        return len(self.grids)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> "GridLocations": ...
    def __getitem__(self, index: int | slice) -> "Array | GridLocations":
        if isinstance(index, slice):
            return GridLocations(self.grids[index])
        return np.concatenate([grid.locations() for grid in self.grids[index]])
