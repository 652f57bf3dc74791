"""Checks a new dataset's patches, so that a mistake does not first show in mid-epoch."""

from collections.abc import Iterator

import numpy as np

from ..._cohort.markers import panel_of
from ..._cohort.placement import check_level, check_mpp, require_mpp
from ..._common.warn import abridged_list, warn
from ..._errors import InvalidArgumentError
from ..._reading.image import Image
from ..._reading.slide import Slide
from ..._sampling.columns import Column, GridColumn, common_runs
from ..._sampling.table import PatchTable

_SAMPLED_RUNS = 2**17


def check_scales(slides: list[Slide], table: PatchTable) -> None:
    """Check that every patch's slide has the level or an mpp."""
    if table.mpp is not None:
        check_mpp(table.mpp.values)
        if table.level.values.any():
            raise InvalidArgumentError("give a level or an mpp, not both")
        for number in np.flatnonzero(table.slide_counts()):
            require_mpp(slides[number])
        return
    counts = np.array([slide.level_count for slide in slides], np.int32)
    which, levels = (column.values for column in common_runs(table.slide, table.level))
    for run in np.flatnonzero((levels < 0) | (levels >= counts[which]))[:1]:
        check_level(slides[which[run]], int(levels[run]))


def sample_reads(slides: list[Slide], which: Column, mpp: Column) -> Iterator[tuple[Slide, float]]:
    """Pairs of slide and mpp, for all runs of patches that share them or for a sample of those."""
    numbers, mpps = (column.values for column in common_runs(which, mpp))
    runs = np.random.default_rng(0).choice(len(mpps), min(len(mpps), _SAMPLED_RUNS), replace=False)
    return ((slides[numbers[run]], float(mpps[run])) for run in np.sort(runs))


def warn_if_outside(slides: list[Slide], table: PatchTable) -> None:
    if isinstance(table.locations, GridColumn):
        return
    which, locations = np.repeat(table.slide.values, table.slide.counts), table.locations.array
    widths, heights = np.array([slide.dimensions for slide in slides], np.int32).T
    xs, ys = locations.T
    outside = np.flatnonzero((xs >= widths[which]) | (ys >= heights[which]))
    if len(outside):
        slide = slides[which[outside[0]]]
        x, y = locations[outside[0]]
        warn(
            f"{len(outside)} of {len(locations)} patches start beyond their slide, and are blank: "
            f"the first is at ({x}, {y}) of {slide.path!r}, which is "
            f"{slide.dimensions[0]} x {slide.dimensions[1]}"
        )


def warn_if_mixed(slides: list[Image]) -> None:
    kinds = {f"{slide.channels} channels of {slide.dtype}": slide.path for slide in slides}
    if len(kinds) > 1:
        listing = ", and ".join(f"{path!r} has {kind}" for kind, path in kinds.items())
        warn(f"{listing}: a batch that mixes them will fail")


def warn_if_markers_differ(slides: list[Slide]) -> None:
    """Only slides whose channels are unnamed, or were chosen by the user, can still differ."""
    grey = (it for it in slides if it.channels == slides[0].channels and not it._is_colour)
    panels = {panel_of(slide): slide.path for slide in grey}
    if len(panels) > 1:
        listing = [f"{path!r} has {list(panel) or 'no names'}" for panel, path in panels.items()]
        warn(f"the channels differ in name, and are matched by position:{abridged_list(listing)}")


def check_plane(image: Slide, plane: int) -> None:
    if plane >= image.planes:
        raise InvalidArgumentError(
            f"{image.path!r} has no plane {plane}: its planes are 0 to {image.planes - 1}"
        )


def check_planes(slides: list[Slide], masks: list[Slide], plane: int | None) -> None:
    """Check that the images have `plane`, or else warn that all but the first are left out."""
    if plane is not None:
        for image in slides + [mask for mask in masks if mask.planes > 1]:
            check_plane(image, plane)
    elif stacks := [f"{it.path!r} has {it.planes} planes" for it in slides if it.planes > 1]:
        warn(
            "only the first plane of each slide is read. The others may be focal planes, time "
            f"points or markers, and `plane=` chooses one:{abridged_list(stacks)}"
        )
