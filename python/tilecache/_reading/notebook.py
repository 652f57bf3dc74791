"""The HTML that slides and datasets show in a notebook."""

import base64
import html
import io
from collections.abc import Callable, Iterable

from .._common.arguments import Array
from .._errors import TileCacheError

# If even a slide's smallest level has more pixels than this, a thumbnail would take too long.
_MAX_PIXELS = 50_000_000


def _encode_png(pixels: Array) -> bytes:
    # Imported here, so that workers do not pay for it.
    from PIL import Image

    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def image_html(smallest_level: tuple[int, int], draw: Callable[[], Array]) -> str:
    """An <img> of the RGB picture that `draw` returns, or a paragraph on why there is none."""
    width, height = smallest_level
    if width * height > _MAX_PIXELS:
        return "<p>No level is small enough for a thumbnail.</p>"
    try:
        encoded = base64.b64encode(_encode_png(draw())).decode()
    except TileCacheError as error:
        return f"<p>{escape(str(error))}</p>"
    return f'<img alt="thumbnail" src="data:image/png;base64,{encoded}">'


def escape(text: str) -> str:
    return html.escape(text.encode(errors="replace").decode())


def slide_html(
    title: str, image: str, levels: Iterable[tuple[tuple[int, int], float]], mpp: float | None
) -> str:
    """`image` is HTML, and `levels` has each level's size and downsample."""
    rows = "".join(
        f"<tr><td>{level}</td><td>{width} x {height}</td><td>{downsample:.4g}</td>"
        f"<td>{f'{mpp * downsample:.4g}' if mpp else '?'}</td></tr>"
        for level, ((width, height), downsample) in enumerate(levels)
    )
    head = "<tr><th>level</th><th>size</th><th>downsample</th><th>mpp</th></tr>"
    return f"<div><p><b>{escape(title)}</b></p>{image}<table>{head}{rows}</table></div>"
