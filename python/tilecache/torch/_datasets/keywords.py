"""A dataset's options, checked before any slow work, and resolved for each slide of a cohort."""

import inspect
from collections.abc import Mapping
from typing import Any

from ..._cohort.annotations import class_table
from ..._cohort.cohort import Cohort, check_exists
from ..._common.urls import safe_repr
from ..._errors import InvalidArgumentError
from ..._reading import scaling
from ..._reading.cache import Cache
from ..._reading.request import check_on_error
from . import label_encoding, transforms


def check_keywords(dataset_type: type, options: Mapping[str, Any]) -> None:
    """Raises the TypeError that making the dataset would."""
    try:
        inspect.signature(dataset_type).bind_partial(None, None, None, **options)
    except TypeError as error:
        raise TypeError(f"{dataset_type.__name__} {error}") from None


def check_values(options: Mapping[str, Any]) -> None:
    """All that can be checked without a slide."""
    given = {name: value for name, value in options.items() if value is not None}
    check_on_error(options.get("on_error", "raise"))
    transforms.check_output(options.get("output", "tensor"), [])
    transforms.check_callable(options.get("transform"))
    scaling.scaling_options(options.get("mpp_tolerance", 0.0), options.get("resample", "bilinear"))
    if not isinstance(options.get("cache"), Cache | None):
        raise InvalidArgumentError(f"cache must be a Cache, not {safe_repr(options['cache'])}")
    if "labels" in given and "slide_labels" in given:
        raise InvalidArgumentError("give labels or slide_labels, not both")
    if "mask_classes" in given:
        if "masks" not in given:
            raise InvalidArgumentError("mask_classes is for the annotations in masks=: pass those")
        class_table(given["mask_classes"])
    check_exists(options.get("masks"))


def checked(dataset_type: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the options of `from_grid` and its like."""
    check_keywords(dataset_type, options)
    check_values(options)
    if "classes" in options:
        # It may be an iterator.
        return {**options, "classes": label_encoding.class_names(options["classes"])}
    return dict(options)


def open_cohort(slides: Any, options: dict[str, Any], skip_bad: bool) -> Cohort:
    """Takes `default_mpp` out of the options."""
    return Cohort(slides, options.get("cache"), options.pop("default_mpp", None), bool(skip_bad))


def take_columns(cohort: Cohort, options: dict[str, Any]) -> dict[str, dict[int, Any]]:
    """Labels and masks by the slides' numbers. The quick checks come first."""
    transforms.check_output(options.get("output", "tensor"), cohort.slides.values())
    for slide in list(cohort.slides.values())[:1] if options.get("fill") is not None else ():
        # A patch outside the slide is only filled.
        slide.read_region((-9, -9), 0, 1, fill=options["fill"])
    columns = {}
    if options.get("slide_labels") is not None:
        labels = columns["slide_labels"] = cohort.labels(options["slide_labels"])
        label_encoding.encode(cohort.select(labels), options.get("classes"), "slide")
    if options.get("masks") is not None:
        columns["masks"] = cohort.masks(options["masks"], options.pop("mask_classes", None))
    return columns
