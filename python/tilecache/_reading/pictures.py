"""Turns pixels into 8-bit RGB pictures for people to look at."""

import numpy as np

from .._common.arguments import Array
from .._common.output_files import replacing
from .._native import Bytes, call, check, lib

_SUBJECT_KEY = "tilecache subject"
_WHITE_QUANTILE = 0.995


def _stretched(values: Array) -> Array:
    """Scale to 8 bits. The brightest few values saturate, or hot pixels would dim the rest."""
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    above = finite - finite.min()
    white = np.quantile(above[above > 0], _WHITE_QUANTILE) if above.any() else 1
    return np.asarray(np.minimum(255 * above / white, 255), np.uint8)


def as_rgb(pixels: Array, is_colour: bool) -> Array:
    """The first three channels, or else the first. 8-bit colours are shown as they are, deeper
    colours are stretched together, and each grey channel gets its own contrast."""
    if pixels.shape[-1] < 3:
        return _stretched(pixels[..., [0, 0, 0]])
    if not is_colour:
        return np.stack([_stretched(pixels[..., channel]) for channel in range(3)], -1)
    return pixels[..., :3] if pixels.dtype == np.uint8 else _stretched(pixels[..., :3])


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
