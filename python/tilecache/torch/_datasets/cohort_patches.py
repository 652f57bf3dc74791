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
from . import keywords, transforms

#: Returns a slide's locations for each placing, and its tissue in the form that the dataset keeps.
#: The locations are an array or a `Grid`.
Placer = Callable[[Slide, Tissue | None], tuple[list[Any], Any]]


class CohortPatches(NamedTuple):
    """The arguments for a `PatchDataset`, and the by-products of placing its patches."""

    slides: list[Slide]
    #: For each slide, what the placer returned for each placing.
    locations: list[list[Any]]
    options: dict[str, Any]
    #: The number of patches, with a row for each slide and a column for each placing.
    counts: Array
    tissues: list[Any]
    skipped: dict[str, str]


def make_placings(
    size: ArrayLike,
    level: int,
    mpp: float | Sequence[float] | None,
    min_tissue: float,
    options: dict[str, Any],
) -> list[Placing]:
    given = {name: options[name] for name in ("mpp_tolerance", "resample") if name in options}
    return placement.make_placings(size, level, mpp, min_tissue, **given)


def place_patches(
    slides: Sources,
    placings: list[Placing],
    tissue: keywords.Masks | None,
    skip_bad: bool,
    options: dict[str, Any],
    placer: Placer,
) -> CohortPatches:
    """Call `placer` for each usable slide.

    `options` are the dataset's keywords. They are updated in place, so that per-slide values such
    as labels and masks cover only the slides that were not skipped.
    """
    placement.check_tissue(tissue)
    check_exists(None if placement.is_otsu(tissue) else tissue)
    cohort = keywords.open_cohort(slides, options, skip_bad)
    finest = min(placings, key=lambda placing: placing.mpp or 0)
    cohort.drop_unsuitable(finest)
    transform, output = options.get("transform"), options.get("output", "tensor")
    transforms.check_native(transform, output, cohort.slides.values(), finest.size)
    sources = cohort.tissue_sources(tissue)
    columns = keywords.resolve_per_slide(cohort, options)

    def work(slide: Slide, mask: Tissue | None) -> tuple[list[Any], Any]:
        parts, retained = placer(slide, mask)
        for placing in placings if skip_bad else ():
            placing.check_readable(slide, mask)
        return parts, retained

    found = cohort.map_tissue(sources, finest, work)
    empty = [at for at, (parts, _) in found.items() if not any(map(len, parts))]
    cohort.record_empty(empty, finest.why_empty)
    found = {at: found[at] for at in cohort.slides}
    cohort.warn_summary()

    options |= {name: cohort.select(values) for name, values in columns.items()}
    counts = np.array([list(map(len, parts)) for parts, _ in found.values()], np.int64)
    mpps = np.array([placing.mpp for placing in placings])
    options["mpp"] = finest.mpp
    if len(placings) > 1:
        options["mpp"] = Column.repeat(np.tile(mpps, len(found)), counts.ravel())
    return CohortPatches(
        list(cohort.slides.values()),
        [parts for parts, _ in found.values()],
        options,
        counts,
        [retained for _, retained in found.values()],
        cohort.skipped,
    )
