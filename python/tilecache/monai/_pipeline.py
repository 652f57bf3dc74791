"""Splits a Compose into the fixed steps that run once, the crop, and the steps after it."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from monai.data.meta_obj import get_track_meta
from monai.transforms.compose import Compose
from monai.transforms.croppad.dictionary import (
    RandCropByLabelClassesd,
    RandCropByPosNegLabeld,
    RandSpatialCropd,
    RandSpatialCropSamplesd,
)
from monai.transforms.traits import RandomizableTrait
from monai.transforms.transform import Transform
from monai.transforms.utility.array import CuCIM, Lambda, TorchIO, TorchVision
from monai.transforms.utility.dictionary import CuCIMd, Lambdad, TorchIOd, TorchVisiond

from .._prepared import has_known_inputs, module_of

_CROPS = RandCropByPosNegLabeld, RandCropByLabelClassesd, RandSpatialCropd, RandSpatialCropSamplesd
# Transforms that wrap arbitrary code.
_WRAPPERS = Lambda, Lambdad, TorchVision, TorchVisiond, TorchIO, TorchIOd, CuCIM, CuCIMd
_TRUSTED_MODULES = (
    *("monai.transforms.", "monai.networks.layers.", "monai.utils."),
    *("monai.data.image_reader.", "monai.data.meta_tensor."),
)


def _options(compose: Compose) -> tuple[object, ...]:
    return compose.map_items, compose.unpack_items, compose.lazy, compose.overrides


def _flatten(compose: Compose) -> Iterator[object]:
    """Inline nested Composes where that changes nothing. MONAI's `flatten` would reseed them."""
    for step in compose.transforms:
        if type(step) is Compose and _options(step) == _options(compose) and step.lazy is False:
            yield from _flatten(step)
        else:
            yield step


def _may_be_random(step: object) -> bool:
    """The rule by which MONAI's CacheDataset finds the first step that it cannot cache."""
    return isinstance(step, RandomizableTrait) or not isinstance(step, Transform)


def _is_deterministic(step: object) -> bool:
    is_monai = type(step).__module__.startswith("monai.")
    return is_monai and not isinstance(step, _WRAPPERS) and not _may_be_random(step)


def is_trusted(value: object) -> bool:
    """Whether `value` is MONAI's own, is not random, and reads only the files that it is given."""
    is_own = f"{module_of(value)}.".startswith(_TRUSTED_MODULES)
    return is_own and not isinstance(value, (RandomizableTrait, *_WRAPPERS))


def _count_fixed(given: Sequence[object], flat: Sequence[object]) -> int:
    """Count the leading steps of `flat` whose result can be stored.

    MONAI never caches a nested Compose, so users may rely on its steps running for each sample.
    From the first nested Compose on, only steps that are certainly deterministic count.
    """
    count = len(list(itertools.takewhile(lambda step: not _may_be_random(step), given)))
    return count + len(list(itertools.takewhile(_is_deterministic, flat[count:])))


class Pipeline:
    # MONAI's DataLoader seeds every transform that it finds in a `__dict__`. With slots, it does
    # not find the steps here and seed them a second time.
    __slots__ = ("_flat", "_fixed", "_given", "_steps", "crop", "why_whole")

    def __init__(self, given: Compose) -> None:
        self._given = given
        self._steps = tuple(given.transforms)
        if type(given).__call__ is Compose.__call__:
            self._flat = copy.copy(given)
            self._flat.transforms = tuple(_flatten(given))
            self._fixed = _count_fixed(given.transforms, self._flat.transforms)
        else:
            # A subclass with its own `__call__`, such as OneOf, counts as one random step.
            self._flat = Compose(map_items=given.map_items, lazy=given.lazy)
            self._flat.transforms = (given,)
            self._fixed = 0
        #: Why whole items are read, or None if only patches are.
        self.why_whole = self._find_why_whole()
        self.crop: Any = None if self.why_whole else self._flat.transforms[self._fixed]

    def is_built_from(self, transform: Any) -> bool:
        """False if the dataset's transform has been replaced, or its steps have changed."""
        return transform is self._given and tuple(transform.transforms) == self._steps

    def _find_why_whole(self) -> str | None:
        if not self.rest:
            return "it has no random crop, as is usual for validation"
        step = self.rest[0]
        name = getattr(step, "__name__", type(step).__name__)
        if not isinstance(step, Transform | RandomizableTrait):
            return f"{name} is no MONAI transform, so it may be random. If it is not, use Lambdad"
        if not _may_be_random(step):
            return f"{name} is in or after an inner Compose, so it may be random. Use one Compose"
        if type(step) not in _CROPS:
            crops = ", ".join(crop.__name__ for crop in _CROPS)
            return f"its first random transform is {name}, and not one of {crops}"
        if self._flat.lazy or (self._flat.lazy is None and getattr(step, "lazy", False)):
            return f"{name} is lazy, so later transforms may look beyond the patch"
        return None

    @property
    def rest(self) -> Sequence[object]:
        """The steps that run for each sample."""
        return self._flat.transforms[self._fixed :]

    @property
    def has_fixed_part(self) -> bool:
        return self._fixed > 0

    @property
    def settings(self) -> tuple[object, ...]:
        """Everything, other than the item, that determines the result of `run_fixed`."""
        return self._flat.transforms[: self._fixed], _options(self._flat), get_track_meta(), Compose

    @property
    def runs_only_monai(self) -> bool:
        """Whether `run_fixed` runs only MONAI's own code."""
        return has_known_inputs(self.settings, is_trusted)

    def run_fixed(self, item: Any) -> Any:
        return self._flat(item, end=self._fixed, threading=True)

    def run_rest(self, item: Any) -> Any:
        return self._flat(item, start=self._fixed)

    def run_after_crop(self, patches: Any) -> Any:
        return self._flat(patches, start=self._fixed + 1)
