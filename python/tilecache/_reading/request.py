"""A batch of patches from many images, validated and converted for the C ABI."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._common.arguments import Array, bad_value, check_size, float_array, int_array
from .._common.urls import safe_repr
from .._errors import InvalidArgumentError, TileCacheError
from .._native import BlockIndexHandle, BlocksHandle, TransformHandle, call, check, lib
from . import scaling
from .connection import Connection
from .image import Image

OnError = Literal["raise", "fill"]
PatchErrors = dict[int, TileCacheError]


class ImageTable:
    """Images with an array of their C pointers, so that NumPy can pick one for each patch."""

    def __init__(self, images: Sequence[Image]) -> None:
        self.images = list(images)
        try:
            self.addresses = np.array([image._address for image in self.images], np.uintp)
        except AttributeError:
            raise InvalidArgumentError(
                "pass slides from tilecache.open, or volumes from open_volume"
            ) from None

    @functools.cached_property
    def has_planes(self) -> Array:
        """For each image, whether it is a slide or mask of several planes."""
        return np.array([getattr(image, "planes", 1) > 1 for image in self.images])

    def __reduce__(self) -> tuple[type["ImageTable"], tuple[list[Image]]]:
        return ImageTable, (self.images,)


def check_on_error(on_error: OnError) -> None:
    if on_error not in ("raise", "fill"):
        raise bad_value("on_error must be 'raise' or 'fill'", on_error)


def check_per_patch(values: Array, count: int, name: str) -> Array:
    if values.ndim > 0 and values.shape != (count,):
        raise InvalidArgumentError(
            f"give one {name}, or one for each of the {count} locations, not {values.size}"
        )
    return values


def patch_errors(statuses: Array) -> PatchErrors:
    """The errors of the patches that failed in this thread's last call."""
    return {at: _native.patch_error(statuses[at], at) for at in np.flatnonzero(statuses).tolist()}


