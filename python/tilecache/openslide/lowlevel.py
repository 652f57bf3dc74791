"""What callers take from openslide-python's `lowlevel`: the errors, and the optional functions.

Those take an `OpenSlide` where the original takes its handle.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._errors import TileCacheError
from .._image import PathLike

if TYPE_CHECKING:
    from ._abstract import OpenSlideCache
    from ._open_slide import OpenSlide

Filename = PathLike


class OpenSlideError(TileCacheError):
    """A slide cannot be read. Unlike with OpenSlide, other reads of it still work."""


class OpenSlideUnsupportedFormatError(OpenSlideError):
    """The file is missing, or it is no slide that can be read."""


class OpenSlideVersionError(OpenSlideError):
    """Never raised: it is here for callers that catch it."""


class _Function:
    """Callers probe `.available` to learn whether their OpenSlide is new enough."""

    available = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)


@_Function
def get_version() -> str:
    """The release of OpenSlide whose behaviour this follows."""
    return "4.0.1"


@_Function
def cache_create(capacity: int) -> "OpenSlideCache":
    # That module needs this one's types.
    from ._abstract import OpenSlideCache

    return OpenSlideCache(capacity)


@_Function
def set_cache(slide: "OpenSlide", cache: "OpenSlideCache") -> None:
    slide.set_cache(cache)


@_Function
def read_icc_profile(slide: "OpenSlide") -> bytes | None:
    return slide._profile


@_Function
def get_icc_profile_size(slide: "OpenSlide") -> int:
    return len(read_icc_profile(slide) or b"")


@_Function
def read_associated_image_icc_profile(slide: "OpenSlide", name: str) -> bytes | None:
    return slide.associated_images[name].info.get("icc_profile")


@_Function
def get_associated_image_icc_profile_size(slide: "OpenSlide", name: str) -> int:
    return len(read_associated_image_icc_profile(slide, name) or b"")
