"""Converts labels to numbers, and names their classes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._common.arguments import Array, is_missing
from ..._common.urls import safe_repr
from ..._errors import InvalidArgumentError

# An empty cell, and a NaN that NumPy has converted in a list of strings.
_MISSING_STRINGS = ("", "nan")


def _refuse_missing(values: Array, missing: Array, owner: str) -> None:
    if missing.any():
        at = tuple(np.argwhere(missing)[0])
        raise InvalidArgumentError(
            f"the label of {owner} {at[0]} is missing ({values.item(at)!r}): "
            f"give it one, or leave that {owner} out"
        )


def _class_name(value: object) -> str:
    """The name of a label's class. The labels 1, 1.0 and "1" have the same class."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def class_names(classes: Iterable[object] | None) -> list[str] | None:
    if classes is None:
        return None
    if isinstance(classes, str | bytes | set | frozenset | dict):
        raise InvalidArgumentError(
            f"classes must be a list, in the order of their numbers, not a {type(classes).__name__}"
        )
    names = []
    for value in classes:
        if is_missing(value) or _class_name(value) == "nan":
            raise InvalidArgumentError(f"{safe_repr(value)} cannot be a class")
        names.append(_class_name(value.item() if hasattr(value, "item") else value))
    if len(set(names)) != len(names):
        raise InvalidArgumentError(f"a class is named twice in {safe_repr(names)}")
    return names


def _class_numbers(found: list[str], classes: list[str]) -> Array:
    numbers = {name: number for number, name in enumerate(classes)}
    if not any(map(str.isdigit, classes)):
        # A label may already be its class's number.
        numbers |= {str(number): number for number in range(len(classes))}
    if unknown := [name for name in found if name not in numbers]:
        raise InvalidArgumentError(
            f"the label {safe_repr(unknown[0])} is not among the classes {safe_repr(classes)}"
        )
    return np.array([numbers[name] for name in found], np.int64)


def _distinct_strings(labels: Any) -> list[str]:
    """The distinct labels, or [] unless all are Python strings and none is missing."""
    is_column = getattr(labels, "ndim", 0) == 1 and getattr(labels.dtype, "kind", "") == "O"
    if not (is_column or isinstance(labels, list | tuple)):
        return []
    try:
        distinct = list(dict.fromkeys(labels)) if isinstance(next(iter(labels), 0), str) else []
    except TypeError:
        return []
    is_valid = all(type(text) is str and text not in _MISSING_STRINGS for text in distinct)
    return distinct if is_valid else []


def encode(
    labels: ArrayLike, classes: list[str] | None, owner: str
) -> tuple[Array, list[str] | None]:
    """Return the labels as a numeric array, and the names of their classes, if they have any.

    `owner` is "patch" or "slide", for error messages.
    """
    if strings := _distinct_strings(labels):
        # Avoid a NumPy string array: it pads every label to the longest, at 4 bytes a character.
        classes = sorted(strings) if classes is None else classes
        numbers = dict(zip(strings, _class_numbers(strings, classes).tolist(), strict=True))
        return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels)), classes  # type: ignore[arg-type]
    values = np.atleast_1d(np.array(labels))
    if values.dtype == object:
        _refuse_missing(values, np.vectorize(is_missing, [bool])(values), owner)
        values = np.array(values.tolist())
    # NaN is allowed in a row of several targets, where it marks an unknown target.
    if values.dtype.kind == "f" and values.ndim == 1:
        _refuse_missing(values, np.isnan(values), owner)
    # Rows of targets stay as they are: `classes` then names their columns.
    if values.dtype.kind in "biuf" and (classes is None or values.ndim > 1):
        return values, classes
    if values.dtype == bool and not {"False", "True"} & set(classes or []):
        values = values.astype(np.int64)
    if values.dtype.kind not in "biufS":
        values = values.astype(str)
    distinct, codes = np.unique(values, return_inverse=True)
    codes = codes.reshape(values.shape)
    found = [_class_name(value) for value in distinct.tolist()]
    if classes is None:
        _refuse_missing(values, np.isin(found, _MISSING_STRINGS)[codes], owner)
        classes = found
    return _class_numbers(found, classes)[codes], classes
