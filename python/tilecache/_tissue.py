"""Where a slide has tissue, at one bit a pixel."""

import ctypes
import math
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arguments import Array, sides
from ._image import Image
from ._native import Bytes, get, lib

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


def find(slide: Image, size: ArrayLike = THUMBNAIL) -> tuple[Tissue, str]:
    """The tissue, and why a part of the slide cannot be read, if one cannot."""
    damage = Bytes()
    arguments = slide.cache._handle, slide._handle, *sides(size, 2), ctypes.byref(damage)
    found = get(_native.Picture, lib.tilecache_tissue_find, *arguments)
    return Tissue(found.pixels.take(), found.width, found.height), damage.take().decode()
