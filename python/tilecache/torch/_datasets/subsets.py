"""Subsets, splits and concatenations of datasets."""

import copy
import os
from collections.abc import Callable, Hashable, Sized
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from ..._cohort.markers import panel_of
from ..._common.arguments import Array, bad_value, int_array
from ..._common.paths import is_url
from ..._errors import InvalidArgumentError
from ..._reading.request import ImageTable
from ..._reading.slide import Slide
from ..._sampling.columns import Column
from .checks import warn_if_markers_differ
from .dataset_base import DatasetBase
from .transforms import PerPatchTransforms, Transform

T = TypeVar("T", bound=DatasetBase)
Item = TypeVar("Item", bound=Hashable)

# Attributes of `PatchDataset` itself, which are never mistaken for a subclass's per-patch data.
_BUILT_IN = {"slides", "size", "classes", "skipped", "transform", "_table"}
_BUILT_IN |= {"_options", "_fill", "_images", "_outlines", "_output", "_without_mpp"}
_BUILT_IN |= {"_context_mpp", "_empty"}


def deduplicate(columns: list[list[Item]]) -> tuple[Array, list[list[Item]]]:
    """Remove repeated rows from a column of slides and an optional column of their masks.

    Returns the new number of each original row, and the shortened columns.
    """
    rows: dict[tuple[Item, ...], int] = {}
    numbers = [rows.setdefault(row, len(rows)) for row in zip(*columns, strict=True)]
    return np.array(numbers, np.int32), [[row[at] for row in rows] for at in range(len(columns))]


def parse_indexes(dataset: DatasetBase, indexes: ArrayLike | slice) -> Array:
    count = len(dataset._table)
    if isinstance(indexes, slice):
        return np.arange(*indexes.indices(count))
    given = np.asarray(indexes)
    if given.dtype == bool and given.shape == (count,):
        return np.flatnonzero(given)
    if given.dtype == bool or given.ndim != 1:
        raise bad_value(
            f"give a list of indexes, or a bool for each of the {count} patches", indexes
        )
    numbers = int_array(given, "indexes")
    for bad in numbers[(numbers < -count) | (numbers >= count)][:1]:
        raise InvalidArgumentError(f"there is no patch {bad}: the dataset has {count}")
    return numbers


def _check_can_renumber(dataset: DatasetBase, count: int) -> None:
    """Refuse a subclass with its own indexing, or its own list of `count` patches or slides."""
    for name, value in vars(dataset).items():
        is_list = isinstance(value, Sized) and not isinstance(value, str)
        is_column = is_list and getattr(value, "ndim", 1) != 0 and len(value) == count
        if dataset._has_own_indexes or (is_column and name not in _BUILT_IN):
            raise InvalidArgumentError(
                f"{type(dataset).__name__} has its own indexing, or its own data for each patch "
                "or slide: pass the patches' indexes to a loader as its sampler"
            )


def subset(dataset: T, indexes: Array) -> T:
    _check_can_renumber(dataset, len(dataset._table))
    part = copy.copy(dataset)
    part._table = dataset._table.subset(indexes)
    return part


def subset_by_slides(dataset: T, numbers: Array) -> T:
    """The patches of the slides with these sorted `numbers`. The slides are renumbered from 0."""
    _check_can_renumber(dataset, len(dataset.slides))
    _check_can_renumber(dataset, len(dataset._table))
    part = copy.copy(dataset)
    table = dataset._table.select(dataset._table.rows_of(numbers))
    renumbered = np.searchsorted(numbers, np.arange(len(dataset.slides))).astype(np.int32)
    part._table = table.replace(slide=table.slide.lookup(renumbered))
    part.slides = [dataset.slides[at] for at in numbers]
    part._images = [ImageTable([own.images[at] for at in numbers]) for own in dataset._images]
    return part


def _file_identity(slide: Slide) -> Hashable:
    return slide.path if is_url(slide.path) else os.path.realpath(slide.path)


def split(
    dataset: DatasetBase, share: float, seed: int, by: Callable[[Slide], Hashable] | None
) -> tuple[Array, Array]:
    """Return two arrays of slide numbers: the remainder, and the chosen fraction `share`."""
    if not (isinstance(share, float | np.floating) and 0 < share < 1):
        raise bad_value("the share must lie between 0 and 1, as 0.2 does", share)
    table = dataset._table
    numbers, first_runs = np.unique(table.slide.values, return_index=True)
    names: dict[Hashable, int] = {}
    keys = [(by or _file_identity)(dataset.slides[number]) for number in numbers]
    groups = np.array([names.setdefault(key, len(names)) for key in keys], np.int64)
    if len(names) < 2:
        raise InvalidArgumentError(
            f"a split by slide needs two or more slides or groups, not {len(names)}: "
            "use subset(indexes) to split the patches of one slide"
        )
    # Stratify: sort the shuffled groups by label, and pick at even intervals.
    random = np.random.default_rng(int(seed) % 2**64)
    order = np.argsort(random.random(len(names)))
    if table.labels is not None and table.labels.values.ndim == 1:
        runs = first_runs[np.unique(groups, return_index=True)[1]]
        labels = table.labels.take(table.slide.starts[runs])
        order = order[np.argsort(labels[order], kind="stable")]
    count = min(max(round(share * len(names)), 1), len(names) - 1)
    picks = (np.arange(count) * len(names) + int(random.random() * len(names))) // count
    is_chosen = np.isin(groups, order[picks])
    return numbers[~is_chosen], numbers[is_chosen]


