"""Chooses patch locations in a slide's tissue: on a grid, or at random."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._common.arguments import Array, bad_value, check_int, check_size
from .._common.warn import warn
from .._errors import InvalidArgumentError
from .._native import Bytes, GridHandle, call, lib
from .._reading import scaling, tissue_mask
from .._reading.request import BatchRequest, ImageTable
from .._reading.slide import Slide
from .._reading.tissue_mask import PackedTissue, Tissue
from . import label_masks
from .annotations import Classes
from .grids import Grid

# A tissue mask from a file is downscaled until a patch spans about this many of its pixels.
_MASK_PIXELS_PER_PATCH = 8
#: The number of patches that are tried, to check that a slide can be read.
PROBE_PATCHES = 8
OTSU = "otsu"


def check_mpp(mpp: Array | float, name: str = "mpp") -> None:
    is_valid = np.isfinite(mpp) & np.greater(mpp, 0)
    if not is_valid.all():
        bad = np.asarray(mpp)[~is_valid].flat[0]
        raise InvalidArgumentError(f"{name} must be positive and finite, not {bad}")


def check_level(slide: Slide, level: int) -> None:
    if not 0 <= level < slide.level_count:
        raise InvalidArgumentError(
            f"{slide.path!r}: there is no level {level}: "
            f"the levels are 0 to {slide.level_count - 1}"
        )


def require_mpp(slide: Slide) -> float:
    if slide.mpp is None:
        raise InvalidArgumentError(
            f"{slide.path!r}: the file gives no mpp: supply it, as in `open(path, mpp=0.25)` or "
            "a dataset's `default_mpp=0.25`"
        )
    return slide.mpp


def is_otsu(source: object) -> bool:
    return isinstance(source, str) and source == OTSU


def check_tissue(source: object) -> None:
    """Reject a misspelt "otsu" here, so that it is not reported as a missing file."""
    is_word = isinstance(source, str) and source.isalpha() and not os.path.exists(source)
    if (is_word and source != OTSU) or isinstance(source, bool):
        raise bad_value(
            "tissue must be 'otsu', a function of the slide, masks or None for the whole slide",
            source,
        )


def check_readable(
    slide: Slide, locations: Array, size: ArrayLike, level: int, mpp: float | None = None
) -> None:
    """Raise if none of these patches can be read, as when a level's file is missing."""
    errors = []
    images = ImageTable([slide])
    for location in locations:
        request = BatchRequest(images, 0, [location], size, level, mpp=mpp, on_error="fill")
        if not (failed := request.read(request.output(1))):
            return
        errors.append(failed[0])
    if errors:
        raise errors[0]


class Placing(NamedTuple):
    """How patches are placed: their size, their resolution and the tissue that they need."""

    size: list[int]
    level: int
    mpp: float | None
    min_tissue: float
    #: `mpp_tolerance` and `resample`, as C ABI options.
    options: dict[str, str]

    def check(self, slide: Slide) -> None:
        if self.mpp is None:
            check_level(slide, self.level)
        else:
            require_mpp(slide)

    def downsample(self, slide: Slide) -> float:
        """Level-0 pixels per patch pixel, ignoring `mpp_tolerance`."""
        if self.mpp is None:
            return slide.level_downsamples[self.level]
        return self.mpp / require_mpp(slide)

    def tissue(
        self, source: Any, slide: Slide, classes: Classes | None = None
    ) -> tuple[Tissue | None, str]:
        """Resolve a `tissue=` argument. Also returns the error of an unreadable part, or ""."""
        if is_otsu(source):
            return tissue_mask.detect(slide)
        if callable(source) and (source := source(slide)) is None:
            raise InvalidArgumentError(f"{slide.path!r}: the tissue function gave None, not a mask")
        if source is None:
            return None, ""
        mask = label_masks.open_mask(source, slide, classes, "tissue mask")
        patches = np.divide(slide.dimensions, self.size) / self.downsample(slide)
        size = np.minimum(np.ceil(patches * _MASK_PIXELS_PER_PATCH), slide.dimensions)
        return tissue_mask.from_mask(mask, size), ""

    def why_empty(self, slide: Slide) -> str:
        width, height = np.multiply(self.size, self.downsample(slide))
        if width <= slide.dimensions[0] and height <= slide.dimensions[1]:
            return "no patch has enough tissue: see its preview, or lower min_tissue"
        own = "" if self.mpp is None else f" at {slide.mpp:.4g} mpp"
        return (
            f"it is {slide.dimensions[0]} x {slide.dimensions[1]}{own}, "
            f"and a patch covers {width:.0f} x {height:.0f}"
        )

    def check_readable(self, slide: Slide, tissue: Tissue | None) -> None:
        locations = self.random(slide, tissue, 0, PROBE_PATCHES)
        check_readable(slide, locations, self.size, self.level, self.mpp)

    def _pointer(self, tissue: Tissue | None) -> object:
        scale = tuple(self.size), self.level, self.mpp or 0
        options = _native.named_options(**self.options)
        placing = _native.Placing(*scale, tissue and tissue.pointer(), self.min_tissue, *options)
        return ctypes.pointer(placing)

    def grid(self, slide: Slide, tissue: Tissue | None, stride: list[int], edges: bool) -> Grid:
        arguments = slide._handle, self._pointer(tissue), *stride, bool(edges)
        return Grid(call(GridHandle, lib.tilecache_grid_create, *arguments))

    def random(
        self, slide: Slide, tissue: Tissue | None, seed: int, blocks: int, side: int = 1
    ) -> Array:
        arguments = slide._handle, self._pointer(tissue), seed, blocks, side
        return _locations(lib.tilecache_places_get_random, *arguments)

    def draw(
        self,
        slides: list[Slide],
        tissues: list[PackedTissue | None],
        counts: Array,
        seeds: Array,
        side: int,
        regions: Sequence[PackedTissue] | None = None,
    ) -> Array:
        """Draw `counts[i]` blocks of locations on `slides[i]`, with their centres in `regions[i]`.

        Each block has one of the `seeds`.
        """
        draws = np.empty(len(seeds), _native.DRAW)
        draws["slide"] = np.repeat([slide._address for slide in slides], counts)
        draws["packed"], draws["packed_size"] = _byte_ranges(tissues, counts).T
        draws["seed"] = seeds
        centres = _byte_ranges(regions, counts) if regions else None
        arrays = draws.ctypes.data, None if centres is None else centres.ctypes.data, len(draws)
        return _locations(lib.tilecache_places_draw_centred, *arrays, self._pointer(None), side)


