"""The interface that `OpenSlide` and `ImageSlide` share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from io import BytesIO
from typing import TypeVar

from PIL import Image, ImageCms

from .._common.paths import PathLike as Filename

Pair = tuple[int, int]
Self = TypeVar("Self", bound="AbstractSlide")


class OpenSlideCache:
    """Accepted for compatibility, with no effect: the daemon's arena is the only cache."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._capacity!r})"


class AbstractSlide(ABC):
    """openslide-python's base class for slides."""

    _profile: bytes | None = None

    @classmethod
    @abstractmethod
    def detect_format(cls, filename: Filename) -> str | None:
        """The name of the file's format, or None if this class does not open it."""

    @property
    @abstractmethod
    def level_dimensions(self) -> tuple[Pair, ...]: ...

    @property
    @abstractmethod
    def level_downsamples(self) -> tuple[float, ...]: ...

    @property
    @abstractmethod
    def properties(self) -> Mapping[str, str]: ...

    @property
    @abstractmethod
    def associated_images(self) -> Mapping[str, Image.Image]: ...

    @abstractmethod
    def read_region(self, location: Pair, level: int, size: Pair) -> Image.Image:
        """An RGBA image, transparent where the slide has no pixels."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    def level_count(self) -> int:
        return len(self.level_dimensions)

    @property
    def dimensions(self) -> Pair:
        return self.level_dimensions[0]

    @property
    def color_profile(self) -> ImageCms.ImageCmsProfile | None:
        return ImageCms.getOpenProfile(BytesIO(self._profile)) if self._profile else None

    def get_best_level_for_downsample(self, downsample: float) -> int:
        """The last level whose downsample is at most `downsample`, or else level 0."""
        levels = enumerate(self.level_downsamples)
        return max((level for level, own in levels if not downsample < own), default=0)

    def get_thumbnail(self, size: Pair) -> Image.Image:
        """The whole slide in RGB, downscaled to fit `size`."""
        width, height = self.dimensions
        level = self.get_best_level_for_downsample(max(width / size[0], height / size[1]))
        whole = self.read_region((0, 0), level, self.level_dimensions[level])
        colour = self.properties.get("openslide.background-color", "ffffff")
        flat = Image.new("RGB", whole.size, f"#{colour}")
        flat.paste(whole, mask=whole)
        flat.thumbnail(size, Image.Resampling.LANCZOS)
        return self._with_profile(flat)

    def set_cache(self, cache: OpenSlideCache) -> None:
        """Do nothing: the daemon's arena is the only cache."""
        # Accept openslide-python's own class of that name too.
        if type(cache).__name__ != "OpenSlideCache" and not isinstance(cache, OpenSlideCache):
            raise TypeError(f"expected an OpenSlideCache, not {type(cache).__name__}")

    def _with_profile(self, image: Image.Image) -> Image.Image:
        if self._profile:
            image.info["icc_profile"] = self._profile
        return image

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
