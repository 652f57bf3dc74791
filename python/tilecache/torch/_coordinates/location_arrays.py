"""Parses the `locations` argument of `PatchDataset`, in each of its forms."""

from typing import Any

import numpy as np

from ..._cohort.cohort import Cohort, check_one_per_slide
from ..._cohort.grids import GridLocations
from ..._cohort.matching import is_keyed
from ..._common.arguments import Array, int_array
from ..._errors import InvalidArgumentError
from ..._sampling.columns import Column, GridColumn


def _int_rows(values: Any, widths: tuple[int, ...]) -> Array:
    rows = np.asarray(values) if hasattr(values, "__array__") else values
    # An int32 array needs no range check. It is widened later, when it is copied anyway.
    if getattr(rows, "dtype", None) != np.int32:
        rows = int_array(rows, "locations")
    if rows.size and (rows.ndim != 2 or rows.shape[1] not in widths):
        raise InvalidArgumentError(
            f"the locations must be rows of (x, y) or of (slide, x, y), not of shape {rows.shape}"
        )
    return np.asarray(rows) if rows.size else np.empty((0, 2), np.int64)


def parse_locations(locations: Any, cohort: Cohort, entries: int) -> tuple[Column, Column]:
    """Return the columns of each patch's slide number, and of each patch's (x, y).

    `entries` is the number of items in the user's `slides` argument, before folders are expanded.
    """
    slides = cohort.slides
    if isinstance(locations, GridLocations):
        per_slide = check_one_per_slide(locations.grids, len(slides), "location arrays")
        counts = [sum(grid.count for grid in own) for own in per_slide]
        grids = GridColumn.of_grids([grid for own in per_slide for grid in own])
        return Column.repeat(np.arange(len(slides)), counts), grids
    if getattr(locations, "ndim", 1) == 2:
        # Each row of a DataFrame is a patch, even if its index looks like the slides' names.
        locations = np.asarray(locations)
    elif is_keyed(locations):
        locations = cohort.select(cohort.per_slide(locations, "location array"))
    if len(locations) and (np.ndim(locations[0]) == 2 or np.size(locations[0]) == 0):
        arrays = check_one_per_slide(list(locations), len(slides), "location arrays")
        parts = [_int_rows(part, (2,)) for part in arrays]
        which = Column.repeat(np.arange(len(parts)), list(map(len, parts)))
        return which, Column(np.concatenate(parts, dtype=np.int64))
    rows = _int_rows(locations, (2, 3))
    points = Column(rows[:, -2:].astype(np.int64, order="C"))
    if rows.shape[1] == 3:
        if entries not in (1, len(slides)):
            raise InvalidArgumentError(
                f"the {entries} folders and paths hold {len(slides)} slides, so the slide numbers "
                "could count either: pass the slides' own paths, as find_slides gives them"
            )
        if not 0 <= rows[:, 0].min() <= rows[:, 0].max() < len(slides):
            raise InvalidArgumentError(f"the slide numbers must be 0 to {len(slides) - 1}")
        return Column.of(rows[:, 0]), points
    if len(slides) == 1 or not len(rows):
        return Column.repeat([0], [len(rows)]), points
    check_one_per_slide(list(rows), len(slides), "rows of (x, y)")
    return Column(np.arange(len(rows))), points
