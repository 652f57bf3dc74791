"""A drop-in replacement for openslide-python: `import tilecache.openslide as openslide`."""

import sys

from PIL import Image

from .._common.paths import decode_path, is_url, open_file
from .._errors import NotFoundError
from . import lowlevel
from ._abstract import AbstractSlide, OpenSlideCache
from ._image_slide import ImageSlide
from ._open_slide import OpenSlide
from .lowlevel import (
    Filename,
    OpenSlideError,
    OpenSlideUnsupportedFormatError,
    OpenSlideVersionError,
)

# The releases of openslide-python and OpenSlide that this module matches. Callers test for features
# by comparing these.
__version__ = "1.4.7"
__library_version__ = lowlevel.get_version()

PROPERTY_NAME_BACKGROUND_COLOR = "openslide.background-color"
PROPERTY_NAME_BARCODE = "openslide.barcode"
PROPERTY_NAME_BOUNDS_HEIGHT = "openslide.bounds-height"
PROPERTY_NAME_BOUNDS_WIDTH = "openslide.bounds-width"
PROPERTY_NAME_BOUNDS_X = "openslide.bounds-x"
PROPERTY_NAME_BOUNDS_Y = "openslide.bounds-y"
PROPERTY_NAME_COMMENT = "openslide.comment"
PROPERTY_NAME_MPP_X = "openslide.mpp-x"
PROPERTY_NAME_MPP_Y = "openslide.mpp-y"
PROPERTY_NAME_OBJECTIVE_POWER = "openslide.objective-power"
PROPERTY_NAME_QUICKHASH1 = "openslide.quickhash-1"
PROPERTY_NAME_VENDOR = "openslide.vendor"

__all__ = [
    "PROPERTY_NAME_BACKGROUND_COLOR",
    "PROPERTY_NAME_BARCODE",
    "PROPERTY_NAME_BOUNDS_HEIGHT",
    "PROPERTY_NAME_BOUNDS_WIDTH",
    "PROPERTY_NAME_BOUNDS_X",
    "PROPERTY_NAME_BOUNDS_Y",
    "PROPERTY_NAME_COMMENT",
    "PROPERTY_NAME_MPP_X",
    "PROPERTY_NAME_MPP_Y",
    "PROPERTY_NAME_OBJECTIVE_POWER",
    "PROPERTY_NAME_QUICKHASH1",
    "PROPERTY_NAME_VENDOR",
    "AbstractSlide",
    "ImageSlide",
    "OpenSlide",
    "OpenSlideCache",
    "OpenSlideError",
    "OpenSlideUnsupportedFormatError",
    "OpenSlideVersionError",
    "detect_format",
    "install",
    "lowlevel",
    "open_slide",
]

detect_format = OpenSlide.detect_format


def open_slide(filename: Filename) -> OpenSlide | ImageSlide:
    """Open a slide, or else an ordinary image with Pillow."""
    try:
        return OpenSlide(filename)
    except OpenSlideUnsupportedFormatError as error:
        # Fall back only for a file that is not a slide. For a damaged or unsupported slide, Pillow
        # would silently return a preview or the first page.
        if not isinstance(error.__cause__, NotFoundError):
            raise
        file = Image.open(open_file(filename)) if is_url(filename) else decode_path(filename)
        return ImageSlide(file)


def install() -> None:
    """Make `import openslide` return this module, in this process and those that it forks.

    Call it before importing the libraries that use OpenSlide. A library that has already run
    `from openslide import OpenSlide` keeps the original.
    """
    ours = sys.modules[__name__]
    original = sys.modules.setdefault("openslide", ours)
    # Code that has already run `import openslide` holds the original module, so patch that too.
    vars(original).update({name: getattr(ours, name) for name in __all__})
    sys.modules.update({"openslide": ours, "openslide.lowlevel": lowlevel})
    if deepzoom := sys.modules.get("openslide.deepzoom"):
        vars(ours).setdefault("deepzoom", deepzoom)
