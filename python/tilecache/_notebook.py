"""How a slide shows itself in a notebook."""

import base64
import html
import struct
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ._arguments import Array
from ._errors import TileCacheError
from ._url import without_secrets

if TYPE_CHECKING:
    from ._slide import Slide

# A slide with no level this small would take long to shrink.
_MOST_PIXELS = 50_000_000


def _png(pixels: Array) -> bytes:
    """The first three channels, or else the first, stretched to 8 bits if they are not RGB."""
    pixels = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    if pixels.dtype != np.uint8 or pixels.shape[2] == 1:
        values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = (255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)
    height, width, channels = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if channels == 3 else 0, 0, 0, 0)
    parts = [b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"]
    framed = (
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
        for part in parts
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def picture(slide: "Slide", draw: Callable[[], Array]) -> str:
    """The HTML of what `draw` makes of a slide's thumbnail, or else of why there is none."""
    width, height = slide.level_dimensions[-1]
    if width * height > _MOST_PIXELS:
        return "<p>No level is small enough for a thumbnail.</p>"
    try:
        encoded = base64.b64encode(_png(draw())).decode()
    except TileCacheError as error:
        return f"<p>{text(str(error))}</p>"
    return f'<img alt="thumbnail" src="data:image/png;base64,{encoded}">'


def text(plain: str) -> str:
    return html.escape(plain.encode(errors="replace").decode())


def describe(slide: "Slide") -> str:
    levels = zip(slide.level_dimensions, slide.level_downsamples, strict=True)
    rows = "".join(
        f"<tr><td>{level}</td><td>{width} x {height}</td><td>{downsample:.4g}</td>"
        f"<td>{f'{slide.mpp * downsample:.4g}' if slide.mpp else '?'}</td></tr>"
        for level, ((width, height), downsample) in enumerate(levels)
    )
    shown = picture(slide, lambda: slide.thumbnail(384))
    title = text(
        f"{without_secrets(slide.path)} ({slide.format}, {slide.channels} x {slide.dtype})"
    )
    head = "<tr><th>level</th><th>size</th><th>downsample</th><th>mpp</th></tr>"
    return f"<div><p><b>{title}</b></p>{shown}<table>{head}{rows}</table></div>"
