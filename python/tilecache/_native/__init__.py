"""The ctypes bindings of libtilecache, which mirror tilecache.h. Every call releases the GIL."""

import collections
import ctypes
import os
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_double, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._errors import TileCacheError, error_for
from . import interrupt

lib = ctypes.CDLL(os.path.join(os.path.dirname(os.path.dirname(__file__)), "libtilecache.so"))

NO_AUTOSTART = 1
QUIET = 2
RGB, INTENSITIES, LABELS = range(3)
DTYPES = [np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]
PATCH = np.dtype(
    [("image", np.uintp), ("location", "i8", 3), ("level", "u4"), ("plane", "u4"), ("mpp", "f8")],
    align=True,
)
DRAW = np.dtype(
    [("slide", np.uintp), ("packed", np.uintp), ("packed_size", np.uintp), ("seed", "u8")]
)


class Bytes(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t)]

    def take(self) -> bytes:
        """Return a copy of the bytes, and free the library's buffer."""
        try:
            return ctypes.string_at(self.data, self.size)
        finally:
            lib.tilecache_bytes_free(ctypes.byref(self))


class ImageInfo(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32 * 3),
        ("channels", c_uint32),
        ("levels", c_uint32),
        ("planes", c_uint32),
        ("sample_type", c_int),
        ("is_volume", c_bool),
        ("has_other_regions", c_bool),
        ("is_colour", c_bool),
        ("has_selected_channels", c_bool),
        ("mpp", c_double * 2),
        ("affine", c_double * 16),
        ("format", ctypes.c_char * 32),
    ]


class ImageNumbers(ctypes.Structure):
    _fields_ = [("own", c_uint32), ("count", c_uint32), ("largest", c_uint32)]


class Channel(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("number", c_uint32)]


class Option(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("value", c_char_p)]


def named_options(**values: str | bool) -> tuple[object, int]:
    """The (array, count) pair of arguments that passes options by name to a C function."""
    pairs = [Option(name.encode(), str(value).lower().encode()) for name, value in values.items()]
    return (Option * len(pairs))(*pairs) if pairs else None, len(pairs)


class AnnotationClass(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("label", ctypes.c_int32), ("is_left_out", c_bool)]


class StoredLevel(ctypes.Structure):
    _fields_ = [
        ("downsample", c_double),
        ("level", c_uint32),
        ("is_halved", c_bool),
        ("is_tolerated", c_bool),
    ]


class LevelInfo(ctypes.Structure):
    _fields_ = [("size", c_uint32 * 2), ("tile", c_uint32 * 2), ("downsample", c_double)]


class AssociatedImage(ctypes.Structure):
    _fields_ = [
        ("pixels", Bytes),
        ("width", c_uint32),
        ("height", c_uint32),
        ("channels", c_uint32),
        ("sample_type", c_int),
    ]

    def take(self) -> NDArray[Any]:
        """Return a (height, width, channels) copy of the pixels, and free the library's buffer."""
        pixels = np.frombuffer(bytearray(self.pixels.take()), DTYPES[self.sample_type])
        return pixels.reshape(self.height, self.width, self.channels)


class ViewInfo(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("size", c_size_t),
        ("width", c_uint32),
        ("height", c_uint32),
        ("is_pinned", c_bool),
    ]


class ReadOptions(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32 * 3),
        ("channels_first", c_bool),
        ("fill_errors", c_bool),
        ("fill", ctypes.POINTER(c_double)),
        ("fill_count", c_size_t),
    ]


class Output(ctypes.Structure):
    _fields_ = [
        ("options", ReadOptions),
        ("more", ctypes.POINTER(Option)),
        ("more_count", c_size_t),
        ("transform", c_void_p),
    ]


