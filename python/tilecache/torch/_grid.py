"""Patch positions on a grid."""

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _scale
from .._arguments import Array
from .._errors import InvalidArgumentError
from .._slide import Slide
from ._checks import check_level, check_mpp, mpp_of
from ._sources import one_each, open_all

# A mask in a file is shrunk until a patch is about this many of its pixels wide.
_SAMPLES = 8


def masks_of(tissue: Any, slides: list[Slide]) -> list[Any]:
    masks = list(tissue) if isinstance(tissue, list | tuple) else [tissue]
    one_each(masks, slides, "tissue masks")
    files = {
        at: mask for at, mask in enumerate(masks) if isinstance(mask, str | bytes | os.PathLike)
    }
    if files:
        for at, opened in zip(files, open_all(files.values(), slides[0].cache), strict=True):
            masks[at] = opened
    return masks


def _is_transposed(width: int, height: int, slide: Slide) -> bool:
    """The library's rule for label masks: it fits only with width and height swapped."""
    own = math.log(width / height)
    theirs = math.log(slide.dimensions[0] / slide.dimensions[1])
    rounding = 1 / width + 1 / height
    error = abs(own - theirs)
    return error > rounding and abs(own + theirs) <= max(rounding, error / 10)


def _tissue(mask: Any, slide: Slide, span: Array) -> Array:
    if isinstance(mask, Slide):
        mask = mask._as_mask_of(mask).thumbnail(np.ceil(slide.dimensions / span * _SAMPLES))
    pixels = np.asarray(mask)
    has_channels_first = pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]
    if pixels.ndim not in (2, 3) or not pixels.size or has_channels_first:
        raise InvalidArgumentError(
            f"{slide.path!r}: its tissue mask must be a picture of (height, width) or "
            f"(height, width, channels), not of shape {pixels.shape}"
        )
    if _is_transposed(pixels.shape[1], pixels.shape[0], slide):
        raise InvalidArgumentError(
            f"{slide.path!r} is {slide.dimensions[0]} wide and {slide.dimensions[1]} high, and its "
            f"tissue mask has (height, width) = {pixels.shape[:2]}: it looks transposed"
        )
    # A fourth channel is opacity, and says nothing of tissue.
    return np.asarray(pixels[..., :3].any(axis=2) if pixels.ndim == 3 else pixels != 0)


def _means(values: Array, starts: Array, span: float, side: int) -> Array:
    """The mean of the rows under each patch. `values` spans `side` level-0 pixels."""
    scale = len(values) / side
    sums = np.cumsum(values, axis=0, dtype=np.float32)

    def up_to(position: Array) -> Array:
        exact = np.minimum(position * scale, len(values))
        row = np.minimum(exact.astype(int), len(values) - 1)
        return np.asarray(sums[row] - values[row] * (row + 1 - exact)[:, None])

    return np.asarray((up_to(starts + span) - up_to(starts)) / (span * scale))


@dataclass(frozen=True)
class Grid:
    size: list[int]
    stride: list[int]
    edges: bool
    #: The library's options for reads by mpp.
    scale: dict[str, str]

    def _downsample(self, slide: Slide, level: int, mpp: float | None) -> float:
        if mpp is None:
            check_level(slide, level)
            return slide.level_downsamples[level]
        check_mpp(mpp)
        exact = mpp / mpp_of(slide)
        stored = _scale.stored(slide, mpp, self.size, self.scale)
        as_stored = float(stored.downsample) * (2 if stored.is_halved else 1)
        return as_stored if stored.is_tolerated else exact

    def locations(
        self, slide: Slide, level: int, mpp: float | None, mask: Any, min_tissue: float
    ) -> Array:
        """Level-0 (x, y), row by row."""
        downsample = self._downsample(slide, level, mpp)
        extent = np.array(slide.level_dimensions[level] if mpp is None else slide.dimensions)
        if mpp is not None:
            extent = np.rint(extent / downsample)
        last = extent - self.size
        if self.edges:
            last = np.minimum(np.maximum(last, 0) + self.stride, extent) - 1
        xs, ys = (
            np.rint(np.arange(0, end + 1, step) * downsample).astype(np.int64)
            for end, step in zip(last, self.stride, strict=True)
        )
        grid = np.stack(np.meshgrid(xs, ys), axis=-1)
        if mask is None:
            return grid.reshape(-1, 2)
        (width, height), span = slide.dimensions, np.multiply(self.size, downsample)
        rows = _means(_tissue(mask, slide, span), ys, span[1], height)
        share = _means(rows.T, xs, span[0], width).T
        return np.asarray(grid[share > max(min_tissue - 1e-4, 1e-4)])
