"""What the readers of annotations give."""

from typing import Any, NamedTuple

import numpy as np

from .._arguments import Array


class Malformed(Exception):
    """The file is not as its format says. The message has the place, but not the file's name."""


class Ring(NamedTuple):
    #: (n, 2) of x and y.
    points: Array
    #: Rings that follow each other with the same number are one shape, and share its holes.
    shape: int
    is_hole: bool
    #: Its class, and all that a mapping may call it by, the most exact first.
    name: str | None = None
    keys: tuple[str, ...] = ()


class Drawing(NamedTuple):
    rings: list[Ring]
    #: The points and lines that were passed over.
    marks: int
    #: Whether the coordinates count from the corner of the scanned area.
    is_cropped: bool = False


def points(values: Any) -> Array:
    """From rows that start with x and y."""
    try:
        found = np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise Malformed(f"its coordinates are not pairs of numbers ({error!s:.100})") from None
    if not found.size:
        return np.empty((0, 2))
    if found.ndim != 2 or found.shape[1] < 2:
        raise Malformed(f"its coordinates are not a list of [x, y], but {values!r:.60}")
    found = np.ascontiguousarray(found[:, :2])
    if not np.isfinite(found).all():
        corner = int(np.argmin(np.isfinite(found).all(axis=1)))
        raise Malformed(f"its corner {corner + 1} is {values[corner]!r:.60}, not two numbers")
    return found
