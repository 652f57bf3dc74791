"""Label masks from files of any kind, arrays and None."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from . import _interrupt, _native
from ._annotations import Classes, open_annotations
from ._arguments import Array
from ._errors import (
    InvalidArgumentError,
    TileCacheError,
    UnsupportedFormatError,
    unreadable,
)
from ._find import absolute, encode_path, is_path, name_of, open_file
from ._native import ImageHandle, get, lib
from ._slide import Slide
from ._url import shown, without_secrets

_PLAIN_ANNOTATIONS = (".geojson", ".json", ".xml", ".annotations", ".ndpa")
_ANNOTATIONS = (*_PLAIN_ANNOTATIONS, *(f"{ending}.gz" for ending in _PLAIN_ANNOTATIONS))
_TIFFS = (".tif", ".tiff")
#: The files of a folder that may be masks.
ENDINGS = (*_ANNOTATIONS, ".png", ".npy", *_TIFFS)
# The format of a mask that was made from a picture.
_PICTURE = "array"


def _ends_in(source: Any, endings: str | tuple[str, ...]) -> bool:
    return is_path(source) and without_secrets(name_of(source)).lower().endswith(endings)


def _load_npy(path: str) -> Any:
    try:
        with open_file(path) as file:
            return np.load(file)
    except TileCacheError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise unreadable(path, "a mask", error) from None


def _pixels(source: Any, slide: Slide, kind: str) -> Array:
    """(height, width, channels), contiguous, in a type that the library has."""
    pixels = np.asarray(_load_npy(name_of(source)) if is_path(source) else source)
    if pixels.dtype.kind not in "biuf":
        raise InvalidArgumentError(
            f"{slide.path!r}: its {kind} must be a file, an array of numbers or None, "
            f"not {shown(source)}"
        )
    has_channels_first = pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]
    if pixels.ndim not in (2, 3) or not pixels.size or has_channels_first:
        raise InvalidArgumentError(
            f"{slide.path!r}: its {kind} must be a picture of (height, width) or "
            f"(height, width, channels), not of shape {pixels.shape}"
        )
    dtype = pixels.dtype.newbyteorder("=")
    if dtype not in _native.DTYPES:
        dtype = np.dtype(np.uint8 if dtype.kind == "b" else np.float32)
    return np.ascontiguousarray(np.atleast_3d(pixels), dtype)


def _from_array(source: Any, slide: Slide, kind: str) -> Slide:
    pixels = _pixels(source, slide, kind)
    name = absolute(source) if is_path(source) else f"the {kind} array"
    height, width, channels = pixels.shape
    data = pixels.ctypes.data, pixels.nbytes, width, height, channels
    arguments = slide._handle, encode_path(name), *data, _native.DTYPES.index(pixels.dtype)
    return Slide(slide.cache, get(ImageHandle, lib.tilecache_mask_from_pixels, *arguments), name)


def _from_file(path: str, slide: Slide, classes: Classes | None) -> Slide:
    if _ends_in(path, ".png"):
        _interrupt.claim()
        handle = get(ImageHandle, lib.tilecache_mask_from_png, slide._handle, encode_path(path))
        return Slide(slide.cache, handle, path)
    if _ends_in(path, _ANNOTATIONS):
        return open_annotations(path, slide, classes)
    try:
        return slide.cache.open(path, mask_of=slide)
    except UnsupportedFormatError:
        # Annotations are known by their content, whatever their name.
        if not _ends_in(path, _TIFFS):
            with suppress(UnsupportedFormatError):
                return open_annotations(path, slide, classes)
        raise


def open_mask(
    source: Any, slide: Slide, classes: Classes | None = None, kind: str = "mask"
) -> Slide:
    if isinstance(source, Slide):
        return source._as_mask_of(slide)
    slide._bind()
    if is_path(source) and not _ends_in(source, ".npy"):
        return _from_file(absolute(source), slide, classes)
    return _from_array(source, slide, kind)


def _derived(mask: Slide, handle: ImageHandle) -> Slide | None:
    return Slide(mask.cache, handle, mask.path) if handle else None


class Opened(NamedTuple):
    slide: Slide
    #: None for an empty mask, which takes its type from the others.
    mask: Slide | None
    #: The same with one channel, for an RGB file whose pixels are grey or pure red.
    merged: Slide | None = None

    @classmethod
    def of(cls, given: Any, slide: Slide, classes: Classes | None) -> "Opened":
        source = given(slide) if callable(given) else given
        if source is None:
            return cls(slide, None)
        mask = open_mask(source, slide, classes)
        if mask.channels == 1 or not is_path(source) or _ends_in(source, ".npy"):
            return cls(slide, mask)
        arguments = mask.cache._handle, mask._handle
        merged = get(ImageHandle, lib.tilecache_mask_merge_channels, *arguments)
        return cls(slide, mask, _derived(mask, merged))


def alike(opened: list[Opened]) -> list[Slide]:
    """Gives the masks one type and number of channels where no value changes, for one batch."""
    masks = [each.merged or each.mask for each in opened]
    if any(mask and mask.channels > 1 for mask in masks):
        # The cohort is coded in colours, and some of its masks happen to have only black and red.
        masks = [each.mask for each in opened]
    given = [mask for mask in masks if mask]
    fixed = [mask.dtype for mask in given if mask.format != _PICTURE]
    dtype = fixed[0] if fixed else np.result_type(*{mask.dtype for mask in given} or [np.uint8])
    blank = np.zeros((1, 1, given[0].channels if given else 1), dtype)

    def converted(mask: Slide | None, slide: Slide) -> Slide:
        if mask is None:
            return open_mask(blank, slide)
        if mask.dtype == dtype:
            return mask
        arguments = mask._handle, _native.DTYPES.index(dtype)
        return _derived(mask, get(ImageHandle, lib.tilecache_mask_convert, *arguments)) or mask

    return [converted(mask, each.slide) for mask, each in zip(masks, opened, strict=True)]


def holds_labels(image: Slide) -> bool:
    """Whether an image looks like a mask: it has few values, and they are small or include zero."""
    pixels = image._as_mask_of(image).thumbnail(64).reshape(-1, image.channels)
    colours = np.unique(pixels, axis=0)
    return len(colours) <= 32 and bool(colours.max() <= 32 or not colours.any(axis=1).all())