class BatchRequest:
    """A validated batch of patches.

    `which` has the index into `images` for each location. If it is None, the images and the
    locations are paired in order.
    """

    def __init__(
        self,
        images: ImageTable,
        which: ArrayLike | None,
        locations: ArrayLike,
        size: ArrayLike,
        level: ArrayLike = 0,
        *,
        mpp: ArrayLike | None = None,
        mpp_tolerance: float = 0.0,
        resample: scaling.Resample = "bilinear",
        plane: ArrayLike = 0,
        fill: ArrayLike | None = None,
        channels_first: bool = False,
        on_error: OnError = "raise",
        cache: Connection | None = None,
        in_blocks: bool = False,
        one_channel: bool = False,
    ) -> None:
        check_on_error(on_error)
        if not images.images:
            raise InvalidArgumentError("there are no slides, so the pixels have no type")
        self._images = images
        self._which = None if which is None else np.asarray(which)
        self.channels_first = channels_first
        self._one_channel = one_channel
        self.in_blocks = in_blocks
        self.connection = cache or images.images[0]._connection
        self.fills_errors = on_error == "fill"
        axes = images.images[0].axes
        origins = int_array(locations, "locations")
        if origins.size and (origins.ndim != 2 or origins.shape[1] != axes):
            raise InvalidArgumentError(
                f"the locations must have shape (n, {axes}), not {origins.shape}"
            )
        count = len(origins)

        self.patches = np.zeros(count, _native.PATCH)
        self.patches["location"][:, :axes] = origins.reshape(count, axes)
        addresses = images.addresses if self._which is None else images.addresses[self._which]
        self.patches["image"] = check_per_patch(addresses, count, "slide")
        for name, values in (("level", level), ("plane", plane)):
            if type(values) is not int or values:
                self.patches[name] = check_per_patch(int_array(values, name, 2**31), count, name)
        if mpp is not None:
            self.patches["mpp"] = check_per_patch(float_array(mpp, "mpp"), count, "mpp")
            if not (self.patches["mpp"] > 0).all():
                raise bad_value("mpp must be positive", mpp)
            if self.patches["level"].any():
                raise InvalidArgumentError("give a level or an mpp, not both")

        self.size = check_size(size, axes)
        self.shape, _ = self.layout_of(0)
        self._options = _native.ReadOptions(tuple(self.size), channels_first, self.fills_errors)
        self._named = scaling.scaling_options(mpp_tolerance, resample)
        self._named |= {"one_channel": "true"} if one_channel else {}
        hints = {"in_blocks": "true"} if in_blocks else {}
        self._named_options = _native.named_options(**self._named, **hints)
        if fill is not None:
            if np.asarray(fill).dtype.kind not in "biuf":
                raise InvalidArgumentError(
                    f"fill must be a number, or one per channel: {safe_repr(fill)}"
                )
            values = np.asarray(fill, np.float64).ravel().tolist()
            self._options.fill = (ctypes.c_double * len(values))(*values)
            self._options.fill_count = len(values)

    def __len__(self) -> int:
        return len(self.patches)

    def image_of(self, patch: int) -> Image:
        if self._which is None:
            return self._images.images[patch]
        return self._images.images[self._which.flat[patch % self._which.size] if len(self) else 0]

    def layout_of(self, patch: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """The shape and the type of one of the patches."""
        image = self.image_of(patch)
        if self._one_channel:
            return tuple(self.size), image.dtype
        return image._patch_shape(self.size, self.channels_first), image.dtype

    def _arguments(self) -> tuple[object, ...]:
        patches = self.patches
        return patches.ctypes.data, len(patches), ctypes.byref(self._options), *self._named_options

    def output(self, count: int, out: Array | None = None) -> Array:
        return self.image_of(0)._output((count, *self.shape), out)

    def read(self, out: Array) -> PatchErrors:
        statuses = np.empty(len(self), np.intc)
        outputs = out.ctypes.data, out.nbytes, statuses.ctypes.data
        check(lib.tilecache_batch_read_with(self.connection._handle, *self._arguments(), *outputs))
        return patch_errors(statuses) if self.fills_errors else {}

    def prefetch(self) -> int:
        arguments = self.connection._handle, *self._arguments()
        return call(ctypes.c_size_t, lib.tilecache_batch_prefetch_with, *arguments).value

    def extents(self) -> Array:
        """The (width, height) that each patch covers, in level-0 pixels."""
        extents = np.empty((len(self), 2))
        check(lib.tilecache_batch_get_extents(*self._arguments(), extents.ctypes.data))
        return extents

    def move(self, offsets: Array) -> None:
        """Move each patch by an (x, y), which is rounded to whole level-0 pixels."""
        self.patches["location"][:, :2] += np.rint(offsets).astype(np.int64)

    def count_labels(self) -> Array:
        """A row of (patch, label, number of pixels) for each label that a patch of a mask has."""
        arguments = self.connection._handle, *self._arguments()
        rows = call(_native.Bytes, lib.tilecache_batch_count_labels, *arguments).take()
        return np.frombuffer(rows, np.int64).reshape(-1, 3)

    def add_to(self, blocks: BlocksHandle) -> None:
        check(lib.tilecache_blocks_add(blocks, *self._arguments()))

    def index_grids(self, grids: Array) -> BlockIndexHandle:
        """Index the grids at these addresses. The request must have one patch of each grid."""
        function = lib.tilecache_block_index_from_grids
        return call(BlockIndexHandle, function, grids.ctypes.data, *self._arguments())

    def preview(self, slide: Image, tissue: object, mask: Image | None) -> Array:
        subjects = self.connection._handle, slide._handle, tissue, mask and mask._handle
        bitmap = call(_native.Bitmap, lib.tilecache_preview_draw, *subjects, *self._arguments())
        pixels = np.frombuffer(bitmap.pixels.take(), np.uint8)
        return pixels.reshape(bitmap.height, bitmap.width, 3)

    def as_output(self, transform: TransformHandle | None, with_hints: bool) -> _native.Output:
        named = self._named_options if with_hints else _native.named_options(**self._named)
        return _native.Output(self._options, *named, transform)
