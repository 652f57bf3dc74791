"""Where a slide has tissue, at one bit a pixel."""

import ctypes
import math
import numbers
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arguments import Array, sides
from ._errors import InvalidArgumentError
from ._image import Image
from ._native import Bytes, get, lib
from ._url import shown

THUMBNAIL = 1024
DAMAGED = "a part that cannot be read counts as glass"
# What a dataset keeps of a mask.
_KEPT_PIXELS = 640_000


class Tissue(NamedTuple):
    bits: bytes
    width: int
    height: int

    @classmethod
    def of(cls, flags: Array) -> "Tissue":
        height, width = flags.shape
        return cls(np.packbits(flags, axis=1, bitorder="little").tobytes(), width, height)

    def array(self) -> Array:
        rows = np.frombuffer(self.bits, np.uint8).reshape(self.height, -1)
        return np.unpackbits(rows, axis=1, count=self.width, bitorder="little").view(bool)

    def pointer(self) -> Any:
        return ctypes.pointer(_native.Tissue(*self))

    def shrunk(self) -> "Tissue":
        """In about 80 kB at most."""
        scale = math.sqrt(_KEPT_PIXELS / (self.width * self.height))
        if scale >= 1:
            return self
        flags = self.array()
        for axis, side in enumerate(flags.shape):
            count = max(1, int(side * scale))
            flags = flags.take(((np.arange(count) + 0.5) * side / count).astype(int), axis)
        return Tissue.of(flags)


class Outline(NamedTuple):
    """A mask that is kept only to be shown, and so is compressed."""

    packed: bytes
    width: int
    height: int

    @classmethod
    def of(cls, tissue: Tissue) -> "Outline":
        bits, width, height = tissue if len(tissue.bits) <= THUMBNAIL**2 // 8 else tissue.shrunk()
        return cls(zlib.compress(bits, 1), width, height)

    def tissue(self) -> Tissue:
        return Tissue(zlib.decompress(self.packed), self.width, self.height)


def options(
    keep_ink: bool, min_area: float | None, max_hole: float | None, threshold: float | None
) -> dict[str, str]:
    """The controls of `Slide.tissue_mask`, as the library takes them."""
    found = {"keep_ink": "true" if keep_ink else "false"}
    for name, value, most, meaning in [
        ("min_area", min_area, math.inf, "an area in µm²"),
        ("max_hole", max_hole, math.inf, "an area in µm²"),
        ("threshold", threshold, 255, "a number of grey levels, from 0 to 255"),
    ]:
        if value is None:
            continue
        if not (isinstance(value, numbers.Real) and 0 <= float(value) <= most):
            raise InvalidArgumentError(f"{name} must be {meaning} or None, not {shown(value)}")
        found[name] = str(int(value) if name == "threshold" else float(value))
    return found


def _taken(picture: _native.Picture) -> Tissue:
    return Tissue(picture.pixels.take(), picture.width, picture.height)


def find(slide: Image, size: ArrayLike = THUMBNAIL, **chosen: str) -> tuple[Tissue, str]:
    """The tissue, and why a part of the slide cannot be read, if one cannot."""
    damage = Bytes()
    arguments = slide.cache._handle, slide._handle, *sides(size, 2), *_native.options(**chosen)
    found = get(_native.Picture, lib.tilecache_tissue_find_with, *arguments, ctypes.byref(damage))
    return _taken(found), damage.take().decode()


def of_mask(mask: Image, size: ArrayLike) -> Tissue:
    """Where a label mask is not zero. Any but a picture in memory is shrunk to fit `size`."""
    arguments = mask.cache._handle, mask._handle, *sides(size, 2)
    return _taken(get(_native.Picture, lib.tilecache_tissue_from_mask, *arguments))
