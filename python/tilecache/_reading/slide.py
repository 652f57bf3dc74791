"""The public `Slide`."""

import ctypes
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._common.arguments import Array, check_int, check_region, check_size, float_array, int_vector
from .._common.urls import redact
from .._common.warn import warn
from .._errors import OUTAGES, InvalidArgumentError
from .._native import Bytes, ImageHandle, ViewHandle, call, check, lib, pointer_to
from . import channels, notebook, pictures, tissue_mask
from .batches import read_batch
from .image import Image
from .scaling import Resample, source_level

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
        self._cached_levels: _Levels | None = None
        self._cached_names: tuple[str, ...] = ()
        self.planes: int = info.planes
        numbers = call(_native.ImageNumbers, lib.tilecache_image_get_numbers, self._handle)
        #: This image's number among the file's `image_count` images.
        self.image: int = numbers.own
        self.image_count: int = numbers.count
        self._has_other_regions: bool = info.has_other_regions
        self._is_colour: bool = info.is_colour
        self._has_selected_channels: bool = info.has_selected_channels
        self._largest_image: int = numbers.largest
        self._cached_metadata: dict[str, Any] = {}
        #: Micrometres per level-0 pixel: the mean of x and y. `properties` has both.
        self.mpp: float | None = sum(info.mpp) / 2 or None

    def _bind(self) -> bool:
        """Update the levels of a slide that another release pickled. False during an outage."""
        if not call(ctypes.c_bool, lib.tilecache_image_is_bound, self._handle):
            try:
                check(lib.tilecache_image_bind(*self._handles))
            except OUTAGES:
                return False
        return True

    @property
    def _levels(self) -> _Levels:
        if self._cached_levels:
            return self._cached_levels
        is_final = self._bind()
        count = call(_native.ImageInfo, lib.tilecache_image_get_info, self._handle).levels
        getter = _native.LevelInfo, lib.tilecache_image_get_level, self._handle
        found = [call(*getter, level) for level in range(count)]
        levels = _Levels(
            tuple((level.size[0], level.size[1]) for level in found),
            tuple(level.downsample for level in found),
            tuple((level.tile[0], level.tile[1]) for level in found),
        )
        self._cached_levels = levels if is_final else None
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
        """For each level, the (width, height) of the arrays that `tile` returns."""
        return self._levels.tile_sizes

    @property
    def channel_names(self) -> list[str]:
        """The name of each channel that reads return. An unnamed channel has an empty one."""
        if self._cached_names:
            return list(self._cached_names)
        is_final = self._bind()
        getter = Bytes, lib.tilecache_image_get_channel, self._handle
        names = [call(*getter, channel, None).take().decode() for channel in range(self.channels)]
        # The slides of a cohort repeat the same few names.
        self._cached_names = tuple(map(sys.intern, names)) if is_final else ()
        return names

    def _channel_numbers(self) -> list[int]:
        """The number that each channel has in the file."""
        numbers = [ctypes.c_uint32() for _ in range(self.channels)]
        for channel, number in enumerate(numbers):
            check(
                lib.tilecache_image_get_channel(self._handle, channel, ctypes.byref(number), None)
            )
        return [number.value for number in numbers]

    def _with_channels(self, chosen: list[str | int]) -> "Slide":
        self._bind()
        arguments = self._handle, *channels.to_native(chosen)
        handle = call(ImageHandle, lib.tilecache_image_select_channels, *arguments)
        return Slide(self._connection, handle, self.path)

    def _warnings(self) -> list[str]:
        text = call(Bytes, lib.tilecache_image_get_warnings, self._handle).take().decode()
        return text.split("\n") if text else []

    def _with_mpp(self, mpp: float) -> "Slide":
        mpp = float(float_array(mpp, "mpp"))
        handle = call(ImageHandle, lib.tilecache_image_override_mpp, self._handle, mpp)
        return Slide(self._connection, handle, self.path)

    def _true_mpp(self, mpp: float, size: Sequence[int], options: dict[str, str]) -> float:
        """The mpp of a patch requested at `mpp`: a level within the tolerance is not resized."""
        self._bind()
        source = source_level(self, mpp, size, options)
        if not source.is_tolerated or self.mpp is None:
            return mpp
        return float(self.mpp * source.downsample * (2 if source.is_halved else 1))

    def _as_mask_of(self, slide: "Slide") -> "Slide":
        slide._bind()
        handle = call(ImageHandle, lib.tilecache_image_pair_mask, self._handle, slide._handle)
        return Slide(self._connection, handle, self.path)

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
        """Read a (height, width, channels) array from a level, without resampling.

        `location` is the top left corner in level-0 pixels, which is rounded to the level's nearest
        pixel. `size` is (width, height) in the level's pixels. Pixels outside the image or in
        missing chunks are `fill`: by default white for 8-bit RGB, otherwise zero.
        """
        x, y, level, width, height = check_region(location, level, size)
        out = self._output(self._patch_shape([width, height]), out)
        if fill is not None or plane:
            read_batch(self, [(x, y)], size, level, out[None], fill=fill, plane=plane)
            return out
        cache, buffer = self._connection._handle, pointer_to(out)
        check(_read_region(cache, self._handle, x, y, level, width, height, buffer, out.nbytes))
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
        """Read a (height, width, channels) array at `mpp` micrometres per pixel.

        The coarsest level with enough resolution is resized with Pillow's bilinear filter. Only
        masks and the indexes of a palette use nearest neighbour. A level within `mpp_tolerance`,
        such as 0.05 for 5%, is not resized. `resample="fast"` lets the codec decode at half
        resolution first, which changes the pixels slightly.
        """
        if mpp is None:
            raise InvalidArgumentError("mpp is None: give micrometres per pixel, such as 0.5")
        out = self._output(self._patch_shape(check_size(size, 2)), out)
        read_batch(
            self,
            [int_vector(location, 2, "location")],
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
        """A zero-copy, read-only view of one tile. `level_tile_sizes` gives the grid of tiles.

        The tile stays pinned in the arena while the array lives, so its pixels never change. A
        forked child gets a copy of them. Several channels that are cached apart are copied too.
        """
        where = map(check_int, (level, column, row, plane), ("level", "column", "row", "plane"))
        view = call(ViewHandle, lib.tilecache_view_open, *self._handles, *where)
        return np.asarray(_PinnedTile(view, self))

    def thumbnail(self, size: ArrayLike = 512) -> Array:
        """The whole slide, downscaled to fit (width, height)."""
        arguments = *self._handles, *check_size(size, 2)
        return call(_native.AssociatedImage, lib.tilecache_thumbnail_read, *arguments).take()

    def _picture(self, size: ArrayLike) -> Array:
        """A thumbnail as 8-bit RGB, for people to look at."""
        return pictures.as_rgb(self.thumbnail(size), self._is_colour)

    def tissue_mask(
        self,
        size: ArrayLike = tissue_mask.DEFAULT_SIZE,
        keep_ink: bool = False,
        min_area: float | None = None,
        max_hole: float | None = None,
        threshold: float | None = None,
    ) -> Array:
        """A bool array, shaped like `thumbnail(size)`, that is true where there is tissue.

        Tissue is where the colour differs from grey by more than `threshold` levels. Pen ink is
        excluded unless `keep_ink` is set. Fragments smaller than `min_area` are dropped, and holes
        up to `max_hole` are filled; both are in µm². None chooses a value automatically. A part
        of the slide that cannot be read counts as background. Results are cached on disk.
        """
        options = tissue_mask.detection_options(keep_ink, min_area, max_hole, threshold)
        tissue, damage = tissue_mask.detect(self, size, **options)
        if damage:
            warn(f"{tissue_mask.DAMAGE_WARNING}: {damage}")
        return tissue.array()

    @property
    def _metadata(self) -> dict[str, Any]:
        if not self._cached_metadata:
            text = call(Bytes, lib.tilecache_metadata_get_json, *self._handles)
            self._cached_metadata = json.loads(text.take())
        return self._cached_metadata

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
        """The file's ICC profile, if any. With `srgb=True`, reads have already applied it."""
        return call(Bytes, lib.tilecache_icc_profile_read, *self._handles).take() or None

    def __repr__(self) -> str:
        width, height = self.dimensions
        return f"<tilecache.Slide {self.path!r}: {width} x {height}, {self.level_count} levels>"

    def _repr_html_(self) -> str:
        levels = zip(self.level_dimensions, self.level_downsamples, strict=True)
        title = f"{redact(self.path)} ({self.format}, {self.channels} x {self.dtype})"
        image = notebook.image_html(self.level_dimensions[-1], lambda: self._picture(384))
        return notebook.slide_html(title, image, levels, self.mpp)


class _PinnedTile:
    """The `base` of a tile's array, which keeps the tile pinned."""

    def __init__(self, view: ViewHandle, slide: Slide) -> None:
        info = call(_native.ViewInfo, lib.tilecache_view_get_info, view)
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
        arguments = *self._slide._handles, name.encode()
        return call(_native.AssociatedImage, lib.tilecache_associated_read, *arguments).take()
