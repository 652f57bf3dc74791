"""`OpenSlide`, which reads through the daemon."""

import ctypes
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from PIL import Image

from .._common.arguments import check_region
from .._common.paths import decode_path, is_url
from .._errors import OUTAGES, NotFoundError, TileCacheError, UnsupportedFormatError
from .._native import check, lib, pointer_to
from .._reading.cache import default_cache
from .._reading.opening import open_as_openslide
from .._reading.slide import Slide
from ._abstract import AbstractSlide, Pair
from .lowlevel import Filename, OpenSlideError, OpenSlideUnsupportedFormatError


@contextmanager
def _as_openslide_errors() -> Iterator[None]:
    try:
        yield
    except TileCacheError as error:
        raise OpenSlideError(str(error)) from error


@functools.lru_cache(maxsize=16)
def _intern(profile: bytes | None) -> bytes | None:
    """Share equal ICC profiles: a scanner puts the same megabytes into all its slides."""
    return profile


def _open(filename: Filename) -> Slide:
    try:
        return open_as_openslide(default_cache(), filename)
    except (NotFoundError, UnsupportedFormatError) as error:
        message = f"Unsupported or missing image file: {error}"
        raise OpenSlideUnsupportedFormatError(message) from error
    except TileCacheError as error:
        raise OpenSlideError(str(error)) from error


class OpenSlide(AbstractSlide):
    """A slide that holds no pixels and no file descriptor, so it can be pickled or forked."""

    def __init__(self, filename: Filename) -> None:
        self._filename = decode_path(filename) if is_url(filename) else filename
        self._tilecache_slide: Slide | None = _open(filename)
        with _as_openslide_errors():
            self._profile = _intern(self._tilecache_slide.icc_profile)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._filename!r})"

    @classmethod
    def detect_format(cls, filename: Filename) -> str | None:
        try:
            return _open(filename).format
        except OpenSlideError as error:
            if isinstance(error.__cause__, OUTAGES):
                raise
            return None

    def _get_slide(self) -> Slide:
        if self._tilecache_slide is None:
            # openslide-python raises this type for a closed slide.
            raise ctypes.ArgumentError(f"the slide {self._filename!r} is closed")
        return self._tilecache_slide

    @property
    def level_dimensions(self) -> tuple[Pair, ...]:
        return self._get_slide().level_dimensions

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        return self._get_slide().level_downsamples

    @property
    def properties(self) -> Mapping[str, str]:
        with _as_openslide_errors():
            return dict(self._get_slide().properties)

    @property
    def associated_images(self) -> Mapping[str, Image.Image]:
        with _as_openslide_errors():
            return _AssociatedImages(self._get_slide(), self._profile)

    def read_region(self, location: Pair, level: int, size: Pair) -> Image.Image:
        slide = self._get_slide()
        if min(size) == 0:
            return self._with_profile(Image.new("RGBA", (size[0], size[1])))
        try:
            x, y, level, width, height = check_region(location, level, size)
            slide._patch_shape([width, height])
            pixels = np.empty(width * height * 4, np.uint8)
            where = slide._connection._handle, slide._handle, x, y, level, width, height
            check(lib.tilecache_region_read_rgba(*where, pointer_to(pixels), pixels.nbytes))
        except TileCacheError as error:
            raise OpenSlideError(str(error)) from error
        image = Image.frombuffer("RGBA", (width, height), pixels, "raw", "RGBA", 0, 1)
        return self._with_profile(image)

    def close(self) -> None:
        self._tilecache_slide = None


class _AssociatedImages(Mapping[str, Image.Image]):
    def __init__(self, slide: Slide, profile: bytes | None) -> None:
        self._arrays = slide.associated_images
        self._properties = slide.properties
        self._profile = profile

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> Image.Image:
        with _as_openslide_errors():
            pixels = self._arrays[name]
        if pixels.dtype == np.uint16:
            pixels = (pixels >> 8).astype(np.uint8)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGBA")
        size = self._properties.get(f"openslide.associated.{name}.icc-size")
        if self._profile and size == str(len(self._profile)):
            image.info["icc_profile"] = self._profile
        return image