def _byte_ranges(tissues: Sequence[PackedTissue | None], counts: Array) -> Array:
    """A C array of `tilecache_bytes`, which repeats each packed mask's address and size."""
    packed = [b"" if tissue is None else tissue.packed for tissue in tissues]
    pointers = np.frombuffer(bytes((ctypes.c_char_p * len(packed))(*packed)), np.uintp)
    sizes = np.array(list(map(len, packed)), np.uintp)
    return np.repeat(np.column_stack([pointers, sizes]), counts, axis=0)


def _locations(function: Callable[..., int], *arguments: object) -> Array:
    return np.frombuffer(call(Bytes, function, *arguments).take(), np.int64).reshape(-1, 2)


def make_placings(
    size: ArrayLike,
    level: int,
    mpp: float | Sequence[float] | None,
    min_tissue: float,
    mpp_tolerance: float = 0.0,
    resample: scaling.Resample = "bilinear",
) -> list[Placing]:
    """Validate the arguments, and return one `Placing` for each mpp."""
    if not 0 <= min_tissue <= 1:
        raise InvalidArgumentError(f"min_tissue is a fraction from 0 to 1, not {min_tissue}")
    named = scaling.scaling_options(mpp_tolerance, resample)
    first = Placing(check_size(size, 2), check_int(level, "level"), None, min_tissue, named)
    if mpp is None:
        return [first]
    if level:
        raise InvalidArgumentError("give a level or an mpp, not both")
    try:
        mpps = np.atleast_1d(np.asarray(mpp, float))
    except (TypeError, ValueError):
        mpps = np.empty(0)
    if mpps.ndim != 1 or not mpps.size:
        raise bad_value("mpp must be a number such as 0.5, or a list", mpp)
    check_mpp(mpps)
    return [first._replace(mpp=each) for each in mpps.tolist()]


def _placing_and_tissue(
    slide: Slide, source: Any, placings: list[Placing]
) -> tuple[Placing, Tissue | None]:
    if not isinstance(slide, Slide):
        raise bad_value("pass a slide from tilecache.open", slide)
    if len(placings) > 1:
        raise InvalidArgumentError("give one mpp at a time")
    check_tissue(source)
    placings[0].check(slide)
    tissue, damage = placings[0].tissue(source, slide)
    if damage:
        warn(f"{tissue_mask.DAMAGE_WARNING}: {damage}")
    return placings[0], tissue


def grid(
    slide: Slide,
    size: ArrayLike,
    level: int = 0,
    *,
    mpp: float | None = None,
    stride: ArrayLike | None = None,
    tissue: Any = None,
    min_tissue: float = 0.5,
    edges: bool = False,
    mpp_tolerance: float = 0.0,
    resample: scaling.Resample = "bilinear",
) -> Array:
    """The level-0 (x, y) locations of a grid of patches, row by row. `stride` is in patch pixels.

    `tissue` is "otsu", a mask, or a function that returns a slide's mask. A patch is kept if the
    mask is non-zero over at least the fraction `min_tissue` of it. `edges` adds the patches that
    extend past the right and bottom edges. `mpp_tolerance` and `resample` are as in
    `Slide.read_at_mpp`.
    """
    steps = check_size(size if stride is None else stride, 2)
    placings = make_placings(size, level, mpp, min_tissue, mpp_tolerance, resample)
    placing, mask = _placing_and_tissue(slide, tissue, placings)
    arguments = slide._handle, placing._pointer(mask), *steps, bool(edges)
    return _locations(lib.tilecache_places_get_grid, *arguments).copy()


def random_places(
    slide: Slide,
    count: int,
    size: ArrayLike,
    level: int = 0,
    *,
    mpp: float | None = None,
    tissue: Any = None,
    min_tissue: float = 0.5,
    seed: int = 0,
    mpp_tolerance: float = 0.0,
    resample: scaling.Resample = "bilinear",
) -> Array:
    """The level-0 (x, y) locations of `count` random patches, or none if tissue is too scarce.

    The other arguments are as in `grid`.
    """
    if check_int(count, "count") < 0:
        raise InvalidArgumentError(f"the count is negative: {count}")
    seed = int(seed) % 2**64
    placings = make_placings(size, level, mpp, min_tissue, mpp_tolerance, resample)
    placing, mask = _placing_and_tissue(slide, tissue, placings)
    return placing.random(slide, mask, seed, int(count)).copy()
