"""The options of a read by mpp."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, get_args

from . import _native
from ._errors import InvalidArgumentError
from ._image import Image
from ._native import Bytes, get, lib
from ._url import shown
from ._warn import warn

if TYPE_CHECKING:
    from ._cache import Cache
    from ._slide import Slide

Resample = Literal["bilinear", "fast"]
_RESAMPLES = get_args(Resample)


def named(mpp_tolerance: float, resample: Resample) -> dict[str, str]:
    """Those that are not the default, as the library takes them."""
    if resample not in _RESAMPLES:
        raise InvalidArgumentError(f"resample must be 'bilinear' or 'fast', not {shown(resample)}")
    try:
        is_share = 0 <= mpp_tolerance < 1
    except (TypeError, ValueError):
        is_share = False
    if not is_share:
        raise InvalidArgumentError(
            "mpp_tolerance is a share from 0 to below 1, such as 0.05 for 5%, "
            f"not {shown(mpp_tolerance)}"
        )
    found = {"mpp_tolerance": repr(float(mpp_tolerance))} if mpp_tolerance else {}
    return found if resample == "bilinear" else {**found, "resample": resample}


def stored(
    slide: Image, mpp: float, size: Sequence[int], options: dict[str, str]
) -> _native.Stored:
    arguments = slide._handle, mpp, *size, *_native.options(**options)
    return get(_native.Stored, lib.tilecache_image_get_stored, *arguments)


def true_mpp(slide: "Slide", mpp: float, size: Sequence[int], options: dict[str, str]) -> float:
    """A patch's mpp if `mpp` is asked for: a level within the tolerance is not resized."""
    slide._bind()
    found = stored(slide, mpp, size, options)
    if not found.is_tolerated or slide.mpp is None:
        return mpp
    return float(slide.mpp * found.downsample * (2 if found.is_halved else 1))


def advise(cache: "Cache", reads: Iterable[tuple[Image, float]], size: Sequence[int]) -> None:
    """Warn, once for a cache, if a tolerance would save most of the work of a slide at an mpp."""
    for slide, mpp in () if cache._has_advised else reads:
        if slide._sound_mpp == mpp:
            continue
        if advice := get(Bytes, lib.tilecache_image_get_advice, slide._handle, mpp, *size).take():
            cache._has_advised = True
            warn(advice.decode())
            return
        slide._sound_mpp = mpp
