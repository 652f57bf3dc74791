"""The positions of patches in a slide's tissue: on a grid, or at random."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _masks, _native, _scale, _tissue
from ._arguments import Array, index, sides
from ._errors import InvalidArgumentError
from ._native import Bytes, get, lib
from ._request import Images, Request
from ._slide import Slide
from ._tissue import Tissue
from ._url import shown
from ._warn import warn

# A mask in a file is shrunk until a patch is about this many of its pixels wide.
_SAMPLES = 8
PROBES = 8
OTSU = "otsu"


def check_mpp(mpp: Array | float, name: str = "mpp") -> None:
    is_sound = np.isfinite(mpp) & np.greater(mpp, 0)
    if not is_sound.all():
        bad = np.asarray(mpp)[~is_sound].flat[0]
        raise InvalidArgumentError(f"{name} must be positive and finite, not {bad}")


def check_level(slide: Slide, level: int) -> None:
    if not 0 <= level < slide.level_count:
        raise InvalidArgumentError(
            f"{slide.path!r}: there is no level {level}: "
            f"the levels are 0 to {slide.level_count - 1}"
        )


def mpp_of(slide: Slide) -> float:
    if slide.mpp is None:
        raise InvalidArgumentError(
            f"{slide.path!r}: the file gives no mpp: supply it, as in `open(path, mpp=0.25)` or "
            "a dataset's `default_mpp=0.25`"
        )
    return slide.mpp


def is_otsu(source: Any) -> bool:
    return isinstance(source, str) and source == OTSU


def check_tissue(source: Any) -> None:
    """Tells a misspelt word from a missing file."""
    is_word = isinstance(source, str) and source.isalpha() and not os.path.exists(source)
    if (is_word and source != OTSU) or isinstance(source, bool):
        raise InvalidArgumentError(
            "tissue must be 'otsu', a function of the slide, masks or None for the whole slide, "
            f"not {shown(source)}"
        )


def try_reading(
    slide: Slide, locations: Array, size: ArrayLike, level: int, mpp: float | None = None
) -> None:
    """Fails if none of these patches can be read, as when a level's file is missing."""
    errors = []
    for location in locations:
        request = Request(Images([slide]), 0, [location], size, level, mpp=mpp, on_error="fill")
        if not (failed := request.read(request.output(1))):
            return
        errors.append(failed[0])
    if errors:
        raise errors[0]


class Placing(NamedTuple):
    """Patches of one size and resolution."""

    size: list[int]
    level: int
    mpp: float | None
    min_tissue: float
    #: The library's options for reads by mpp.
    options: dict[str, str]

    def check(self, slide: Slide) -> None:
        if self.mpp is None:
            check_level(slide, self.level)
        else:
            mpp_of(slide)

    def downsample(self, slide: Slide) -> float:
        """Level-0 pixels across each of a patch's, but for a tolerance."""
        return slide.level_downsamples[self.level] if self.mpp is None else self.mpp / mpp_of(slide)

    def tissue(self, source: Any, slide: Slide) -> tuple[Tissue | None, str]:
        """The tissue that `source` stands for, and why a part cannot be read, if one cannot."""
        if is_otsu(source):
            return _tissue.find(slide)
        if callable(source) and (source := source(slide)) is None:
            raise InvalidArgumentError(f"{slide.path!r}: the tissue function gave None, not a mask")
        if source is None:
            return None, ""
        mask = _masks.open_mask(source, slide, kind="tissue mask")
        patches = np.divide(slide.dimensions, self.size) / self.downsample(slide)
        return _tissue.of_mask(mask, np.minimum(np.ceil(patches * _SAMPLES), slide.dimensions)), ""

    def why_empty(self, slide: Slide) -> str:
        width, height = np.multiply(self.size, self.downsample(slide))
        if width <= slide.dimensions[0] and height <= slide.dimensions[1]:
            return "no patch has enough tissue: see its preview, or lower min_tissue"
        own = "" if self.mpp is None else f" at {slide.mpp:.4g} mpp"
        return (
            f"it is {slide.dimensions[0]} x {slide.dimensions[1]}{own}, "
            f"and a patch covers {width:.0f} x {height:.0f}"
        )

    def try_reading(self, slide: Slide, tissue: Tissue | None) -> None:
        locations = self.random(slide, tissue, 0, PROBES)
        try_reading(slide, locations, self.size, self.level, self.mpp)

    def _places(self, call: Any, slide: Slide, tissue: Tissue | None, *arguments: object) -> Array:
        placing = _native.Placing(
            tuple(self.size),
            self.level,
            self.mpp or 0,
            tissue and tissue.pointer(),
            self.min_tissue,
            *_native.options(**self.options),
        )
        found = get(Bytes, call, slide._handle, _native.pointer_to(placing), *arguments)
        return np.frombuffer(found.take(), np.int64).reshape(-1, 2)

    def grid(self, slide: Slide, tissue: Tissue | None, stride: list[int], edges: bool) -> Array:
        return self._places(lib.tilecache_places_get_grid, slide, tissue, *stride, bool(edges))

    def random(
        self, slide: Slide, tissue: Tissue | None, seed: int, blocks: int, side: int = 1
    ) -> Array:
        return self._places(lib.tilecache_places_get_random, slide, tissue, seed, blocks, side)