class Layout(ctypes.Structure):
    _fields_ = [
        *((name, c_uint32) for name in ("width", "height", "channels", "sample_type", "content")),
        ("channels_first", c_bool),
        ("size", c_size_t),
    ]

    def as_numpy(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """The shape and the type of an array with this layout."""
        if self.channels_first:
            return (self.channels, self.height, self.width), DTYPES[self.sample_type]
        return (self.height, self.width, self.channels), DTYPES[self.sample_type]


class GridInfo(ctypes.Structure):
    _fields_ = [("count", c_uint64), ("checksum", c_uint64)]


class BlockOrder(ctypes.Structure):
    _fields_ = [
        (name, c_uint64) for name in ("share_seed", "share_start", "share_length", "seed", "window")
    ]


class Tissue(ctypes.Structure):
    _fields_ = [("bits", c_char_p), ("width", c_uint32), ("height", c_uint32)]


class Bitmap(ctypes.Structure):
    _fields_ = [("pixels", Bytes), ("width", c_uint32), ("height", c_uint32)]


class Placing(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32 * 2),
        ("level", c_uint32),
        ("mpp", c_double),
        ("tissue", ctypes.POINTER(Tissue)),
        ("min_tissue", c_double),
        ("more", ctypes.POINTER(Option)),
        ("more_count", c_size_t),
    ]


def _declare_signatures() -> None:
    pointer, u32, size = c_void_p, c_uint32, c_size_t
    region = [pointer, pointer, ctypes.c_int64, ctypes.c_int64, u32, u32, u32, pointer, size]
    batch = [pointer, pointer, size, pointer, pointer, size]
    arguments: dict[str, list[Any]] = {
        "associated_read": [pointer, pointer, c_char_p, pointer],
        "batch_count_labels": [*batch, pointer],
        "batch_get_extents": [*batch[1:], pointer],
        "batch_prefetch_with": [*batch, pointer],
        "batch_read_with": [*batch, pointer, size, pointer],
        "block_index_from_grids": [*batch, pointer],
        "block_index_get_round": [pointer, pointer, c_uint64, pointer, pointer],
        "blocks_add": batch,
        "blocks_shuffle": [pointer, c_uint64, c_uint64, pointer, size, pointer],
        "cache_connect": [c_char_p, c_double, u32, pointer],
        "cache_start": [c_uint64, u32, pointer],
        "error_get_patch": [size],
        "error_is_patch_outage": [size],
        "grid_create": [pointer, pointer, u32, u32, c_bool, pointer],
        "grid_locate": [pointer, pointer, size, pointer],
        "grid_restore": [c_char_p, size, pointer],
        "image_get_advice": [pointer, c_double, u32, u32, pointer],
        "image_get_level": [pointer, u32, pointer],
        "image_get_patch_size": [pointer, u32, u32, u32, pointer],
        "image_get_stored": [pointer, c_double, u32, u32, pointer, size, pointer],
        "image_open_many": [pointer, pointer, size, pointer, size, pointer, pointer],
        "image_open_with": [pointer, c_char_p, pointer, size, pointer],
        "image_get_channel": [pointer, u32, pointer, pointer],
        "image_select_channels": [pointer, pointer, size, pointer],
        "image_override_mpp": [pointer, c_double, pointer],
        "image_restore": [c_char_p, size, pointer],
        "mask_convert": [pointer, u32, pointer],
        "mask_from_annotations": [pointer, pointer, c_char_p, pointer, size, pointer, pointer],
        "mask_from_pixels": [pointer, c_char_p, pointer, size, u32, u32, u32, u32, pointer],
        "output_get_layouts": [pointer, pointer, pointer, size],
        "output_read": [pointer, pointer, pointer, pointer, size, pointer, size, pointer],
        "permute": [c_uint64, c_uint64, pointer, size],
        "pipeline_lend": [pointer, pointer, size],
        "pipeline_push": [pointer, pointer, pointer, size, c_bool],
        "pipeline_start": [pointer, pointer, size, size, pointer],
        "pipeline_take_back": [pointer, pointer, pointer],
        "places_draw_centred": [pointer, pointer, size, pointer, u32, pointer],
        "places_get_grid": [pointer, pointer, u32, u32, c_bool, pointer],
        "places_get_random": [pointer, pointer, c_uint64, size, u32, pointer],
        "preview_draw": [pointer, pointer, pointer, *batch, pointer],
        "preview_get_samples": [u32, pointer],
        "preview_tint": [pointer, pointer, size],
        "region_read": region,
        "region_read_rgba": region,
        "stitcher_add": [pointer, pointer, pointer, size, pointer, pointer, size],
        "stitcher_create": [pointer, c_char_p, u32, c_double, pointer, size, pointer],
        "thumbnail_read": [pointer, pointer, u32, u32, pointer],
        "tissue_find_with": [pointer, pointer, u32, u32, pointer, size, pointer, pointer],
        "tissue_from_label": [pointer, pointer, ctypes.c_int64, u32, u32, pointer],
        "tissue_from_mask": [pointer, pointer, u32, u32, pointer],
        "tissue_unpack": [c_char_p, size, pointer],
        "transform_apply": [pointer, c_uint64, pointer, c_bool, pointer, size, pointer, size],
        "transform_get_centres": [pointer, pointer, size, pointer, pointer],
        "transform_get_layouts": [pointer, pointer, pointer, c_bool, pointer, size],
        "view_open": [pointer, pointer, u32, u32, u32, u32, pointer],
        "volume_read": [pointer, pointer, *[ctypes.c_int64] * 3, u32, u32, u32, pointer, size],
    }
    # The other functions take only pointers, which ctypes passes correctly without a signature.
    for name, types in arguments.items():
        getattr(lib, f"tilecache_{name}").argtypes = types
    for name in "error_is_outage", "error_is_patch_outage":
        getattr(lib, f"tilecache_{name}").restype = c_bool
    lib.tilecache_cpus_count.restype = size
    for name in "error_get", "error_get_patch", "version_get":
        getattr(lib, f"tilecache_{name}").restype = c_char_p


