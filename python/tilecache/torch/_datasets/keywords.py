"""A dataset's keywords: their types, their validation before slow work, and per-slide values."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from ..._cohort.annotations import Classes, class_table
from ..._cohort.cohort import Cohort, Source, Sources, check_exists
from ..._cohort.placement import is_otsu, require_mpp
from ..._common.arguments import bad_value, check_int, check_keywords
from ..._errors import OUTAGES, InvalidArgumentError
from ..._reading import scaling
from ..._reading.cache import Cache
from ..._reading.channels import Channels
from ..._reading.channels import parse as parse_channels
from ..._reading.request import OnError, check_on_error
from ..._reading.slide import Slide
from . import checks, context, label_encoding, transforms

#: A value for each slide: a table by the slides' names, or a function of the slide.
PerSlide = Mapping[Any, object] | Callable[[Slide], object]
#: A value of `masks=` or `tissue=`: one mask, a folder or glob of them, or one for each slide.
Masks = Source | ArrayLike | Iterable[object] | PerSlide


class CommonOptions(TypedDict, total=False):
    """The keywords of `PatchDataset` that `RandomPatches` takes too."""

    mpp_tolerance: float
    resample: scaling.Resample
    slide_labels: ArrayLike | PerSlide | None
    classes: Iterable[object] | None
    masks: Masks | None
    mask_classes: Classes | None
    channels: Channels | None
    plane: int | None
    default_mpp: float | None
    context_mpp: ArrayLike | None
    transform: transforms.Transform | None
    output: transforms.Output
    with_locations: bool
    channels_first: bool
    fill: ArrayLike | None
    on_error: OnError
    cache: Cache | None


class DatasetOptions(CommonOptions, total=False):
    """The keywords that `from_grid` and `from_h5` pass on to `PatchDataset`."""

    labels: ArrayLike | None


class CsvOptions(DatasetOptions, total=False):
    """The keywords that `from_csv` passes on to `PatchDataset`."""

    mpp: ArrayLike | None


def check_values(options: Mapping[str, Any], has_tissue_files: bool = False) -> None:
    """Make every check of the keywords' values that needs no open slide."""
    given = {name: value for name, value in options.items() if value is not None}
    check_on_error(options.get("on_error", "raise"))
    transforms.check_output(options.get("output", "tensor"), [])
    transforms.check_callable(options.get("transform"))
    context.check_transform(context.parse(options.get("context_mpp")), options.get("transform"))
    scaling.scaling_options(options.get("mpp_tolerance", 0.0), options.get("resample", "bilinear"))
    if not isinstance(options.get("cache"), Cache | None):
        raise bad_value("cache must be a Cache", options["cache"])
    if "plane" in given and check_int(given["plane"], "plane") < 0:
        raise bad_value("plane must be a number from 0", given["plane"])
    if "labels" in given and "slide_labels" in given:
        raise InvalidArgumentError("give labels or slide_labels, not both")
    if "mask_classes" in given:
        if "masks" not in given and not has_tissue_files:
            raise InvalidArgumentError(
                "mask_classes is for the annotations in masks= or tissue=: pass those. A tissue "
                "function can call open_annotations(path, slide, classes)"
            )
        class_table(given["mask_classes"])
    check_exists(options.get("masks"))


def validate(
    options: Mapping[str, Any], allowed: type, subclass: type | None = None, tissue: object = None
) -> dict[str, Any]:
    """Check the names and values of keywords that are passed on to a dataset, and copy them.

    `allowed` is their TypedDict. A `subclass` with its own constructor decides on the names itself.
    """
    if subclass is None:
        check_keywords(options, allowed)
    else:
        try:
            inspect.signature(subclass).bind_partial(None, None, None, **options)
        except TypeError as error:
            raise TypeError(f"{subclass.__name__} {error}") from None
    check_values(options, not (tissue is None or is_otsu(tissue) or callable(tissue)))
    # These may be iterators, which can be read only once.
    readers: dict[str, Callable[[Any], Any]] = {
        "classes": label_encoding.class_names,
        "channels": parse_channels,
    }
    return {name: readers.get(name, lambda it: it)(value) for name, value in options.items()}


def open_cohort(slides: Sources, options: dict[str, Any], skip_bad: bool) -> Cohort:
    """Open the slides. `default_mpp` and `channels` are applied, and so removed from `options`."""
    cohort = Cohort(slides, options.get("cache"), options.pop("default_mpp", None), bool(skip_bad))
    cohort.choose_channels(options.pop("channels", None))
    if options.get("plane"):
        cohort.map(lambda at: checks.check_plane(cohort.slides[at], options["plane"]), OUTAGES)
    return cohort


def resolve_per_slide(cohort: Cohort, options: dict[str, Any]) -> dict[str, dict[int, Any]]:
    """Return `slide_labels` and `masks`, if given, each as a dict by slide number.

    Opening masks is slow, so the checks of `output`, `fill` and the labels come first.
    """
    transforms.check_output(options.get("output", "tensor"), cohort.slides.values())
    for slide in list(cohort.slides.values())[:1] if options.get("fill") is not None else ():
        # Reading outside the slide validates `fill` without decoding anything.
        slide.read_region((-9, -9), 0, 1, fill=options["fill"])
    if options.get("context_mpp") is not None:
        cohort.map(lambda at: require_mpp(cohort.slides[at]), OUTAGES)
    columns = {}
    if options.get("slide_labels") is not None:
        labels = columns["slide_labels"] = cohort.labels(options["slide_labels"])
        label_encoding.encode(cohort.select(labels), options.get("classes"), "slide")
    if options.get("masks") is not None:
        columns["masks"] = cohort.masks(options["masks"], options.get("mask_classes"))
    else:
        options.pop("mask_classes", None)
    return columns
