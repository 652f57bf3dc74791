"""A batch of patches from many images, validated and converted for the C ABI."""

import ctypes
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._common.arguments import Array, bad_value, check_size, float_array, int_array
from .._common.urls import safe_repr
from .._errors import InvalidArgumentError, TileCacheError
from .._native import BatchesHandle, BlocksHandle, call, check, lib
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
        self.first = images.images[0]
        self.connection = cache or self.first._connection
        self.fills_errors = on_error == "fill"
        axes = self.first.axes
        origins = int_array(locations, "locations")
        if origins.size and (origins.ndim != 2 or origins.shape[1] != axes):
            raise InvalidArgumentError(
                f"the locations must have shape (n, {axes}), not {origins.shape}"
            )
        count = len(origins)

        self.patches = np.zeros(count, _native.PATCH)
        self.patches["location"][:, :axes] = origins.reshape(count, axes)
        addresses = images.addresses if which is None else images.addresses[np.asarray(which)]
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
        self.shape = tuple(self.size)
        if not one_channel:
            self.shape = self.first._patch_shape(self.size, channels_first)
        self._options = _native.ReadOptions(tuple(self.size), channels_first, self.fills_errors)
        options = scaling.scaling_options(mpp_tolerance, resample)
        switches = {"in_blocks": in_blocks, "one_channel": one_channel}
        options |= {name: "true" for name in switches if switches[name]}
        self._named_options = _native.named_options(**options)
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

    def _arguments(self, start: int = 0, stop: int | None = None) -> tuple[object, ...]:
        patches = self.patches[start:stop]
        return patches.ctypes.data, len(patches), ctypes.byref(self._options), *self._named_options

    def output(self, count: int, out: Array | None = None) -> Array:
        return self.first._output((count, *self.shape), out)

    def read(self, out: Array) -> PatchErrors:
        statuses = np.empty(len(self), np.intc)
        outputs = out.ctypes.data, out.nbytes, statuses.ctypes.data
        check(lib.tilecache_batch_read_with(self.connection._handle, *self._arguments(), *outputs))
        return self._errors(statuses)

    def prefetch(self) -> int:
        arguments = self.connection._handle, *self._arguments()
        return call(ctypes.c_size_t, lib.tilecache_batch_prefetch_with, *arguments).value

    def add_to(self, blocks: BlocksHandle) -> None:
        check(lib.tilecache_blocks_add(blocks, *self._arguments()))

    def preview(self, slide: Image, tissue: object, mask: Image | None) -> Array:
        subjects = self.connection._handle, slide._handle, tissue, mask and mask._handle
        bitmap = call(_native.Bitmap, lib.tilecache_preview_draw, *subjects, *self._arguments())
        pixels = np.frombuffer(bitmap.pixels.take(), np.uint8)
        return pixels.reshape(bitmap.height, bitmap.width, 3)

    def start(self, sizes: Sequence[int], first: int) -> BatchesHandle:
        """Start a native iterator over batches of these sizes, beginning at patch `first`."""
        patches = self._arguments(first, first + sum(sizes))
        arguments = *patches, (ctypes.c_size_t * len(sizes))(*sizes), len(sizes)
        start = lib.tilecache_batches_start_sized
        iterator = call(BatchesHandle, start, self.connection._handle, *arguments)
        iterator.lent = []
        return iterator

    def take_back(self, iterator: BatchesHandle) -> tuple[Array, PatchErrors]:
        """Wait until the oldest array that was lent to the iterator is filled, and return it."""
        statuses = np.empty(len(iterator.lent[0]), np.intc)
        call(ctypes.c_size_t, lib.tilecache_batches_take_back, iterator, statuses.ctypes.data)
        return iterator.lent.pop(0), self._errors(statuses)

    def _errors(self, statuses: Array) -> PatchErrors:
        failed = np.flatnonzero(statuses).tolist() if self.fills_errors else []
        return {at: _native.patch_error(statuses[at], at) for at in failed}
