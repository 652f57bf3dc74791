"""Turns pixels into 8-bit RGB pictures for people to look at."""

import numpy as np

from .._common.arguments import Array
from .._common.output_files import replacing
from .._native import Bytes, call, check, lib

_SUBJECT_KEY = "tilecache subject"


def as_rgb(pixels: Array) -> Array:
    """The first three channels, or else the first. The contrast is stretched unless 8-bit RGB."""
    if pixels.dtype == np.uint8 and pixels.shape[-1] >= 3:
        return pixels[..., :3]
    shown = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., [0, 0, 0]]
    values = np.nan_to_num(shown.astype(np.float64), posinf=0, neginf=0)
    return np.asarray(255 * (values - values.min()) / (np.ptp(values) or 1), np.uint8)


def tinted(rgb: Array, mask: Array) -> Array:
    """Tint a picture by the labels of a mask of the same size, whose channels are last."""
    pixels = np.array(rgb, np.uint8, order="C")
    labels = np.ascontiguousarray(np.broadcast_to(mask.sum(-1), pixels.shape[:-1]), np.int64)
    check(lib.tilecache_preview_tint(pixels.ctypes.data, labels.ctypes.data, labels.size))
    return pixels


def sample_indexes(count: int) -> Array:
    """The indexes of the patches that a preview of `count` patches shows, row by row."""
    return np.frombuffer(call(Bytes, lib.tilecache_preview_get_samples, count).take(), np.uint32)


def save_png(rgb: Array, path: str, subject: str = "") -> None:
    """`subject` identifies what the picture is of, for `subject_of`."""
    # Imported here, so that workers do not pay for it.
    from PIL import Image, PngImagePlugin

    text = PngImagePlugin.PngInfo()
    text.add_text(_SUBJECT_KEY, subject)
    with replacing(path) as partial:
        Image.fromarray(rgb).save(partial, "PNG", compress_level=1, pnginfo=text)


def subject_of(path: str) -> str | None:
    """The subject that `save_png` recorded in a file, or None for any other file."""
    from PIL import PngImagePlugin

    try:
        with PngImagePlugin.PngImageFile(path) as image:
            return image.info.get(_SUBJECT_KEY)
    except (OSError, SyntaxError, ValueError):
        return None
