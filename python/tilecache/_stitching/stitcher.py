"""The public `Stitcher`. The library blends the values, and writes the file."""

import ctypes
import os
import threading
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._cohort.placement import make_placings
from .._common.arguments import Array, bad_value, float_array, int_array, to_numpy
from .._common.output_files import local_path, make_folder
from .._common.paths import PathLike, encode_path, is_path
from .._errors import InvalidArgumentError
from .._native import StitcherHandle, call, check, interrupt, lib
from .._reading import pictures
from .._reading.cache import default_cache
from .._reading.slide import Slide
from . import heat_map

Reduce = Literal["mean", "max", "argmax"]


def _parse_locations(locations: ArrayLike) -> Array:
    corners = int_array(to_numpy(locations), "locations")
    if corners.size and corners.shape[1:] != (2,):
        raise InvalidArgumentError(
            f"the locations must have shape (n, 2), not {corners.shape}. If a dataset's "
            "with_locations gave them, pass locations[:, 1:] of one slide"
        )
    return np.ascontiguousarray(corners.reshape(-1, 2))


def _parse_values(given: ArrayLike, count: int, has_extents: bool) -> Array:
    """Convert to (n, channels, height, width), of uint8 or float32."""
    values = to_numpy(given)
    if getattr(values, "dtype", None) not in (np.uint8, np.float32):
        values = float_array(values, "each value").astype(np.float32)
    if not 1 <= values.ndim <= 4 or len(values) != count:
        raise InvalidArgumentError(
            f"for {count} locations, the values must have shape ({count}, channels, height, "
            f"width), or ({count},) or ({count}, channels) for scores, not {values.shape}"
        )
    if values.ndim == 4 and values.shape[3] <= 4 < values.shape[1] == values.shape[2]:
        raise InvalidArgumentError(
            f"the values have shape {values.shape}: put the channels before the height and width"
        )
    if values.ndim < 3 and not has_extents:
        raise InvalidArgumentError(
            "a score needs its patch's size in level-0 pixels: pass extents=dataset.extents[rows]"
        )
    shape = (count, 1, *values.shape[1:]) if values.ndim == 3 else (*values.shape, 1, 1, 1)[:4]
    return np.ascontiguousarray(values.reshape(shape))


def _parse_extents(given: ArrayLike, count: int) -> Array:
    extents = float_array(to_numpy(given), "each extent")
    if extents.shape not in ((), (2,), (1, 2), (count, 2)):
        raise InvalidArgumentError(
            f"the extents must be one number, one (width, height), or have shape ({count}, 2), "
            f"not {extents.shape}"
        )
    return np.ascontiguousarray(np.broadcast_to(extents, (count, 2)))


