"""The slides and the patch positions that a dataset is given, in their several forms."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._arguments import Array, integers
from .._cache import Cache, default_cache
from .._errors import InvalidArgumentError
from .._image import PathLike
from .._slide import Slide

Source = Slide | PathLike
Sources = Source | Iterable[Source]


def listed(sources: Sources) -> list[Source]:
    return [sources] if isinstance(sources, Slide | str | bytes | os.PathLike) else list(sources)


def open_all(sources: Sources, cache: Cache | None) -> list[Slide]:
    """One slide for each source. A path that repeats is opened once."""
    sources = listed(sources)
    paths = [source for source in dict.fromkeys(sources) if not isinstance(source, Slide)]
    opened = dict(zip(paths, (cache or default_cache()).open_many(paths), strict=True))
    return [source if isinstance(source, Slide) else opened[source] for source in sources]


def one_each(values: list[Any], slides: list[Slide], name: str) -> list[Any]:
    if len(values) != len(slides):
        raise InvalidArgumentError(f"there are {len(slides)} slides, but {len(values)} {name}")
    return values


def _rows(values: Any, widths: tuple[int, ...]) -> Array:
    rows = integers(values, "locations")
    if rows.size and (rows.ndim != 2 or rows.shape[1] not in widths):
        raise InvalidArgumentError(
            f"the locations must be rows of (x, y) or of (slide, x, y), not of shape {rows.shape}"
        )
    return rows if rows.size else np.empty((0, 2), np.int64)


def positions(locations: Any, slides: list[Slide]) -> tuple[Array, Array]:
    """The number of each patch's slide, and its (x, y)."""
    if len(locations) and (np.ndim(locations[0]) == 2 or np.size(locations[0]) == 0):
        parts = [_rows(part, (2,)) for part in one_each(list(locations), slides, "location arrays")]
        return np.repeat(np.arange(len(parts)), list(map(len, parts))), np.concatenate(parts)
    rows = _rows(locations, (2, 3))
    if rows.shape[1] == 3:
        if not 0 <= rows[:, 0].min() <= rows[:, 0].max() < len(slides):
            raise InvalidArgumentError(f"the slide numbers must be 0 to {len(slides) - 1}")
        return rows[:, 0].copy(), rows[:, 1:].copy()
    if len(slides) == 1 or not len(rows):
        return np.zeros(len(rows), np.int64), rows.copy()
    return np.arange(len(one_each(list(rows), slides, "rows of (x, y)"))), rows.copy()
