"""Opens label masks from images, annotation files and arrays."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._common.arguments import Array, bad_value
from .._common.paths import (
    absolute,
    decode_path,
    encode_path,
    is_path,
    open_file,
    outer_path,
    unreadable,
)
from .._common.urls import redact
from .._errors import InvalidArgumentError, TileCacheError, UnsupportedFormatError
from .._native import ImageHandle, call, interrupt, lib
from .._reading.opening import open_slide
from .._reading.slide import Slide
from .annotations import Classes, open_annotations

_PLAIN_ANNOTATIONS = (".geojson", ".json", ".xml", ".annotations", ".ndpa")
_ANNOTATIONS = (*_PLAIN_ANNOTATIONS, *(f"{ending}.gz" for ending in _PLAIN_ANNOTATIONS))
_TIFFS = (".tif", ".tiff")
#: The extensions of the files in a folder that may be masks.
MASK_EXTENSIONS = (*_ANNOTATIONS, ".png", ".npy", ".zarr", *_TIFFS)
# `Slide.format` of a mask that is held in memory, having come from an array or a PNG.
_IN_MEMORY_FORMAT = "array"


def _has_extension(source: object, endings: str | tuple[str, ...]) -> bool:
    return is_path(source) and redact(decode_path(source)).lower().endswith(endings)


def _load_npy(path: str) -> object:
    try:
        with open_file(path) as file:
            return np.load(file)
    except TileCacheError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise unreadable(path, "a mask", error) from None


def _pixels(source: Any, slide: Slide, kind: str) -> Array:
    """Convert to a contiguous (height, width, channels) array of a type that the library has."""
    pixels = np.asarray(_load_npy(decode_path(source)) if is_path(source) else source)
    if pixels.dtype.kind not in "biuf":
        raise bad_value(
            f"{slide.path!r}: its {kind} must be a file, an array of numbers or None", source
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
    handle = call(ImageHandle, lib.tilecache_mask_from_pixels, *arguments)
    return Slide(slide._connection, handle, name)


def _from_file(path: str, slide: Slide, classes: Classes | None) -> Slide:
    if _has_extension(path, ".png"):
        interrupt.enable()
        handle = call(ImageHandle, lib.tilecache_mask_from_png, slide._handle, encode_path(path))
        return Slide(slide._connection, handle, path)
    if _has_extension(path, _ANNOTATIONS):
        return open_annotations(path, slide, classes)
    try:
        return open_slide(slide._connection, path)._as_mask_of(slide)
    except UnsupportedFormatError:
        # Annotation files are recognised by content, whatever their extension.
        if not _has_extension(outer_path(path), (".zarr", *_TIFFS)):
            with suppress(UnsupportedFormatError):
                return open_annotations(path, slide, classes)
        raise


def open_mask(
    source: Any, slide: Slide, classes: Classes | None = None, kind: str = "mask"
) -> Slide:
    if isinstance(source, Slide):
        return source._as_mask_of(slide)
    slide._bind()
    if is_path(source) and not _has_extension(source, ".npy"):
        return _from_file(absolute(source), slide, classes)
    return _from_array(source, slide, kind)


def _wrap_optional(mask: Slide, handle: ImageHandle) -> Slide | None:
    return Slide(mask._connection, handle, mask.path) if handle else None


class OpenedMask(NamedTuple):
    """A slide's mask, before `unify` makes it match the rest of the cohort."""

    slide: Slide
    #: None for an empty mask, which takes its type from the cohort's other masks.
    mask: Slide | None
    #: A one-channel version of the mask, if it is an RGB file whose pixels are grey or pure red.
    merged: Slide | None = None

    @classmethod
    def of(cls, given: Any, slide: Slide, classes: Classes | None) -> "OpenedMask":
        source = given(slide) if callable(given) else given
        if source is None:
            return cls(slide, None)
        mask = open_mask(source, slide, classes)
        if mask.channels == 1 or not is_path(source) or _has_extension(source, ".npy"):
            return cls(slide, mask)
        merged = call(ImageHandle, lib.tilecache_mask_merge_channels, *mask._handles)
        return cls(slide, mask, _wrap_optional(mask, merged))


def unify(opened: list[OpenedMask]) -> list[Slide]:
    """Convert masks to one type and channel count, where that is lossless, so that they batch."""
    masks = [each.merged or each.mask for each in opened]
    if any(mask and mask.channels > 1 for mask in masks):
        # The cohort's masks are colour-coded, so those with only black and red must stay RGB too.
        masks = [each.mask for each in opened]
    given = [mask for mask in masks if mask]
    fixed = [mask.dtype for mask in given if mask.format != _IN_MEMORY_FORMAT]
    dtype = fixed[0] if fixed else np.result_type(*{mask.dtype for mask in given} or [np.uint8])
    blank = np.zeros((1, 1, given[0].channels if given else 1), dtype)

    def converted(mask: Slide | None, slide: Slide) -> Slide:
        if mask is None:
            return open_mask(blank, slide)
        if mask.dtype == dtype:
            return mask
        code = _native.DTYPES.index(dtype)
        handle = call(ImageHandle, lib.tilecache_mask_convert, mask._handle, code)
        return _wrap_optional(mask, handle) or mask

    return [converted(mask, each.slide) for mask, each in zip(masks, opened, strict=True)]


def looks_like_mask(image: Slide) -> bool:
    """Whether an image has few distinct values, and they are all small or include zero."""
    pixels = image._as_mask_of(image).thumbnail(64).reshape(-1, image.channels)
    colours = np.unique(pixels, axis=0)
    return len(colours) <= 32 and bool(colours.max() <= 32 or not colours.any(axis=1).all())
