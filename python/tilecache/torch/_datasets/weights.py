"""Validates the weights of `RandomPatches`, and turns them into probabilities."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..._cohort.cohort import Cohort
from ..._common.arguments import Array, bad_value
from ..._common.urls import safe_repr
from ..._errors import InvalidArgumentError
from . import label_encoding
from .keywords import PerSlide

SlideWeights = Literal["equal", "area"] | ArrayLike | PerSlide
#: The weight of each class, by its label or its name.
ClassWeights = Mapping[Any, float]


def _check_weights(named: Iterable[tuple[str, Any]], argument: str) -> list[float]:
    """`named` has what each weight is of, for errors, and the weight."""
    found = []
    for name, given in named:
        weight = given.item() if getattr(given, "shape", None) in ((), (1,)) else given
        if not (isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf):
            raise bad_value(f"in {argument}, the weight of {name} must be 0 or more", given)
        found.append(float(weight))
    if found and not any(found):
        raise InvalidArgumentError(f"all {argument} are 0: make at least one positive")
    return found


def check_kind(weights: object) -> None:
    is_per_slide = callable(weights) or isinstance(weights, Iterable)
    if not (weights in ("equal", "area") if isinstance(weights, str) else is_per_slide):
        raise bad_value("weights must be 'equal' or 'area', or one number for each slide", weights)


def of_slides(cohort: Cohort, weights: SlideWeights) -> dict[int, float]:
    """Each slide's weight, by its number. A weight by area is applied to this later."""
    if isinstance(weights, str):
        return dict.fromkeys(cohort.slides, 1.0)
    given = cohort.per_slide(weights, "weight")
    named = [(repr(slide.path), given[at]) for at, slide in cohort.slides.items()]
    return dict(zip(cohort.slides, _check_weights(named, "weights"), strict=True))


def _check_class_weights(given: object, options: Mapping[str, Any]) -> None:
    if not isinstance(given, Mapping) or not given:
        raise bad_value("class_weights must map labels or names to weights, as {0: 1, 1: 1}", given)
    _check_weights([(safe_repr(key), weight) for key, weight in given.items()], "class_weights")
    if options.get("masks") is None and options.get("slide_labels") is None:
        raise InvalidArgumentError("class_weights needs classes: pass masks= or slide_labels=")


def _by_label(given: ClassWeights, labels: list[int]) -> dict[int, float]:
    if len(set(labels)) < len(labels):
        raise bad_value("class_weights must name each label once", given)
    pairs = zip(labels, map(float, given.values()), strict=True)
    return {label: weight for label, weight in sorted(pairs) if weight > 0}


def by_mask_label(given: ClassWeights | None, options: Mapping[str, Any]) -> dict[int, float]:
    """Check `class_weights`. If `options` has masks, return the positive weights by label."""
    if given is not None:
        _check_class_weights(given, options)
    if given is None or options.get("masks") is None:
        return {}
    classes = options.get("mask_classes") or {}
    names = {name: label for name, label in classes.items() if label is not None}
    labels = [key if isinstance(key, numbers.Integral) else names.get(key) for key in given]
    for key, label in zip(given, labels, strict=True):
        if label is None:
            rule = f"a key of class_weights must be a label, or a name in mask_classes ({[*names]})"
            raise bad_value(rule, key)
    return _by_label(given, [int(label or 0) for label in labels])


def by_slide_label(
    given: ClassWeights, labels: Array, classes: list[str] | None
) -> dict[int, float]:
    """The positive weights, by the slides' encoded `labels`."""
    keys, found = label_encoding.encode(np.array([*given], object), classes, "class")
    if labels.ndim != 1 or found != classes or (keys != np.rint(keys)).any():
        raise bad_value("the keys of class_weights must be the slides' labels", given)
    return _by_label(given, keys.astype(int).tolist())


def probabilities(
    weights: Array, placing_of: Array, label_of: Array, class_weights: Mapping[int, float]
) -> Array:
    """The probability of each source, from its slide's weight, its placing and its label.

    Each placing has the same total. Within it, each class that occurs has its own weight.
    """

    def normalised(values: Array, groups: Array) -> Array:
        totals = np.bincount(groups, values)[groups]
        return np.asarray(values / np.where(totals > 0, totals, 1))

    labels, codes = np.unique(label_of, return_inverse=True)
    of_class = np.array([class_weights.get(label, 0) for label in labels.tolist()])[codes]
    within_class = normalised(weights, placing_of * len(labels) + codes)
    shares = (
        normalised(of_class * within_class, placing_of)
        if len(labels) > 1
        else within_class * (of_class > 0)
    )
    return np.asarray(shares / (shares.sum() or 1))