_declare_signatures()
interrupt.install(lib.tilecache_interrupt_set)


def pointer_to(array: Any) -> object:
    """A pointer to a writable array's data. This is much faster than `array.ctypes`."""
    return ctypes.byref(ctypes.c_char.from_buffer(array))


def check(status: int) -> None:
    """Raise the exception for a C function's status, unless it is success."""
    # An interrupt is raised even on success: a read succeeds if only its readahead was interrupted.
    if interrupt.pending:
        interrupt.raise_pending()
    if status:
        raise error_for(status, lib.tilecache_error_get(), lib.tilecache_error_is_outage())


def patch_error(status: int, index: int) -> TileCacheError:
    """The exception for one failed patch or file in this thread's last batch call."""
    message = lib.tilecache_error_get_patch(index)
    return error_for(status, message, lib.tilecache_error_is_patch_outage(index))


T = TypeVar("T", bound="ctypes.Structure | ctypes._SimpleCData[Any]")


def call(kind: type[T], function: Callable[..., int], *arguments: object) -> T:
    """Call a C function whose last argument is an output of type `kind`, and return that."""
    out = kind()
    check(function(*arguments, ctypes.byref(out)))
    return out


def parse_size(size: int | str) -> int:
    return call(c_uint64, lib.tilecache_size_parse, str(size).encode()).value


class _Handle(c_void_p):
    """Owns a C object, and closes it when the last reference is gone, so never during a call."""

    close: ClassVar[Any]

    def __del__(self) -> None:
        self.close(self)


class CacheHandle(_Handle):
    close = lib.tilecache_cache_close


class ImageHandle(_Handle):
    close = lib.tilecache_image_close


class PipelineHandle(_Handle):
    close = lib.tilecache_pipeline_close
    #: For each batch that the pipeline's threads may be writing, its buffers, oldest first. Holding
    #: them here keeps them alive until the pipeline is closed.
    lent: collections.deque[list[Any]]

    def close_now(self) -> None:
        # Clear the pointer first, so that Ctrl-C cannot lead to a double free.
        address = c_void_p(self.value)
        self.value = None
        self.close(address)


class BlocksHandle(_Handle):
    close = lib.tilecache_blocks_close


class BlockIndexHandle(_Handle):
    close = lib.tilecache_block_index_close


class GridHandle(_Handle):
    close = lib.tilecache_grid_close


class StitcherHandle(_Handle):
    close = lib.tilecache_stitcher_close


class TransformHandle(_Handle):
    close = lib.tilecache_transform_close


class ViewHandle(_Handle):
    close = lib.tilecache_view_close
