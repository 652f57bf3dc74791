"""From a folder of slides to the arguments of a dataset."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import _places
from .._arguments import Array
from .._cohort import Cohort, Sources
from .._places import Placing
from .._slide import Slide
from .._tissue import Tissue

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
    return _places.placings(size, level, mpp, min_tissue, **of_reads)


def place(
    slides: Sources,
    placings: list[Placing],
    tissue: Any,
    skip_bad: bool,
    options: dict[str, Any],
    placer: Placer,
) -> Placed:
    """`options` are those of a dataset. What they have for each slide follows the slides' fate."""
    options = dict(options)
    cohort = Cohort(slides, options.get("cache"), options.pop("default_mpp", None), bool(skip_bad))
    finest = min(placings, key=lambda placing: placing.mpp or 0)
    cohort.suit(finest)
    columns: dict[str, dict[int, Any]] = {}
    if options.get("slide_labels") is not None:
        columns["slide_labels"] = cohort.labels(options["slide_labels"])
    if options.get("masks") is not None:
        columns["masks"] = cohort.masks(options["masks"], options.pop("mask_classes", None))

    def work(slide: Slide, mask: Tissue | None) -> tuple[list[Array], Any]:
        parts, kept = placer(slide, mask)
        for placing in placings if skip_bad else ():
            placing.try_reading(slide, mask)
        return parts, kept

    found = cohort.in_tissue(tissue, finest, work)
    cohort.note_empty([at for at, (parts, _) in found.items() if not any(map(len, parts))], finest)
    found = {at: found[at] for at in cohort.slides}
    cohort.report()

    options |= {name: cohort.kept(values) for name, values in columns.items()}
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
