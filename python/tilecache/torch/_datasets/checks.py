"""Checks a new dataset's patches, so that a mistake does not first show in mid-epoch."""

from collections.abc import Iterator

import numpy as np

from ..._cohort.placement import check_level, check_mpp, require_mpp
from ..._common.arguments import Array
from ..._common.warn import warn
from ..._reading.image import Image
from ..._reading.slide import Slide

_SAMPLED_PATCHES = 2**14


def check_scales(slides: list[Slide], which: Array, level: Array, mpp: Array | None) -> None:
    """Check that every patch's slide has the level or an mpp.

    `which` has each patch's slide number. `level` and `mpp` are one value, or one for each patch.
    """
    if mpp is not None:
        check_mpp(mpp)
        for number in np.flatnonzero(np.bincount(which)):
            require_mpp(slides[number])
        return
    counts = np.array([slide.level_count for slide in slides], np.int32)
    levels = np.broadcast_to(level, which.shape)
    for patch in np.flatnonzero((levels < 0) | (levels >= counts[which]))[:1]:
        check_level(slides[which[patch]], int(levels[patch]))


def sample_reads(slides: list[Slide], which: Array, mpp: Array) -> Iterator[tuple[Slide, float]]:
    """Pairs of slide and mpp: for every slide, or for a sample of patches if the mpp varies."""
    if mpp.ndim == 0:
        return ((slides[number], float(mpp)) for number in np.flatnonzero(np.bincount(which)))
    sample = np.random.default_rng(0).integers(len(which), size=_SAMPLED_PATCHES)
    return ((slides[which[patch]], float(mpp[patch])) for patch in np.unique(sample))


def warn_if_outside(slides: list[Slide], which: Array, locations: Array) -> None:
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
