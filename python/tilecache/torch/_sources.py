"""The patch positions that a dataset is given, in their several forms."""

from typing import Any

import numpy as np

from .._arguments import Array, integers
from .._cohort import one_each
from .._errors import InvalidArgumentError
from .._slide import Slide


def _rows(values: Any, widths: tuple[int, ...]) -> Array:
    rows = integers(values, "locations")
    if rows.size and (rows.ndim != 2 or rows.shape[1] not in widths):
        raise InvalidArgumentError(
            f"the locations must be rows of (x, y) or of (slide, x, y), not of shape {rows.shape}"
        )
    return rows if rows.size else np.empty((0, 2), np.int64)


def positions(locations: Any, slides: list[Slide], entries: int) -> tuple[Array, Array]:
    """The number of each patch's slide, and its (x, y). A list of `entries` gave the slides."""
    if len(locations) and (np.ndim(locations[0]) == 2 or np.size(locations[0]) == 0):
        arrays = one_each(list(locations), len(slides), "location arrays")
        parts = [_rows(part, (2,)) for part in arrays]
        return np.repeat(np.arange(len(parts)), list(map(len, parts))), np.concatenate(parts)
    rows = _rows(locations, (2, 3))
    if rows.shape[1] == 3:
        if entries not in (1, len(slides)):
            raise InvalidArgumentError(
                f"the {entries} folders and paths hold {len(slides)} slides, so the slide numbers "
                "could count either: pass the slides' own paths, as find_slides gives them"
            )
        if not 0 <= rows[:, 0].min() <= rows[:, 0].max() < len(slides):
            raise InvalidArgumentError(f"the slide numbers must be 0 to {len(slides) - 1}")
        return rows[:, 0].copy(), rows[:, 1:].copy()
    if len(slides) == 1 or not len(rows):
        return np.zeros(len(rows), np.int64), rows.copy()
    return np.arange(len(one_each(list(rows), len(slides), "rows of (x, y)"))), rows.copy()
