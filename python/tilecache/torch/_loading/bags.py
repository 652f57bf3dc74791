"""Checks a loader's `bag` argument, and folds its batches of patches into batches of bags."""

from collections.abc import Mapping
from typing import Any

import torch

from ..._common.arguments import bad_value, check_int
from ..._errors import InvalidArgumentError
from ..._sampling.block_order import Shuffle
from ..._sampling.slide_rows import slide_that_varies
from .._datasets.patch_dataset import PatchDataset, has_custom_items


def check(bag: int, dataset: PatchDataset, shuffle: Shuffle, sampler: object) -> int:
    if isinstance(bag, bool) or check_int(bag, "bag") < 1:
        raise bad_value("bag must be the number of patches in a bag, such as 64", bag)
    if shuffle == "blocks" or sampler is not None:
        raise InvalidArgumentError(
            "bag draws its own patches: pass shuffle=True or False, and no sampler"
        )
    if has_custom_items(dataset) or dataset._has_own_indexes:
        raise InvalidArgumentError(
            f"{type(dataset).__name__} makes its own items, so a bag's label is unknown: use a "
            "PatchDataset with a transform"
        )
    labels = dataset._table.labels
    number = None if labels is None else slide_that_varies(dataset._distinct_slide(), labels)
    if number is not None:
        raise InvalidArgumentError(
            f"a bag has one label, and the patches of {dataset.slides[number].path!r} have "
            "several: pass slide_labels in place of labels"
        )
    return int(bag)


def _is_nested(column: Any) -> bool:
    """Whether a list has parts of the items, such as views, and not one PIL image or text each."""
    return isinstance(column[0], torch.Tensor | list | tuple | Mapping)


def _fold(column: Any, size: int) -> Any:
    if torch.is_tensor(column):
        return column.unflatten(0, (-1, size))  # type: ignore[no-untyped-call]
    if isinstance(column, Mapping):
        return {name: _fold(part, size) for name, part in column.items()}
    if _is_nested(column):
        return [_fold(part, size) for part in column]
    return [column[first : first + size] for first in range(0, len(column), size)]


def fold(columns: list[Any], dataset: PatchDataset, size: int) -> list[Any]:
    """Give each column an axis of bags before that of their patches. A bag has one label."""
    folded = [_fold(column, size) for column in columns]
    if dataset._table.labels is not None:
        at = _label_column(columns, dataset)
        folded[at] = folded[at][:, 0].clone()
    return folded


def as_item(columns: list[Any], dataset: PatchDataset) -> tuple[Any, ...]:
    """The parts of one bag, from the columns of its patches."""
    at = None if dataset._table.labels is None else _label_column(columns, dataset)
    return tuple(part[0] if number == at else part for number, part in enumerate(columns))


def _label_column(columns: list[Any], dataset: PatchDataset) -> int:
    """Only the errors and the locations can follow the labels."""
    return len(columns) - 1 - dataset._fills_errors - bool(dataset._with_locations)
