"""Reads at a requested mpp: their options, and which level they use."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from .. import _native
from .._common.arguments import bad_value
from .._common.warn import warn
from .._native import Bytes, call, lib
from .connection import Connection
from .image import Image

Resample = Literal["bilinear", "fast"]
_RESAMPLES = get_args(Resample)


def scaling_options(mpp_tolerance: float, resample: Resample) -> dict[str, str]:
    """Validate the two options, and return those that are not the default as C ABI options."""
    if resample not in _RESAMPLES:
        raise bad_value("resample must be 'bilinear' or 'fast'", resample)
    try:
        is_valid = 0 <= mpp_tolerance < 1
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise bad_value(
            "mpp_tolerance is a fraction from 0 to below 1, such as 0.05 for 5%", mpp_tolerance
        )
    found = {"mpp_tolerance": repr(float(mpp_tolerance))} if mpp_tolerance else {}
    return found if resample == "bilinear" else {**found, "resample": resample}


def source_level(
    slide: Image, mpp: float, size: Sequence[int], options: dict[str, str]
) -> _native.StoredLevel:
    """The level from which a patch of `size` at `mpp` is read."""
    arguments = slide._handle, mpp, *size, *_native.named_options(**options)
    return call(_native.StoredLevel, lib.tilecache_image_get_stored, *arguments)


def advise_tolerance(
    connection: Connection, reads: Iterable[tuple[Image, float]], size: Sequence[int]
) -> None:
    """Warn, once for each connection, if `mpp_tolerance` would save most of a read's decoding."""
    for slide, mpp in () if connection._has_advised else reads:
        if slide._checked_mpp == mpp:
            continue
        if advice := call(Bytes, lib.tilecache_image_get_advice, slide._handle, mpp, *size).take():
            connection._has_advised = True
            warn(advice.decode())
            return
        slide._checked_mpp = mpp
