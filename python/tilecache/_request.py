"""Patches of many images, in the form that the library takes."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from . import _native, _scale
from ._arguments import Array, floats, integers, sides
from ._errors import InvalidArgumentError, TileCacheError
from ._image import Image
from ._native import BatchesHandle, BlocksHandle, check, get, lib
from ._url import shown

if TYPE_CHECKING:
    from ._cache import Cache

OnError = Literal["raise", "fill"]
Errors = dict[int, TileCacheError]


class Images:
    """Images, and their addresses as an array, so that picking them takes no Python per patch."""

    def __init__(self, images: Sequence[Image]) -> None:
        self.images = list(images)
        try:
            self.addresses = np.array([image._address for image in self.images], np.uintp)
        except AttributeError:
            raise InvalidArgumentError(
                "pass slides from tilecache.open, or volumes from open_volume"
            ) from None

    def __reduce__(self) -> tuple[type["Images"], tuple[list[Image]]]:
        return Images, (self.images,)


def check_on_error(on_error: OnError) -> None:
    if on_error not in ("raise", "fill"):
        raise InvalidArgumentError(f"on_error must be 'raise' or 'fill', not {shown(on_error)}")


def per_patch(values: Array, count: int, name: str) -> Array:
    if values.ndim > 0 and values.shape != (count,):
        raise InvalidArgumentError(
            f"give one {name}, or one for each of the {count} locations, not {values.size}"
        )
    return values


class Request:
    """A checked batch. `which` picks each location's image; without it they pair up in order."""

    def __init__(
        self,
        images: Images,
        which: ArrayLike | None,
        locations: ArrayLike,
        size: ArrayLike,
        level: ArrayLike = 0,
        *,
        mpp: ArrayLike | None = None,
        mpp_tolerance: float = 0.0,
        resample: _scale.Resample = "bilinear",
        plane: ArrayLike = 0,
        fill: ArrayLike | None = None,
        channels_first: bool = False,
        on_error: OnError = "raise",
        cache: "Cache | None" = None,
        in_blocks: bool = False,
        one_channel: bool = False,
    ) -> None:
        check_on_error(on_error)
        if not images.images:
            raise InvalidArgumentError("there are no slides, so the pixels have no type")
        self._images = images
        self.first = images.images[0]
        self.cache = cache or self.first.cache
        self.fills_errors = on_error == "fill"
        axes = self.first.axes
        places = integers(locations, "locations")
        if places.size and (places.ndim != 2 or places.shape[1] != axes):
            raise InvalidArgumentError(
                f"the locations must have shape (n, {axes}), not {places.shape}"
            )
        count = len(places)

        self.patches = np.zeros(count, _native.PATCH)
        self.patches["location"][:, :axes] = places.reshape(count, axes)
        addresses = images.addresses if which is None else images.addresses[np.asarray(which)]
        self.patches["image"] = per_patch(addresses, count, "slide")
        for name, values in (("level", level), ("plane", plane)):
            if type(values) is not int or values:
                self.patches[name] = per_patch(integers(values, name, 2**31), count, name)
        if mpp is not None:
            self.patches["mpp"] = per_patch(floats(mpp, "mpp"), count, "mpp")
            if not (self.patches["mpp"] > 0).all():
                raise InvalidArgumentError(f"mpp must be positive, not {shown(mpp)}")
            if self.patches["level"].any():
                raise InvalidArgumentError("give a level or an mpp, not both")

        self.size = sides(size, axes)
        self.shape = (
            tuple(self.size) if one_channel else self.first._patch_shape(self.size, channels_first)
        )
        self._options = _native.ReadOptions(tuple(self.size), channels_first, self.fills_errors)
        named = _scale.named(mpp_tolerance, resample)
        switches = {"in_blocks": in_blocks, "one_channel": one_channel}
        self._more = _native.options(
            **named, **{name: "true" for name in switches if switches[name]}
        )
        if fill is not None:
            if np.asarray(fill).dtype.kind not in "biuf":
                raise InvalidArgumentError(
                    f"fill must be a number, or one per channel: {shown(fill)}"
                )
            values = np.asarray(fill, np.float64).ravel().tolist()
            self._options.fill = (ctypes.c_double * len(values))(*values)
            self._options.fill_count = len(values)

    def __len__(self) -> int:
        return len(self.patches)

    def _arguments(self, start: int = 0, stop: int | None = None) -> tuple[object, ...]:
        patches = self.patches[start:stop]
        return patches.ctypes.data, len(patches), ctypes.byref(self._options), *self._more

    def output(self, count: int, out: Array | None = None) -> Array:
        return self.first._output((count, *self.shape), out)

    def read(self, out: Array) -> Errors:
        statuses = np.empty(len(self), np.intc)
        outputs = out.ctypes.data, out.nbytes, statuses.ctypes.data
        check(lib.tilecache_batch_read_with(self.cache._handle, *self._arguments(), *outputs))
        return self._errors(statuses)

    def prefetch(self) -> int:
        arguments = self.cache._handle, *self._arguments()
        return get(ctypes.c_size_t, lib.tilecache_batch_prefetch_with, *arguments).value

    def add_to(self, blocks: BlocksHandle) -> None:
        check(lib.tilecache_blocks_add(blocks, *self._arguments()))

    def preview(self, slide: Image, tissue: object, mask: Image | None) -> Array:
        shown = self.cache._handle, slide._handle, tissue, mask and mask._handle
        picture = get(_native.Picture, lib.tilecache_preview_draw, *shown, *self._arguments())
        pixels = np.frombuffer(picture.pixels.take(), np.uint8)
        return pixels.reshape(picture.height, picture.width, 3)

    def start(self, sizes: Sequence[int], first: int) -> BatchesHandle:
        """Batches of these sizes, from the patch `first` on."""
        patches = self._arguments(first, first + sum(sizes))
        arguments = *patches, (ctypes.c_size_t * len(sizes))(*sizes), len(sizes)
        start = lib.tilecache_batches_start_sized
        iterator = get(BatchesHandle, start, self.cache._handle, *arguments)
        iterator.lent = []
        return iterator

    def take_back(self, iterator: BatchesHandle) -> tuple[Array, Errors]:
        """Wait for the oldest array that was lent."""
        statuses = np.empty(len(iterator.lent[0]), np.intc)
        get(ctypes.c_size_t, lib.tilecache_batches_take_back, iterator, statuses.ctypes.data)
        return iterator.lent.pop(0), self._errors(statuses)

    def _errors(self, statuses: Array) -> Errors:
        failed = np.flatnonzero(statuses).tolist() if self.fills_errors else []
        return {at: _native.patch_error(statuses[at], at) for at in failed}