class Stitcher:
    """Blends a model's outputs for overlapping patches into a tiled, pyramidal BigTIFF.

        with Stitcher(slide, "labels.tif", mpp=1.0, reduce="argmax") as out:
            out.add(locations, logits)

    The file has the resolution `mpp`, or else that of the slide's `level`. It appears when the
    stitcher is closed without an error, and `tilecache.open(path, mask_of=slide)` reads it back.

    - `reduce`: "mean" or "max" of each channel, as float32, or as uint8 if the values are uint8.
      "argmax" gives the uint8 number of the channel with the greatest mean.
    - `fill`: the value of the pixels that no patch covers.
    """

    def __init__(
        self,
        slide: Slide | PathLike,
        path: PathLike,
        mpp: float | None = None,
        reduce: Reduce = "mean",
        *,
        level: int = 0,
        fill: float = 0,
    ) -> None:
        if reduce not in get_args(Reduce):
            raise bad_value("reduce must be 'mean', 'max' or 'argmax'", reduce)
        if not isinstance(fill, int | float | np.integer | np.floating):
            raise bad_value("fill must be one number", fill)
        placing, *others = make_placings(1, level, mpp, 0)
        if others:
            raise bad_value("mpp must be one number", mpp)
        self.path = local_path(path, "the output")
        if self.path.lower().endswith((".png", ".jpg", ".jpeg")):
            raise bad_value("the output is a TIFF: pass a .tif, and then call preview(png)", path)
        opened = default_cache().open(slide) if is_path(slide) else slide
        if not isinstance(opened, Slide):
            raise bad_value("pass a slide from tilecache.open, or its path", slide)
        placing.check(opened)
        self.slide = opened
        self._has_labels = reduce == "argmax"
        self._fill = float(fill)
        options = _native.named_options(reduce=reduce, fill=repr(self._fill))
        arguments = opened._handle, encode_path(self.path), level, placing.mpp or 0, *options
        self._handle: StitcherHandle | None = call(
            StitcherHandle, lib.tilecache_stitcher_create, *arguments
        )
        self._is_written = False
        self._lock = threading.Lock()
        self._process = os.getpid()

    def _open_handle(self) -> StitcherHandle:
        if self._handle is None or os.getpid() != self._process:
            raise InvalidArgumentError(
                f"{self.path!r}: the stitcher is closed, or belongs to another process"
            )
        return self._handle

    def add(
        self, locations: ArrayLike, values: ArrayLike, extents: ArrayLike | None = None
    ) -> None:
        """Add the outputs for some patches, as arrays or tensors. Patches may come in any order.

        - `locations`: (n, 2), the top left corners in level-0 pixels.
        - `values`: (n, channels, height, width) or (n, height, width), at the file's resolution.
        - `extents`: the patches' sizes in level-0 pixels, as `dataset.extents` has them. The values
          are stretched over those, so they can also be scores: (n,) or (n, channels).
        """
        corners = _parse_locations(locations)
        samples = _parse_values(values, len(corners), extents is not None)
        sizes = None if extents is None else _parse_extents(extents, len(corners))
        count, channels, height, width = samples.shape
        kind = _native.DTYPES.index(samples.dtype)
        layout = _native.Layout(width, height, channels, kind, _native.INTENSITIES, True)
        places = corners.ctypes.data, None if sizes is None else sizes.ctypes.data, count
        data = ctypes.byref(layout), samples.ctypes.data, samples.nbytes
        with self._lock:
            handle = self._open_handle()
            if count:
                check(lib.tilecache_stitcher_add(handle, *places, *data))

    def close(self) -> None:
        """Blend the patches and write the file, which replaces any earlier one."""
        with self._lock:
            if not self._is_written:
                handle, self._handle = self._open_handle(), None
                interrupt.enable()
                check(lib.tilecache_stitcher_finish(handle))
                self._is_written = True

    def __enter__(self) -> "Stitcher":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        self._handle = None

    def preview(
        self,
        path: PathLike,
        *,
        channel: int | None = None,
        limits: tuple[float, float] | None = None,
        size: ArrayLike = 1024,
    ) -> None:
        """Save the finished file as a PNG, over the slide's thumbnail, which fits in `size`.

        Labels are tinted as in a dataset's preview. Other values become a heat map of `channel`,
        by default the last, from blue to red between `limits`, by default the values' range.
        Pixels that equal `fill` are left clear.
        """
        if not self._is_written:
            raise InvalidArgumentError("the file is not written yet: preview it after the `with`")
        target = local_path(path, "the picture")
        if not target.lower().endswith(".png"):
            raise bad_value("the picture's name must end in .png", path)
        output = self.slide.cache.open(self.path, mask_of=self.slide)
        chosen = heat_map.check_channel(channel, output.channels)
        limits = heat_map.check_limits(limits)
        make_folder(os.path.dirname(target))
        values = output.thumbnail(size)[..., chosen]
        is_covered = (values != self._fill) & np.isfinite(values)
        picture = self.slide._picture(size)
        if self._has_labels:
            picture = pictures.tinted(picture, (values * is_covered)[..., None])
        else:
            picture = heat_map.draw(picture, values, is_covered, limits)
        pictures.save_png(picture, target)
