"""Tissue masks, at one bit per pixel."""

import ctypes
import math
import numbers
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._common.arguments import Array, bad_value, check_size
from .._native import Bytes, call, lib
from .image import Image

DEFAULT_SIZE = 1024
DAMAGE_WARNING = "a part that cannot be read counts as glass"
# A dataset downscales each mask that it keeps to this many pixels.
_MAX_RETAINED_PIXELS = 640_000


class Tissue(NamedTuple):
    """A bitmap that spans a slide. Each row is packed into whole bytes, lowest bit first."""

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

    def pointer(self) -> object:
        return ctypes.pointer(_native.Tissue(*self))

    def downscaled(self) -> "Tissue":
        """The mask at no more than `_MAX_RETAINED_PIXELS`, by nearest neighbour."""
        scale = math.sqrt(_MAX_RETAINED_PIXELS / (self.width * self.height))
        if scale >= 1:
            return self
        return Tissue.of(self.resized(*(max(1, int(side * scale)) for side in self[1:])))

    def resized(self, width: int, height: int) -> Array:
        """The mask as a bool array of another size, by nearest neighbour."""
        flags = self.array()
        for axis, count in (1, width), (0, height):
            centres = (np.arange(count) + 0.5) * flags.shape[axis] / count
            flags = flags.take(centres.astype(int), axis)
        return flags


class PackedTissue(NamedTuple):
    """A tissue mask in the library's compressed form, in which it can draw locations."""

    packed: bytes

    @classmethod
    def of(cls, tissue: Tissue) -> "PackedTissue":
        return cls(call(Bytes, lib.tilecache_tissue_pack, tissue.pointer()).take())

    def tissue(self) -> Tissue:
        arguments = self.packed, len(self.packed)
        return _from_bitmap(call(_native.Bitmap, lib.tilecache_tissue_unpack, *arguments))


class CompressedTissue(NamedTuple):
    """A tissue mask that is kept only for previews, and so can be compressed further."""

    packed: bytes
    width: int
    height: int

    @classmethod
    def of(cls, tissue: Tissue) -> "CompressedTissue":
        if len(tissue.bits) > DEFAULT_SIZE**2 // 8:
            tissue = tissue.downscaled()
        return cls(zlib.compress(tissue.bits, 4), tissue.width, tissue.height)

    def tissue(self) -> Tissue:
        return Tissue(zlib.decompress(self.packed), self.width, self.height)


def detection_options(
    keep_ink: bool, min_area: float | None, max_hole: float | None, threshold: float | None
) -> dict[str, str]:
    """Validate the arguments of `Slide.tissue_mask`, and return them as C ABI options."""
    found = {"keep_ink": "true" if keep_ink else "false"}
    for name, value, maximum, meaning in [
        ("min_area", min_area, math.inf, "an area in µm²"),
        ("max_hole", max_hole, math.inf, "an area in µm²"),
        ("threshold", threshold, 255, "a number of grey levels, from 0 to 255"),
    ]:
        if value is None:
            continue
        if not (isinstance(value, numbers.Real) and 0 <= float(value) <= maximum):
            raise bad_value(f"{name} must be {meaning} or None", value)
        found[name] = str(int(value) if name == "threshold" else float(value))
    return found


def _from_bitmap(bitmap: _native.Bitmap) -> Tissue:
    return Tissue(bitmap.pixels.take(), bitmap.width, bitmap.height)


def detect(slide: Image, size: ArrayLike = DEFAULT_SIZE, **options: str) -> tuple[Tissue, str]:
    """Return the tissue, and the error message for an unreadable part of the slide, or ""."""
    damage = Bytes()
    arguments = *slide._handles, *check_size(size, 2), *_native.named_options(**options)
    found = call(_native.Bitmap, lib.tilecache_tissue_find_with, *arguments, ctypes.byref(damage))
    return _from_bitmap(found), damage.take().decode()


def from_mask(mask: Image, size: ArrayLike) -> Tissue:
    """The non-zero pixels of a label mask, downscaled to fit `size` unless it is in memory."""
    arguments = *mask._handles, *check_size(size, 2)
    return _from_bitmap(call(_native.Bitmap, lib.tilecache_tissue_from_mask, *arguments))


def from_label(mask: Image, label: int, side: int) -> Tissue:
    """A coarse map of where a mask may have `label`, whose longer side is at most `side`."""
    arguments = *mask._handles, label, side, side
    return _from_bitmap(call(_native.Bitmap, lib.tilecache_tissue_from_label, *arguments))
