"""Opens a cohort and places patches in its tissue, for `from_grid` and `RandomPatches`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._cohort import placement
from ..._cohort.cohort import Sources, check_exists
from ..._cohort.placement import Placing
from ..._common.arguments import Array
from ..._reading.slide import Slide
from ..._reading.tissue_mask import Tissue
from ..._sampling.columns import Column
from . import context, keywords, transforms

#: Takes a slide's number in its cohort, the slide and its tissue. Returns its locations for each
#: placing, as an array or a `Grid`, and what the dataset keeps of the slide, such as its tissue.
Placer = Callable[[int, Slide, Tissue | None], tuple[list[Any], Any]]


class CohortPatches(NamedTuple):
    """The arguments for a `PatchDataset`, and the by-products of placing its patches."""

    slides: list[Slide]
    #: For each slide, what the placer returned for each placing.
    locations: list[list[Any]]
    options: dict[str, Any]
    #: The number of patches, with a row for each slide and a column for each placing.
    counts: Array
    #: What the placer kept of each of `slides`, and of each slide that has no patches.
    kept: list[Any]
    empty: dict[Slide, Any]
    skipped: dict[str, str]


def make_placings(
    size: ArrayLike,
    level: int,
    mpp: float | Sequence[float] | None,
    min_tissue: float,
    options: dict[str, Any],
) -> list[Placing]:
    given = {name: options[name] for name in ("mpp_tolerance", "resample") if name in options}
    placings = placement.make_placings(size, level, mpp, min_tissue, **given)
    for placing in placings:
        context.check_coarser(context.parse(options.get("context_mpp")), placing.mpp or 0)
    return placings


class CohortPlacer:
    """Opens the slides and their masks, and then places their patches.

    `options` are the dataset's keywords. They are updated in place, so that per-slide values such
    as labels and masks cover only the slides that were not skipped.
    """

    def __init__(
        self,
        slides: Sources,
        placings: list[Placing],
        tissue: keywords.Masks | None,
        skip_bad: bool,
        options: dict[str, Any],
    ) -> None:
        placement.check_tissue(tissue)
        check_exists(None if placement.is_otsu(tissue) else tissue)
        self._placings, self._skip_bad, self._options = placings, skip_bad, options
        self._finest = min(placings, key=lambda placing: placing.mpp or 0)
        self.cohort = keywords.open_cohort(slides, options, skip_bad)
        self.cohort.drop_unsuitable(self._finest)
        transform, output = options.get("transform"), options.get("output", "tensor")
        transforms.check_native(transform, output, self.cohort.slides.values(), self._finest.size)
        self._tissue_sources = self.cohort.tissue_sources(tissue)
        self._tissue_classes = options.get("mask_classes")
        if self._tissue_classes is not None and options.get("masks") is not None:
            # The tissue may be outlined in other files, whose classes the masks do not have.
            self._tissue_classes = {"*": 1, **self._tissue_classes}
        #: `slide_labels` and `masks`, if they are given, each by slide number.
        self.columns = keywords.resolve_per_slide(self.cohort, options)

    def place(
        self, placer: Placer, why_empty: Callable[[Slide], str] | None = None
    ) -> CohortPatches:
        """Call `placer` for each usable slide, on threads."""
        cohort, options, placings = self.cohort, self._options, self._placings
        slides = dict(cohort.slides)

        def work(at: int, tissue: Tissue | None) -> tuple[list[Any], Any]:
            placed = placer(at, slides[at], tissue)
            for placing in placings if self._skip_bad else ():
                placing.check_readable(slides[at], tissue)
            return placed

        found = cohort.map_tissue(self._tissue_sources, self._tissue_classes, self._finest, work)
        empty = {at: kept for at, (parts, kept) in found.items() if not any(map(len, parts))}
        cohort.record_empty(list(empty), why_empty or self._finest.why_empty)
        found = {at: found[at] for at in cohort.slides}
        cohort.warn_summary()

        options |= {name: cohort.select(values) for name, values in self.columns.items()}
        counts = np.array([list(map(len, parts)) for parts, _ in found.values()], np.int64)
        mpps = np.array([placing.mpp for placing in placings])
        options["mpp"] = self._finest.mpp
        if len(placings) > 1:
            options["mpp"] = Column.repeat(np.tile(mpps, len(found)), counts.ravel())
        return CohortPatches(
            list(cohort.slides.values()),
            [parts for parts, _ in found.values()],
            options,
            counts,
            [kept for _, kept in found.values()],
            {slides[at]: kept for at, kept in empty.items()},
            cohort.skipped,
        )
