"""Draws scores in colour over a slide's thumbnail."""

import numpy as np
from numpy.typing import ArrayLike

from .._common.arguments import Array, bad_value, check_int, float_array

Limits = tuple[float, float]

# Evenly spaced colours, from the lowest score to the highest.
_RAMP = np.array([(40, 60, 200), (0, 190, 220), (250, 235, 60), (250, 130, 20), (200, 0, 20)])
_OPACITY = 0.6
_LEGEND_HEIGHT = 30
_BAR_HEIGHT = 12


def check_channel(channel: int | None, count: int) -> int:
    if channel is not None and not -count <= check_int(channel, "channel") < count:
        raise bad_value(f"the channel must be from 0 to {count - 1}", channel)
    return -1 if channel is None else int(channel)


def check_limits(limits: ArrayLike | None) -> Limits | None:
    if limits is None:
        return None
    pair = float_array(limits, "each limit")
    if pair.shape != (2,) or not -np.inf < pair[0] < pair[1] < np.inf:
        raise bad_value("limits must be (lowest, highest)", limits)
    return float(pair[0]), float(pair[1])


def _colours(fractions: Array) -> Array:
    stops = np.linspace(0, 1, len(_RAMP))
    return np.stack([np.interp(fractions, stops, channel) for channel in _RAMP.T], axis=-1)


def _legend(width: int, limits: Limits) -> Array:
    """A colour bar, with the limits below its ends."""
    from PIL import Image, ImageDraw

    pixels = np.full((_LEGEND_HEIGHT, width, 3), 255, np.uint8)
    pixels[:_BAR_HEIGHT] = _colours(np.linspace(0, 1, width))
    image = Image.fromarray(pixels)
    pen, top = ImageDraw.Draw(image), _BAR_HEIGHT + 3
    lowest, highest = (f"{limit:.3g}" for limit in limits)
    pen.text((3, top), lowest, "black")
    pen.text((width - 3 - pen.textlength(highest), top), highest, "black")
    return np.asarray(image)


def draw(thumbnail: Array, scores: Array, is_covered: Array, limits: Limits | None) -> Array:
    shown = scores[is_covered].astype(np.float64)
    lowest, highest = limits or ((shown.min(), shown.max()) if shown.size else (0, 1))
    colours = _colours((shown - lowest) / ((highest - lowest) or 1))
    picture = thumbnail.copy()
    # Under the colours, the tissue is grey, so that its stain cannot be mistaken for a score.
    grey = thumbnail[is_covered].mean(axis=-1, keepdims=True)
    picture[is_covered] = _OPACITY * colours + (1 - _OPACITY) * grey
    return np.concatenate([picture, _legend(picture.shape[1], (lowest, highest))])
