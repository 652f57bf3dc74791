"""`ImageSlide`, for ordinary images, which Pillow reads without the daemon."""

from collections.abc import Mapping

from PIL import Image

from .._common.urls import safe_repr
from ._abstract import AbstractSlide, Pair
from .lowlevel import Filename, OpenSlideError


class ImageSlide(AbstractSlide):
    """A file that Pillow opens, or a Pillow image, as a slide of one level."""

    def __init__(self, file: Filename | Image.Image) -> None:
        self._file_arg = file
        image = file if isinstance(file, Image.Image) else Image.open(file)
        self._image: Image.Image | None = image
        self._profile = image.info.get("icc_profile")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({safe_repr(self._file_arg)})"

    @classmethod
    def detect_format(cls, filename: Filename) -> str | None:
        try:
            with Image.open(filename) as image:
                return image.format
        except OSError:
            return None

    @property
    def _open_image(self) -> Image.Image:
        if self._image is None:
            raise ValueError("the slide is closed")
        return self._image

    @property
    def level_dimensions(self) -> tuple[Pair, ...]:
        return (self._open_image.size,)

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        return (1.0,)

    @property
    def properties(self) -> Mapping[str, str]:
        return {}

    @property
    def associated_images(self) -> Mapping[str, Image.Image]:
        return {}

    def read_region(self, location: Pair, level: int, size: Pair) -> Image.Image:
        image, (x, y), (width, height) = self._open_image, location, size
        if level != 0 or width < 0 or height < 0:
            raise OpenSlideError(f"cannot read {width} x {height} pixels of level {level}")
        region = Image.new("RGBA", (width, height))
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + width, image.width), min(y + height, image.height)
        if left < right and top < bottom:
            region.paste(image.crop((left, top, right, bottom)), (left - x, top - y))
        return self._with_profile(region)

    def close(self) -> None:
        if self._image is not None and self._image is not self._file_arg:
            self._image.close()
        self._image = None
