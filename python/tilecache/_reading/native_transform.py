"""A transform that the library has parsed, and can run on arrays or while it reads."""

import ctypes
import functools
from typing import Any

import numpy as np

from .. import _native
from .._common.arguments import Array
from .._errors import InvalidArgumentError
from .._native import TransformHandle, call, check, lib

_SAMPLE_TYPES = {dtype: number for number, dtype in enumerate(_native.DTYPES)}


def buffers_of(arrays: list[Array]) -> "ctypes.Array[_native.Buffer]":
    """The C ABI's form of contiguous arrays that the library will write."""
    buffers = [_native.Buffer(_address(array), array.nbytes) for array in arrays]
    return (_native.Buffer * len(buffers))(*buffers)


def _address(array: Any) -> int:
    """`array.ctypes` is several times slower, but the only way for a read-only array."""
    if array.flags.writeable and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return int(array.ctypes.data)


@functools.lru_cache(64)
def _layout(
    shape: tuple[int, ...], dtype: np.dtype[Any], channels_first: bool, is_mask: bool
) -> object:
    if dtype not in _SAMPLE_TYPES:
        raise InvalidArgumentError(f"transforms cannot compute with samples of {dtype}")
    height, width, channels = (*shape[1:], shape[0]) if channels_first else shape
    content = _native.LABELS if is_mask else _native.RGB if channels == 3 else _native.INTENSITIES
    fields = width, height, channels, _SAMPLE_TYPES[dtype], content, channels_first
    return ctypes.byref(_native.Layout(*fields))


class NativeTransform:
    """`json` is a list of steps, as `tilecache_transform_parse` takes it."""

    def __init__(self, json: str) -> None:
        #: Whether a step asks for tensors, which means nothing to the library.
        self.has_to_image = '"ToImage"' in json
        self.handle = call(TransformHandle, lib.tilecache_transform_parse, json.encode())
        count = call(ctypes.c_size_t, lib.tilecache_transform_get_view_count, self.handle)
        self.view_count = count.value

    def apply(
        self, pixels: Array, key: int, *, is_first: bool, to_first: bool, is_mask: bool
    ) -> list[Array]:
        """Return the views of an image with three axes.

        `is_first` and `to_first` tell whether the channels come first in it, and in the views.
        """
        if not pixels.flags.c_contiguous:
            # An image that was only permuted into the other order needs no copy.
            other = pixels.transpose((1, 2, 0) if is_first else (2, 0, 1))
            if other.flags.c_contiguous:
                pixels, is_first = other, not is_first
            pixels = np.ascontiguousarray(pixels)
        layout = _layout(pixels.shape, pixels.dtype, is_first, is_mask)
        arguments = self.handle, key, layout, to_first
        layouts = (_native.Layout * self.view_count)()
        check(lib.tilecache_transform_get_layouts(*arguments, layouts, self.view_count))
        views = [np.empty(*layout.as_numpy()) for layout in layouts]
        source = _address(pixels), pixels.nbytes
        check(lib.tilecache_transform_apply(*arguments, *source, buffers_of(views), len(views)))
        return views


parse_transform = functools.lru_cache(256)(NativeTransform)
