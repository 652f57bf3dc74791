"""openslide-python's interface, on tilecache: `import tilecache.openslide as openslide`."""

import sys

from PIL import Image

from .._errors import NotFoundError
from .._find import is_url, name_of, open_file
from . import lowlevel
from ._abstract import (
    PROPERTY_NAME_BACKGROUND_COLOR,
    PROPERTY_NAME_BARCODE,
    PROPERTY_NAME_BOUNDS_HEIGHT,
    PROPERTY_NAME_BOUNDS_WIDTH,
    PROPERTY_NAME_BOUNDS_X,
    PROPERTY_NAME_BOUNDS_Y,
    PROPERTY_NAME_COMMENT,
    PROPERTY_NAME_MPP_X,
    PROPERTY_NAME_MPP_Y,
    PROPERTY_NAME_OBJECTIVE_POWER,
    PROPERTY_NAME_QUICKHASH1,
    PROPERTY_NAME_VENDOR,
    AbstractSlide,
    OpenSlideCache,
)
from ._image_slide import ImageSlide
from ._open_slide import OpenSlide
from .lowlevel import (
    Filename,
    OpenSlideError,
    OpenSlideUnsupportedFormatError,
    OpenSlideVersionError,
)

# The releases whose behaviour this follows. Callers compare them to learn what they can use.
__version__ = "1.4.7"
__library_version__ = lowlevel.get_version()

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
        # Of a slide that cannot be read, Pillow would give a preview or the first page.
        if not isinstance(error.__cause__, NotFoundError):
            raise
        return ImageSlide(
            Image.open(open_file(filename)) if is_url(filename) else name_of(filename)
        )


def install() -> None:
    """Make `import openslide` give this module, in this process and those that it forks.

    Call it before importing the libraries that use OpenSlide. One that has already run
    `from openslide import OpenSlide` keeps the original.
    """
    ours = sys.modules[__name__]
    original = sys.modules.setdefault("openslide", ours)
    # Whoever has already run `import openslide` holds the original module.
    vars(original).update({name: getattr(ours, name) for name in __all__})
    sys.modules.update({"openslide": ours, "openslide.lowlevel": lowlevel})
    if deepzoom := sys.modules.get("openslide.deepzoom"):
        vars(ours).setdefault("deepzoom", deepzoom)
