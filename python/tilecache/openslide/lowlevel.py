"""The parts of `openslide.lowlevel` that other libraries use: exceptions and optional functions.

The functions take a slide object where openslide-python's take a C handle.
"""

from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

from .._common.paths import PathLike
from .._errors import TileCacheError
from ._abstract import AbstractSlide, OpenSlideCache

Filename = PathLike
P = ParamSpec("P")
R = TypeVar("R")


class OpenSlideError(TileCacheError):
    """A read failed. Unlike in OpenSlide, the error is not sticky: other reads still work."""


class OpenSlideUnsupportedFormatError(OpenSlideError):
    """The file is missing, or it is not a slide that can be read."""


class OpenSlideVersionError(OpenSlideError):
    """Never raised. It exists for callers that catch it."""


class _Function(Generic[P, R]):
    """A function with `.available`, which callers test to see if OpenSlide is new enough."""

    available = True

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        return self._function(*arguments, **keywords)


@_Function
def get_version() -> str:
    """The release of OpenSlide that this module matches."""
    return "4.0.1"


@_Function
def cache_create(capacity: int) -> OpenSlideCache:
    return OpenSlideCache(capacity)


@_Function
def set_cache(slide: AbstractSlide, cache: OpenSlideCache) -> None:
    slide.set_cache(cache)


@_Function
def read_icc_profile(slide: AbstractSlide) -> bytes | None:
    return slide._profile


@_Function
def get_icc_profile_size(slide: AbstractSlide) -> int:
    return len(read_icc_profile(slide) or b"")


@_Function
def read_associated_image_icc_profile(slide: AbstractSlide, name: str) -> bytes | None:
    return slide.associated_images[name].info.get("icc_profile")


@_Function
def get_associated_image_icc_profile_size(slide: AbstractSlide, name: str) -> int:
    return len(read_associated_image_icc_profile(slide, name) or b"")
