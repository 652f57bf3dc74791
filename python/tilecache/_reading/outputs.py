"""One output of many samples: their patches, and the transform that makes views of them."""

import ctypes

import numpy as np

from .. import _native
from .._common.arguments import Array
from .._native import check, lib
from .image import Image
from .native_transform import NativeTransform, ViewLayout, buffers_of
from .request import BatchRequest, PatchErrors, patch_errors


def view_layouts(
    transform: NativeTransform, image: Image, size: tuple[int, ...], channels_first: bool
) -> list[ViewLayout]:
    """The views of a patch of `image`. Raises if the transform could fail on such a patch."""
    output = _native.Output(_native.ReadOptions(size, channels_first), None, 0, transform.handle)
    layouts = (_native.Layout * transform.view_count)()
    arguments = ctypes.byref(output), image._handle, layouts, len(layouts)
    check(lib.tilecache_output_get_layouts(*arguments))
    return [layout.as_numpy() for layout in layouts]


class OutputRequest:
    def __init__(self, request: BatchRequest, transform: NativeTransform | None = None) -> None:
        self.request = request
        self._transform = transform
        #: The views of each layout of patch that has been met.
        self._views: dict[ViewLayout, list[ViewLayout]] = {}

    def as_native(self, with_hints: bool) -> _native.Output:
        """A pipeline's output has no hints, because it takes `in_blocks` batch by batch."""
        return self.request.as_output(
            self._transform.handle if self._transform else None, with_hints
        )

    def layouts_of(self, patch: int) -> list[ViewLayout]:
        """The layout of each view of one of the patches."""
        request = self.request
        own = request.layout_of(patch)
        if self._transform is None:
            return [own]
        if own not in self._views:
            arguments = request.image_of(patch), tuple(request.size), request.channels_first
            self._views[own] = view_layouts(self._transform, *arguments)
        return self._views[own]

    def read(self, keys: Array | None) -> tuple[list[Array], PatchErrors]:
        """Read on this thread. Returns an array of all the samples for each view, and the errors.

        `keys` has a contiguous 64-bit integer for each sample, if there is a transform.
        """
        request, count = self.request, len(self.request)
        views = [np.empty((count, *shape), dtype) for shape, dtype in self.layouts_of(0)]
        statuses = np.empty(count, np.intc)
        samples = request.patches.ctypes.data, None if keys is None else keys.ctypes.data, count
        outputs = buffers_of(views), len(views), statuses.ctypes.data
        output = ctypes.byref(self.as_native(with_hints=True))
        check(lib.tilecache_output_read(request.connection._handle, output, *samples, *outputs))
        return views, patch_errors(statuses) if request.fills_errors else {}
