"""From a folder of slides to the arguments of a dataset."""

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
from . import keywords

#: Gives a slide's locations for each placing, and what is to be kept of its tissue.
Placer = Callable[[Slide, Tissue | None], tuple[list[Array], Any]]


class Placed(NamedTuple):
    slides: list[Slide]
    locations: list[Array]
    options: dict[str, Any]
    #: The number of patches, for each slide and placing.
    counts: Array
    kept: list[Any]
    skipped: dict[str, str]


def placings(
    size: ArrayLike,
    level: int,
    mpp: float | Sequence[float] | None,
    min_tissue: float,
    options: dict[str, Any],
) -> list[Placing]:
    of_reads = {name: options[name] for name in ("mpp_tolerance", "resample") if name in options}
    return placement.make_placings(size, level, mpp, min_tissue, **of_reads)


def place(
    slides: Sources,
    placings: list[Placing],
    tissue: keywords.Masks | None,
    skip_bad: bool,
    options: dict[str, Any],
    placer: Placer,
) -> Placed:
    """`options` are a dataset's, and are changed to hold only for the slides that are kept."""
    placement.check_tissue(tissue)
    check_exists(None if placement.is_otsu(tissue) else tissue)
    cohort = keywords.open_cohort(slides, options, skip_bad)
    finest = min(placings, key=lambda placing: placing.mpp or 0)
    cohort.drop_unsuitable(finest)
    sources = cohort.tissue_sources(tissue)
    columns = keywords.take_columns(cohort, options)

    def work(slide: Slide, mask: Tissue | None) -> tuple[list[Array], Any]:
        parts, kept = placer(slide, mask)
        for placing in placings if skip_bad else ():
            placing.check_readable(slide, mask)
        return parts, kept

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
        options["mpp"] = np.repeat(np.tile(mpps, len(found)), counts.ravel())
    return Placed(
        list(cohort.slides.values()),
        [np.concatenate(parts) for parts, _ in found.values()],
        options,
        counts,
        [kept for _, kept in found.values()],
        cohort.skipped,
    )