def placings(
    size: ArrayLike,
    level: int,
    mpp: float | Sequence[float] | None,
    min_tissue: float,
    mpp_tolerance: float = 0.0,
    resample: _scale.Resample = "bilinear",
) -> list[Placing]:
    """One for each mpp."""
    if not 0 <= min_tissue <= 1:
        raise InvalidArgumentError(f"min_tissue is a share from 0 to 1, not {min_tissue}")
    named = _scale.named(mpp_tolerance, resample)
    first = Placing(sides(size, 2), index(level, "level"), None, min_tissue, named)
    if mpp is None:
        return [first]
    if level:
        raise InvalidArgumentError("give a level or an mpp, not both")
    try:
        mpps = np.atleast_1d(np.asarray(mpp, float))
    except (TypeError, ValueError):
        mpps = np.empty(0)
    if mpps.ndim != 1 or not mpps.size:
        raise InvalidArgumentError(f"mpp must be a number such as 0.5, or a list, not {shown(mpp)}")
    check_mpp(mpps)
    return [first._replace(mpp=each) for each in mpps.tolist()]


def _prepared(slide: Slide, source: Any, found: list[Placing]) -> tuple[Placing, Tissue | None]:
    if not isinstance(slide, Slide):
        raise InvalidArgumentError(f"pass a slide from tilecache.open, not {shown(slide)}")
    if len(found) > 1:
        raise InvalidArgumentError("give one mpp at a time")
    check_tissue(source)
    found[0].check(slide)
    tissue, damage = found[0].tissue(source, slide)
    if damage:
        warn(f"{_tissue.DAMAGED}: {damage}")
    return found[0], tissue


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
    **options: Any,
) -> Array:
    """The level-0 (x, y) of patches in rows, `stride` of their own pixels apart.

    `tissue` is "otsu", a mask or a function that gives a slide's. It keeps the patches of which at
    least `min_tissue` is not zero. `edges` adds those that reach past the right and bottom edges.
    The options are `mpp_tolerance` and `resample`.
    """
    steps = sides(size if stride is None else stride, 2)
    placing, mask = _prepared(slide, tissue, placings(size, level, mpp, min_tissue, **options))
    return placing.grid(slide, mask, steps, edges).copy()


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
    **options: Any,
) -> Array:
    """The level-0 (x, y) of `count` random patches, or of none if no patch has enough tissue.

    The other arguments are those of `grid`.
    """
    if index(count, "count") < 0:
        raise InvalidArgumentError(f"the count is negative: {count}")
    seed = int(seed) % 2**64
    placing, mask = _prepared(slide, tissue, placings(size, level, mpp, min_tissue, **options))
    return placing.random(slide, mask, seed, int(count)).copy()
