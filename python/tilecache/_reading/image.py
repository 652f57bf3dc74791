"""The base class of slides and volumes: a picklable handle, and the connection that reads it."""

import ctypes
import math
from typing import Any, ClassVar, TypeVar

import numpy as np

from .. import _native
from .._common.arguments import Array, check_out
from .._errors import UnsupportedFormatError
from .._native import Bytes, CacheHandle, ImageHandle, call, lib
from .connection import Connection

Self = TypeVar("Self", bound="Image")

# Above this many samples, the library validates a patch's size before NumPy tries to allocate it.
_LARGE_PATCH = 2**26

# When a list of patches is freed, glibc returns the memory to the kernel, and the page faults then
# cost more than reading the next list. Freeing one large block raises glibc's trim threshold.
np.empty(2**24, np.uint8)


class Image:
    """An open image. It holds no file descriptor, so there is nothing to close."""

    axes: ClassVar[int]
    #: The last mpp for which `advise_tolerance` had no advice, to avoid asking again.
    _checked_mpp: float | None = None

    def __init__(self, connection: Connection, handle: ImageHandle, path: str) -> None:
        info = call(_native.ImageInfo, lib.tilecache_image_get_info, handle)
        if info.is_volume != (self.axes == 3):
            found = "a volume: use open_volume" if info.is_volume else "a slide: use open"
            raise UnsupportedFormatError(f"{path!r} is {found}")
        self._connection = connection
        self.path = path
        self.format: str = info.format.decode(errors="replace")
        self.channels: int = info.channels
        self.dtype: np.dtype[Any] = _native.DTYPES[info.sample_type]
        self._handle = handle
        self._address = handle.value
        self._describe(info)

    @property
    def cache(self) -> Any:
        """The `Cache` that opened this image, and that reads it."""
        return self._connection

    @property
    def _handles(self) -> tuple[CacheHandle, ImageHandle]:
        """The first two arguments of a C function that asks the daemon about this image."""
        return self._connection._handle, self._handle

    def _fingerprint(self) -> int:
        """A hash of the file's size and first bytes, which its copies share."""
        return call(ctypes.c_uint64, lib.tilecache_image_get_fingerprint, self._handle).value

    def _describe(self, info: _native.ImageInfo) -> None:
        raise NotImplementedError

    def _patch_shape(self, size: list[int], channels_first: bool = False) -> tuple[int, ...]:
        if math.prod(size) * self.channels > _LARGE_PATCH:
            call(ctypes.c_size_t, lib.tilecache_image_get_patch_size, self._handle, *[*size, 1][:3])
        if self.axes == 3:
            return (self.channels, *size)
        width, height = size
        return (self.channels, height, width) if channels_first else (height, width, self.channels)

    def _output(self, shape: tuple[int, ...], out: Array | None) -> Array:
        if out is None:
            return np.empty(shape, self.dtype)
        check_out(out, shape, self.dtype)
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        saved = call(Bytes, lib.tilecache_image_save, self._handle).take()
        return _restore, (type(self), self._connection, saved, self.path)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Do nothing. This method exists so that code written for other readers runs."""


def _restore(kind: type[Self], connection: Connection, saved: bytes, path: str) -> Self:
    return kind(connection, call(ImageHandle, lib.tilecache_image_restore, saved, len(saved)), path)
