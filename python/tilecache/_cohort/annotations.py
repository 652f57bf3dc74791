"""Opens annotation files as label masks. The parsers are in the library."""

import ctypes
import operator
from collections.abc import Mapping
from typing import Any

from .. import _native
from .._common.arguments import bad_value, int_vector
from .._common.paths import PathLike, absolute, encode_path
from .._common.urls import safe_repr
from .._common.warn import warn
from .._errors import InvalidArgumentError
from .._native import ImageHandle, call, interrupt, lib
from .._reading.slide import Slide

# A key is a class's name or None. `Mapping[str | None, ...]` would not accept a `dict[str, int]`.
Classes = Mapping[Any, int | None]


def class_table(classes: Classes) -> "ctypes.Array[_native.AnnotationClass]":
    """Validate a mapping from class names to labels, and convert it for the C ABI."""
    example = "as in {'Tumor': 1, 'Stroma': 2}"
    if not isinstance(classes, Mapping):
        raise InvalidArgumentError(
            f"the classes must map names to labels, {example}, not be a {type(classes).__name__}"
        )
    rows = []
    for name, label in classes.items():
        is_whole = hasattr(label, "__index__") and -(2**31) <= operator.index(label) < 2**31  # type: ignore[arg-type]
        if label is not None and not is_whole:
            raise InvalidArgumentError(
                f"the label of {safe_repr(name)} is {safe_repr(label)}: it must be a whole number, "
                f"{example}"
            )
        text = None if name is None else str(name).encode(errors="replace")
        rows.append(_native.AnnotationClass(text, label or 0, label is None))
    return (_native.AnnotationClass * len(rows))(*rows)


def open_annotations(
    path: PathLike,
    mask_of: Slide,
    classes: Classes | None = None,
    *,
    offset: tuple[int, int] | None = None,
) -> Slide:
    """Open QuPath, HistomicsTK, ASAP, Aperio, HALO or Hamamatsu annotations as a label mask.

    `classes` maps each class name to its label, or to None to ignore the class. The key None
    matches shapes that have no class, and "*" all other classes. Without `classes`, every shape has
    label 1. Smaller shapes are drawn over larger ones. `offset` is added to all coordinates; for
    QuPath files, it defaults to the corner of the slide's scanned area.
    """
    if not isinstance(mask_of, Slide):
        raise bad_value("mask_of must be a slide from tilecache.open", mask_of)
    name = absolute(encode_path(path))
    table = None if classes is None else class_table(classes)
    shift = None if offset is None else (ctypes.c_double * 2)(*int_vector(offset, 2, "offset"))
    interrupt.enable()
    arguments = *mask_of._handles, encode_path(name), table, len(table or ()), shift
    handle = call(ImageHandle, lib.tilecache_mask_from_annotations, *arguments)
    mask = Slide(mask_of._connection, handle, name)
    for warning in mask._warnings():
        warn(warning)
    return mask
