"""Annotations as label masks. The library reads the files."""

import ctypes
import operator
from collections.abc import Mapping

from . import _interrupt, _native
from ._arguments import vector
from ._errors import InvalidArgumentError
from ._find import absolute, encode_path
from ._image import PathLike
from ._native import ImageHandle, get, lib
from ._slide import Slide
from ._url import shown
from ._warn import warn

Classes = Mapping[str | None, int | None]


def class_table(classes: Classes) -> "ctypes.Array[_native.Class]":
    """Checks a mapping of classes to labels, and gives it as the library takes it."""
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
                f"the label of {shown(name)} is {shown(label)}: it must be a whole number, "
                f"{example}"
            )
        text = None if name is None else str(name).encode(errors="replace")
        rows.append(_native.Class(text, label or 0, label is None))
    return (_native.Class * len(rows))(*rows)


def open_annotations(
    path: PathLike,
    mask_of: Slide,
    classes: Classes | None = None,
    *,
    offset: tuple[int, int] | None = None,
) -> Slide:
    """Open annotations of QuPath, HistomicsTK, ASAP, Aperio, HALO or Hamamatsu as a label mask.

    `classes` maps each class to its label, or to None to leave it out; the key None stands for the
    shapes with no class. Without it, every shape is 1. Smaller shapes cover larger ones.
    `offset` is added to the coordinates: by default, for QuPath, the corner of the scanned area.
    """
    if not isinstance(mask_of, Slide):
        raise InvalidArgumentError(
            f"mask_of must be a slide from tilecache.open, not {shown(mask_of)}"
        )
    name = absolute(encode_path(path))
    table = None if classes is None else class_table(classes)
    shift = None if offset is None else (ctypes.c_double * 2)(*vector(offset, 2, "offset"))
    _interrupt.claim()
    where = mask_of.cache._handle, mask_of._handle, encode_path(name)
    handle = get(
        ImageHandle, lib.tilecache_mask_from_annotations, *where, table, len(table or ()), shift
    )
    mask = Slide(mask_of.cache, handle, name)
    for warning in mask._warnings():
        warn(warning)
    return mask
