"""Finds the sources of a `RandomPatches`: each slide, at each mpp, and with each class."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._cohort.placement import Placing
from ..._common.arguments import Array
from ..._errors import InvalidArgumentError
from ..._reading.slide import Slide
from ..._reading.tissue_mask import PackedTissue, Tissue
from ..._sampling.class_centres import ClassRegion
from . import weights as weighting
from .cohort_patches import CohortPatches, CohortPlacer
from .weights import SlideWeights


class Source(NamedTuple):
    #: The index of the source's placing.
    placing: int
    weight: float
    #: The class of the mask in which centres must lie, if any.
    region: ClassRegion | None


class SlideSources(NamedTuple):
    tissue: PackedTissue | None
    sources: list[Source]


class _Candidate(NamedTuple):
    placing: int
    region: ClassRegion | None
    #: One valid location, or none if there is no room for a patch.
    location: Array
    #: The fraction of the slide in which centres lie.
    share: float


def _in_tissue(slide: Slide, tissue: Tissue | None, placings: list[Placing]) -> list[_Candidate]:
    share = (
        1.0 if tissue is None else np.count_nonzero(tissue.array()) / tissue.width / tissue.height
    )
    locations = (placing.random(slide, tissue, 0, 1) for placing in placings)
    return [_Candidate(at, None, location, share) for at, location in enumerate(locations)]


def _in_classes(
    slide: Slide, tissue: Tissue | None, placings: list[Placing], mask: Slide, labels: Iterable[int]
) -> list[_Candidate]:
    packed = PackedTissue.of(tissue) if tissue else None
    regions = [ClassRegion.of(mask, tissue, label) for label in labels]
    return [
        _Candidate(at, region, *region.try_out(slide, mask, packed, placing))
        for (at, placing), region in itertools.product(enumerate(placings), regions)
    ]


def _area(slide: Slide, share: float, placing: Placing) -> float:
    """The area of a fraction `share` of a slide, in pixels at the placing's resolution."""
    return float(share * np.prod(slide.dimensions, dtype=float) / placing.downsample(slide) ** 2)


def _why_no_class(_: Slide) -> str:
    return "no patch has its centre in a class of class_weights, and enough tissue"


def find(
    placer: CohortPlacer, placings: list[Placing], weights: SlideWeights, labels: list[int]
) -> CohortPatches:
    """Place one patch for each source, and keep each slide's `SlideSources`.

    `labels` are the classes of the masks that centres must lie in, if there are any.
    """
    slide_weights = weighting.of_slides(placer.cohort, weights)
    is_by_area = isinstance(weights, str) and weights == "area"

    def place(at: int, slide: Slide, tissue: Tissue | None) -> tuple[list[Array], SlideSources]:
        tissue = tissue and tissue.downscaled()
        if labels:
            found = _in_classes(slide, tissue, placings, placer.columns["masks"][at], labels)
        else:
            found = _in_tissue(slide, tissue, placings)
        locations, sources = [np.empty((0, 2), np.int64)] * len(placings), []
        for number, region, location, share in (it for it in found if len(it.location)):
            locations[number] = np.concatenate([locations[number], location])
            weight = _area(slide, share, placings[number]) if is_by_area else slide_weights[at]
            sources.append(Source(number, weight, region))
        return locations, SlideSources(PackedTissue.of(tissue) if tissue else None, sources)

    placed = placer.place(place, _why_no_class if labels else None)
    if not placed.counts.any():
        where = "with its centre in a class of class_weights" if labels else "in its tissue"
        raise InvalidArgumentError(
            f"no slide has room for a patch {where}: lower the size, mpp or min_tissue"
        )
    return placed
