"""Context patches: their arguments, and Python transforms that treat them all alike."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..._cohort.placement import check_mpp, require_mpp
from ..._common.arguments import bad_value, float_array
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from ..._reading.slide import Slide
from ..._sampling.columns import common_runs
from ..._sampling.table import PatchTable
from ...transforms._compose import Stages, all_steps, split
from . import transforms
from .transforms import PerPatchTransforms, Transform


def parse(context_mpp: ArrayLike | None) -> tuple[float, ...]:
    if context_mpp is None:
        return ()
    mpps = np.atleast_1d(float_array(context_mpp, "each context_mpp"))
    if mpps.ndim != 1 or not mpps.size:
        raise bad_value("context_mpp must be a list of mpp values, such as [2.0, 8.0]", context_mpp)
    check_mpp(mpps, "context_mpp")
    return tuple(mpps.tolist())


def check_coarser(context_mpp: Sequence[float], mpp: float) -> None:
    if context_mpp and min(context_mpp) <= mpp:
        raise bad_value(
            f"each context_mpp must be coarser than the patches, so above {mpp:.4g}",
            list(context_mpp),
        )


def check_table(context_mpp: Sequence[float], slides: list[Slide], table: PatchTable) -> None:
    if not context_mpp:
        return
    if table.mpp is not None:
        check_coarser(context_mpp, table.mpp.values.max())
    else:
        numbers, levels = (it.values.tolist() for it in common_runs(table.slide, table.level))
        for number, level in set(zip(numbers, levels, strict=True)):
            slide = slides[number]
            check_coarser(context_mpp, require_mpp(slide) * slide.level_downsamples[level])


def check_transform(
    context_mpp: Sequence[float], transform: Transform | PerPatchTransforms | None
) -> None:
    if context_mpp and callable(transform) and split(transform).has_views:
        raise InvalidArgumentError("Views and context_mpp both make the patch a list: pass one")


def warn_of_python_crops(context_mpp: Sequence[float], stages: Stages) -> None:
    names = [type(step).__name__ for step in all_steps(stages.python[0])] if context_mpp else []
    for name in [name for name in names if "Random" in name and "Crop" in name][:1]:
        warn(
            f"{name} runs in Python, so it moves the centres of context patches apart: start the "
            "transform with a crop from tilecache.transforms"
        )


def _rewinder(transform: Any) -> Callable[[], None]:
    """A function that makes the transform's next call draw what it would draw now."""
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()
    seed = None
    if transforms.is_albumentations(transform):
        transforms.reseed_in_worker(transform)
        seed = getattr(transform, "py_random", random).getrandbits(64)

    def rewind() -> None:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])
        if seed is not None:
            transforms.seed_albumentations(transform, seed)

    return rewind


def apply_alike(
    apply: Callable[[Any, Sequence[torch.Tensor]], Sequence[Any]],
    transform: Any,
    patches: Sequence[torch.Tensor],
    masks: Sequence[torch.Tensor],
) -> Sequence[Any]:
    """Transform each of a sample's patches with the same random draws. Returns (patches, mask).

    A transform that takes a mask gets a copy with every patch, and the first result is kept.
    """
    rewind, results = _rewinder(transform), []
    for patch in patches:
        rewind()
        results.append(apply(transform, [patch, *map(torch.clone, masks)]))
    return [[result[0] for result in results], *results[0][1:]]
