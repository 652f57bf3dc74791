"""Label masks from files of any kind, arrays and None."""

from typing import Any, BinaryIO, NamedTuple

import numpy as np

from . import _native
from ._annotations import Classes, open_annotations
from ._arguments import Array
from ._errors import (
    DamagedFileError,
    InvalidArgumentError,
    NotFoundError,
    TileCacheError,
    UnsupportedFormatError,
)
from ._find import absolute, encode_path, is_path, name_of, open_file
from ._native import ImageHandle, get, lib
from ._slide import Slide
from ._url import without_secrets

_ANNOTATIONS = (".geojson", ".json", ".xml", ".geojson.gz", ".json.gz")
_PICTURES = (".png", ".npy")
ENDINGS = (*_ANNOTATIONS, *_PICTURES, ".tif", ".tiff")


def _ends_in(source: Any, endings: tuple[str, ...]) -> bool:
    return is_path(source) and without_secrets(name_of(source)).lower().endswith(endings)


def is_picture(source: Any) -> bool:
    """Whether it is read whole, into an array."""
    return _ends_in(source, _PICTURES) or not (is_path(source) or isinstance(source, Slide))


def _read_png(path: str, file: BinaryIO) -> Array:
    """A palette's indexes are the labels."""
    from PIL import Image

    try:
        with Image.open(file) as image:
            pixels = np.asarray(image)
    except Image.DecompressionBombError as error:
        raise UnsupportedFormatError(f"{path!r}: {error} Save it as a tiled TIFF") from None
    if pixels.ndim == 2:
        return pixels
    # Opacity is no label, and grey is often saved as RGB.
    colours = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    return colours[..., 0] if (colours == colours[..., :1]).all() else colours


def _read(path: str) -> Any:
    try:
        with open_file(path) as file:
            return np.load(file) if _ends_in(path, (".npy",)) else _read_png(path, file)
    except TileCacheError:
        raise
    except FileNotFoundError:
        raise NotFoundError(f"{path!r}: no such file") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise DamagedFileError(f"{path!r} cannot be read as a mask: {error}") from None


def picture(source: Any, slide: Slide, kind: str) -> Array:
    """(height, width, channels)."""
    pixels = np.asarray(_read(name_of(source)) if is_path(source) else source)
    if pixels.dtype.kind not in "biuf":
        raise InvalidArgumentError(
            f"{slide.path!r}: its {kind} must be a file, an array of numbers or None, "
            f"not {source!r:.80}"
        )
    has_channels_first = pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]
    if pixels.ndim not in (2, 3) or not pixels.size or has_channels_first:
        raise InvalidArgumentError(
            f"{slide.path!r}: its {kind} must be a picture of (height, width) or "
            f"(height, width, channels), not of shape {pixels.shape}"
        )
    return np.atleast_3d(pixels)


def _from_picture(source: Any, pixels: Array, slide: Slide) -> Slide:
    dtype = pixels.dtype.newbyteorder("=")
    if dtype not in _native.DTYPES:
        dtype = np.dtype(np.uint8 if dtype.kind == "b" else np.float32)
    pixels = np.ascontiguousarray(pixels, dtype)
    name = absolute(source) if is_path(source) else "the mask array"
    height, width, channels = pixels.shape
    data = pixels.ctypes.data, pixels.nbytes, width, height, channels
    arguments = slide._handle, encode_path(name), *data, _native.DTYPES.index(pixels.dtype)
    return Slide(slide.cache, get(ImageHandle, lib.tilecache_mask_from_pixels, *arguments), name)


def open_mask(source: Any, slide: Slide, classes: Classes | None = None) -> Slide:
    if source is None:
        return _from_picture(None, np.zeros((1, 1, 1), np.uint8), slide)
    if is_picture(source):
        return _from_picture(source, picture(source, slide, "mask"), slide)
    if _ends_in(source, _ANNOTATIONS):
        return open_annotations(source, mask_of=slide, classes=classes)
    return (source if isinstance(source, Slide) else slide.cache.open(source))._as_mask_of(slide)


class Opened(NamedTuple):
    mask: Slide
    slide: Slide
    #: What it was made of. For an array that a function gave, that function, to save the memory.
    source: Any

    @classmethod
    def of(cls, given: Any, slide: Slide, classes: Classes | None) -> "Opened":
        source = given(slide) if callable(given) else given
        is_array = not (source is None or is_path(source) or isinstance(source, Slide))
        return cls(open_mask(source, slide, classes), slide, given if is_array else source)

    def converted(self, blank: Array) -> Slide:
        """With the type of `blank`, if that changes no value."""
        if self.source is None:
            return _from_picture(None, blank, self.slide)
        if self.mask.dtype == blank.dtype or not is_picture(self.source):
            return self.mask
        source = self.source(self.slide) if callable(self.source) else self.source
        pixels = picture(source, self.slide, "mask")
        other = pixels.astype(blank.dtype)
        return _from_picture(source, other, self.slide) if (other == pixels).all() else self.mask


def alike(opened: list[Opened]) -> list[Slide]:
    """Gives pictures and None the type of the other masks, so that one batch can hold all."""
    given = [each for each in opened if each.source is not None]
    if not given:
        return [each.mask for each in opened]
    fixed = [each.mask.dtype for each in given if not is_picture(each.source)]
    dtype = fixed[0] if fixed else np.result_type(*{each.mask.dtype for each in given})
    blank = np.zeros((1, 1, given[0].mask.channels), dtype)
    return [each.converted(blank) for each in opened]
