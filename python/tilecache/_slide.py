"""Slides."""

import ctypes
import json
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _native, _notebook, _tissue
from ._arguments import Array, floats, index, region, sides, vector
from ._batches import read_batch
from ._errors import OUTAGES, InvalidArgumentError
from ._image import Image
from ._native import Bytes, ImageHandle, ViewHandle, check, get, lib, pointer_to
from ._scale import Resample
from ._warn import warn

_read_region = lib.tilecache_region_read


class _Levels(NamedTuple):
    dimensions: tuple[tuple[int, int], ...]
    downsamples: tuple[float, ...]
    tile_sizes: tuple[tuple[int, int], ...]


class Slide(Image):
    """A whole-slide image, or any 2D image. Locations are (x, y) in level-0 pixels."""

    axes = 2

    def _describe(self, info: _native.ImageInfo) -> None:
        self.dimensions: tuple[int, int] = (info.size[0], info.size[1])
        self._known_levels: _Levels | None = None
        self.planes: int = info.planes
        numbers = get(_native.ImageNumbers, lib.tilecache_image_get_numbers, self._handle)
        #: Which of the file's `image_count` images this is.
        self.image: int = numbers.own
        self.image_count: int = numbers.count
        self._largest_image: int = numbers.largest
        self._fetched: dict[str, Any] = {}
        #: Micrometres per level-0 pixel: the mean of x and y, which `properties` has apart.
        self.mpp: float | None = sum(info.mpp) / 2 or None

    def _bind(self) -> bool:
        """Has a daemon correct the levels in another release's pickle. False if none answers."""
        if not get(ctypes.c_bool, lib.tilecache_image_is_bound, self._handle):
            try:
                check(lib.tilecache_image_bind(self.cache._handle, self._handle))
            except OUTAGES:
                return False
        return True

    @property
    def _levels(self) -> _Levels:
        if self._known_levels:
            return self._known_levels
        is_final = self._bind()
        count = get(_native.ImageInfo, lib.tilecache_image_get_info, self._handle).levels
        call = _native.LevelInfo, lib.tilecache_image_get_level, self._handle
        found = [get(*call, level) for level in range(count)]
        levels = _Levels(
            tuple((level.size[0], level.size[1]) for level in found),
            tuple(level.downsample for level in found),
            tuple((level.tile[0], level.tile[1]) for level in found),
        )
        self._known_levels = levels if is_final else None
        return levels

    @property
    def level_count(self) -> int:
        return len(self._levels.dimensions)

    @property
    def level_dimensions(self) -> tuple[tuple[int, int], ...]:
        """Each level's (width, height). A mask has the levels of its slide."""
        return self._levels.dimensions

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        return self._levels.downsamples

    @property
    def level_tile_sizes(self) -> tuple[tuple[int, int], ...]:
        """The (width, height) of the tiles that `tile` gives."""
        return self._levels.tile_sizes

    def _warnings(self) -> list[str]:
        text = get(Bytes, lib.tilecache_image_get_warnings, self._handle).take().decode()
        return text.split("\n") if text else []

    def _with_mpp(self, mpp: float) -> "Slide":
        mpp = float(floats(mpp, "mpp"))
        handle = get(ImageHandle, lib.tilecache_image_override_mpp, self._handle, mpp)
        return Slide(self.cache, handle, self.path)

    def _as_mask_of(self, slide: "Slide") -> "Slide":
        slide._bind()
        handle = get(ImageHandle, lib.tilecache_image_pair_mask, self._handle, slide._handle)
        return Slide(self.cache, handle, self.path)

    def read_region(
        self,
        location: ArrayLike,
        level: int,
        size: ArrayLike,
        *,
        out: Array | None = None,
        fill: ArrayLike | None = None,
        plane: int = 0,
    ) -> Array:
        """Read (height, width, channels) stored pixels, from the one nearest to `location`.

        `size` is (width, height) in the level's pixels. Outside the image and in missing chunks
        the value is `fill`: by default white for 8-bit RGB, else zero.
        """
        x, y, level, width, height = region(location, level, size)
        out = self._output(self._patch_shape([width, height]), out)
        if fill is not None or plane:
            read_batch(self, [(x, y)], size, level, out[None], fill=fill, plane=plane)
            return out
        buffer = pointer_to(out)
        check(
            _read_region(
                self.cache._handle, self._handle, x, y, level, width, height, buffer, out.nbytes
            )
        )
        return out

    def read_at_mpp(
        self,
        location: ArrayLike,
        mpp: float,
        size: ArrayLike,
        mpp_tolerance: float = 0.0,
        resample: Resample = "bilinear",
        *,
        out: Array | None = None,
        fill: ArrayLike | None = None,
        plane: int = 0,
    ) -> Array:
        """Read (height, width, channels) pixels of `mpp` micrometres each.

        The smallest level that has enough pixels is resized: 8-bit RGB as Pillow's bilinear filter
        does it, and masks and all else by nearest neighbour. A level within `mpp_tolerance`, such
        as 0.05 for 5%, is read as it is stored. `resample="fast"` lets the codec halve a level
        first, which changes the pixels a little.
        """
        if mpp is None:
            raise InvalidArgumentError("mpp is None: give micrometres per pixel, such as 0.5")
        out = self._output(self._patch_shape(sides(size, 2)), out)
        read_batch(
            self,
            [vector(location, 2, "location")],
            size,
            out=out[None],
            mpp=mpp,
            mpp_tolerance=mpp_tolerance,
            resample=resample,
            fill=fill,
            plane=plane,
        )
        return out

    def tile(self, level: int, column: int, row: int, *, plane: int = 0) -> Array:
        """A read-only array on the arena, pinned while it lives. `level_tile_sizes` has the grid.

        Its pixels never change. A forked child has a copy of them.
        """
        where = (
            index(level, "level"),
            index(column, "column"),
            index(row, "row"),
            index(plane, "plane"),
        )
        view = get(ViewHandle, lib.tilecache_view_open, self.cache._handle, self._handle, *where)
        return np.asarray(_Pinned(view, self))

    def thumbnail(self, size: ArrayLike = 512) -> Array:
        """The whole slide, shrunk to fit (width, height)."""
        shrink = max(1.0, *np.divide(self.dimensions, sides(size, 2)))
        # Whatever the slide's mpp is, this makes it one.
        unit = self._with_mpp(1.0)
        fitted = [max(1, round(side / shrink)) for side in self.dimensions]
        # Nobody asked for an mpp, so there is no advice to give.
        unit._sound_mpp = shrink
        return unit.read_at_mpp((0, 0), shrink, fitted)

    def tissue_mask(
        self,
        size: ArrayLike = _tissue.THUMBNAIL,
        keep_ink: bool = False,
        min_area: float | None = None,
        max_hole: float | None = None,
        threshold: float | None = None,
    ) -> Array:
        """A bool array that spans the slide and fits (width, height): true where there is tissue.

        Tissue has more than `threshold` grey levels of colour. Pen ink is left out, unless
        `keep_ink`. Pieces below `min_area` are dropped and holes up to `max_hole` are filled, both
        in µm². None is automatic. What cannot be read counts as glass.
        """
        options = _tissue.options(keep_ink, min_area, max_hole, threshold)
        tissue, damage = _tissue.find(self, size, **options)
        if damage:
            warn(f"{_tissue.DAMAGED}: {damage}")
        return tissue.array()

    @property
    def _metadata(self) -> dict[str, Any]:
        if not self._fetched:
            text = get(Bytes, lib.tilecache_metadata_get_json, self.cache._handle, self._handle)
            self._fetched = json.loads(text.take())
        return self._fetched

    @property
    def properties(self) -> Mapping[str, str]:
        """The file's metadata, under OpenSlide's names."""
        return MappingProxyType(self._metadata["properties"])

    @property
    def associated_images(self) -> Mapping[str, Array]:
        """The label, macro and thumbnail images. Each is decoded when it is looked up."""
        return _AssociatedImages(self)

    @property
    def icc_profile(self) -> bytes | None:
        """The bytes of the file's ICC profile. With `srgb=True`, reads have applied it already."""
        return (
            get(Bytes, lib.tilecache_icc_profile_read, self.cache._handle, self._handle).take()
            or None
        )

    def __repr__(self) -> str:
        width, height = self.dimensions
        return f"<tilecache.Slide {self.path!r}: {width} x {height}, {self.level_count} levels>"

    def _repr_html_(self) -> str:
        return _notebook.describe(self)


class _Pinned:
    """The base of a tile's array, which keeps its view open."""

    def __init__(self, view: ViewHandle, slide: Slide) -> None:
        info = get(_native.ViewInfo, lib.tilecache_view_get_info, view)
        self._view = view
        self.__array_interface__ = {
            "version": 3,
            "data": (info.data, True),
            "shape": (info.height, info.width, slide.channels),
            "typestr": slide.dtype.str,
        }


class _AssociatedImages(Mapping[str, Array]):
    def __init__(self, slide: Slide) -> None:
        self._slide = slide
        self._names: list[str] = slide._metadata["associated"]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise KeyError(name)
        slide = self._slide
        found = get(
            _native.Associated,
            lib.tilecache_associated_read,
            slide.cache._handle,
            slide._handle,
            name.encode(),
        )
        pixels = np.frombuffer(bytearray(found.pixels.take()), _native.DTYPES[found.sample_type])
        return pixels.reshape(found.height, found.width, found.channels)
