"""What slides and volumes share: a handle that pickles, and the cache that reads it."""

import ctypes
import math
import os
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from . import _native
from ._arguments import Array, check_out
from ._errors import UnsupportedFormatError
from ._native import Bytes, ImageHandle, get, lib

if TYPE_CHECKING:
    from ._cache import Cache

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Self = TypeVar("Self", bound="Image")

# Past this many samples, the library checks a size before NumPy tries to allocate it.
_LARGE = 2**26

# When a list of patches is dropped, glibc gives its memory back, and faulting it in again costs
# more than reading the next list. Freeing one large block, as most programs do, makes it keep some.
np.empty(2**24, np.uint8)


class Image:
    """An open file. It holds no descriptor, so there is nothing to close."""

    axes: ClassVar[int]
    #: The last mpp that was found to need no advice.
    _sound_mpp: float | None = None

    def __init__(self, cache: "Cache", handle: ImageHandle, path: str) -> None:
        info = get(_native.ImageInfo, lib.tilecache_image_get_info, handle)
        if info.is_volume != (self.axes == 3):
            found = "a volume: use open_volume" if info.is_volume else "a slide: use open"
            raise UnsupportedFormatError(f"{path!r} is {found}")
        self.cache = cache
        self.path = path
        self.format: str = info.format.decode(errors="replace")
        self.channels: int = info.channels
        self.dtype: np.dtype[Any] = _native.DTYPES[info.sample_type]
        self._handle = handle
        self._address = handle.value
        self._describe(info)

    def _describe(self, info: _native.ImageInfo) -> None:
        raise NotImplementedError

    def _patch_shape(self, size: list[int], channels_first: bool = False) -> tuple[int, ...]:
        if math.prod(size) * self.channels > _LARGE:
            get(ctypes.c_size_t, lib.tilecache_image_get_patch_size, self._handle, *[*size, 1][:3])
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
        saved = get(Bytes, lib.tilecache_image_save, self._handle).take()
        return _restore, (type(self), self.cache, saved, self.path)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Does nothing. It lets code that was written for other readers run."""


def _restore(kind: type[Self], cache: "Cache", saved: bytes, path: str) -> Self:
    return kind(cache, get(ImageHandle, lib.tilecache_image_restore, saved, len(saved)), path)
