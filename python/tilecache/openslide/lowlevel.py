"""What callers take from openslide-python's `lowlevel`: mostly the errors."""

from .._errors import TileCacheError
from .._image import PathLike

Filename = PathLike


class OpenSlideError(TileCacheError):
    """A slide cannot be read. Unlike with OpenSlide, other reads of it still work."""


class OpenSlideUnsupportedFormatError(OpenSlideError):
    """The file is missing, or it is no slide."""


class OpenSlideVersionError(OpenSlideError):
    """Never raised: it is here for callers that catch it."""


def get_version() -> str:
    """The release of OpenSlide whose behaviour this follows."""
    return "4.0.1"
