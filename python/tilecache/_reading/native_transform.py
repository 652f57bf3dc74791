"""A transform that the library has parsed, and can run on arrays or while it reads."""

import ctypes
import functools
import struct
from typing import Any

import numpy as np

from .. import _native
from .._common.arguments import Array
from .._errors import InvalidArgumentError
from .._native import TransformHandle, call, check, lib
from .image import Image

#: The shape and the type of one view of one sample.
ViewLayout = tuple[tuple[int, ...], np.dtype[Any]]

_pack_buffer = struct.Struct("PN").pack


def buffers_of(arrays: list[Array]) -> bytes:
    """A C array of `tilecache_buffer`, for contiguous arrays that the library will write."""
    return b"".join([_pack_buffer(_address(array), array.nbytes) for array in arrays])


def _address(array: Any) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):
        # This is several times slower, but also takes an array that is read-only or empty.
        return int(array.ctypes.data)


class NativeTransform:
    """`json` is a list of steps, as `tilecache_transform_parse` takes it."""

    def __init__(self, json: str) -> None:
        #: Whether a step asks for tensors, which means nothing to the library.
        self.has_to_image = '"ToImage"' in json or '"ToTensor"' in json
        self.handle = call(TransformHandle, lib.tilecache_transform_parse, json.encode())
        count = call(ctypes.c_size_t, lib.tilecache_transform_get_view_count, self.handle)
        self.view_count = count.value

    def apply(
        self, pixels: Array, key: int, is_first: bool, to_first: bool, is_mask: bool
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
        layout, outputs = _layouts(self, pixels.shape, pixels.dtype, is_first, to_first, is_mask)
        outputs = outputs or self.outputs(ctypes.byref(ctypes.c_uint64(key)), layout, to_first)
        views = [np.empty(shape, dtype) for shape, dtype in outputs]
        buffers = _address(pixels), pixels.nbytes, buffers_of(views), len(views)
        check(lib.tilecache_transform_apply(self.handle, key, layout, to_first, *buffers))
        return views

    def centres(self, keys: Array, image: Image, size: tuple[int, ...]) -> Array:
        """For each key, the offset of each view's centre from the patch's, in patch pixels."""
        layout, _ = _layouts(self, (image.channels, *size[::-1]), image.dtype, True, True, False)
        offsets = np.empty((len(keys), self.view_count, 2))
        arguments = self.handle, keys.ctypes.data, len(keys), layout, offsets.ctypes.data
        check(lib.tilecache_transform_get_centres(*arguments))
        return offsets

    def outputs(self, key: object, layout: object, to_first: bool) -> list[ViewLayout]:
        """`key` and `layout` are the pointers that `tilecache_transform_get_layouts` takes."""
        found = (_native.Layout * self.view_count)()
        arguments = self.handle, key, layout, to_first, found, len(found)
        check(lib.tilecache_transform_get_layouts(*arguments))
        return [view.as_numpy() for view in found]


@functools.lru_cache(256)
def _layouts(
    transform: NativeTransform,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    is_first: bool,
    to_first: bool,
    is_mask: bool,
) -> tuple[object, list[ViewLayout] | None]:
    """A pointer to an input's layout, and its views' layouts unless they depend on the key."""
    if dtype not in _native.DTYPES:
        raise InvalidArgumentError(f"transforms cannot compute with samples of {dtype}")
    height, width, channels = (*shape[1:], shape[0]) if is_first else shape
    if max(shape) >= 2**32:
        raise InvalidArgumentError(f"an image of shape {shape} is too large")
    content = _native.LABELS if is_mask else _native.RGB if channels == 3 else _native.INTENSITIES
    fields = width, height, channels, _native.DTYPES.index(dtype), content, is_first
    layout = ctypes.byref(_native.Layout(*fields))
    try:
        return layout, transform.outputs(None, layout, to_first)
    except InvalidArgumentError:
        return layout, None


parse_transform = functools.lru_cache(256)(NativeTransform)