def _item_format(dataset: DatasetBase) -> dict[str, object]:
    """The properties in which two datasets must agree to be concatenated."""
    firsts = [image for each in dataset._images for image in each.images[:1]]
    labels = dataset._table.labels
    label_shape = None if labels is None else labels.values.shape[1:]
    return {
        "size": dataset.size,
        "choice of level or mpp": "level" if dataset._table.mpp is None else "mpp",
        "context_mpp": dataset._context_mpp,
        "plane": dataset._plane,
        "having masks": len(dataset._images) > 1,
        "channels and type": [(one.channels, one.dtype.name) for one in firsts],
        "shape of a label": label_shape,
        "having classes": dataset.classes is not None,
        "classes of a row of labels": dataset.classes if label_shape else None,
        "channels_first": dataset.channels_first,
        "output": dataset._output,
        "with_locations": dataset._with_locations,
        "fill": np.asarray(dataset._fill).tolist(),
        **dataset._options,
    }


def check_same_markers(first: DatasetBase, second: DatasetBase) -> None:
    """Refuse to join datasets whose patches would fit one batch, but hold other markers."""
    own, theirs = (next(filter(panel_of, dataset.slides), None) for dataset in (first, second))
    if not own or not theirs or own.channels != theirs.channels:
        return
    panels = list(panel_of(own)), list(panel_of(theirs))
    # Different markers that the user has chosen for both may be meant to correspond.
    is_chosen = own._has_selected_channels and theirs._has_selected_channels
    if is_chosen and sorted(panels[0]) != sorted(panels[1]):
        warn_if_markers_differ([own, theirs])
    elif panels[0] != panels[1]:
        raise InvalidArgumentError(
            f"{own.path!r} has the channels {panels[0]}, and {theirs.path!r} has {panels[1]}: "
            "give both datasets the same names as channels="
        )


def first_difference(first: DatasetBase, second: DatasetBase) -> str | None:
    """Describe a difference that prevents concatenating two datasets, or return None."""
    theirs = _item_format(second)
    for name, own in _item_format(first).items():
        if own != theirs[name]:
            return f"{name} ({own!r} and {theirs[name]!r})"
    return None


def _transforms(dataset: DatasetBase) -> tuple[list[Transform | None], Column]:
    """A dataset's transforms, and the column of each patch's index into them."""
    if isinstance(dataset.transform, PerPatchTransforms) and dataset._table.transform is not None:
        return dataset.transform.transforms, dataset._table.transform
    transform = cast(Transform | None, dataset.transform)
    return [transform], Column.repeat([0], [len(dataset)])


def concatenate(first: DatasetBase, second: DatasetBase) -> DatasetBase:
    whole = copy.copy(first)
    whole.skipped = first.skipped | second.skipped
    whole._empty = first._empty + second._empty
    whole._label_count = max(first._label_count, second._label_count)
    whole._outlines = first._outlines | second._outlines
    whole._without_mpp = first._without_mpp | second._without_mpp

    # Renumber the second dataset's slides, classes and transforms as in the concatenation.
    head, tail = first._table, second._table
    both = zip(first._images, second._images, strict=True)
    columns: list[list[Any]] = [own.images + theirs.images for own, theirs in both]
    numbers, distinct = deduplicate(columns)
    tail = tail.replace(slide=tail.slide.lookup(numbers[len(first.slides) :]))
    whole.slides = distinct[0]
    whole._images = [ImageTable(column) for column in distinct]
    if first.classes is not None and second.classes is not None:
        whole.classes = list(dict.fromkeys(first.classes + second.classes))
        if tail.labels is not None and tail.labels.values.ndim == 1:
            classes = np.array(list(map(whole.classes.index, second.classes)))
            tail = tail.replace(labels=tail.labels.lookup(classes))
    if first.transform is not second.transform or isinstance(first.transform, PerPatchTransforms):
        (own, own_numbers), (theirs, their_numbers) = _transforms(first), _transforms(second)
        whole.transform = PerPatchTransforms(own + theirs)
        head = head.replace(transform=own_numbers)
        tail = tail.replace(transform=their_numbers.lookup(len(own) + np.arange(len(theirs))))
    whole._table = head.concatenate(tail)
    return whole
