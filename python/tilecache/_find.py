"""Paths, and the slides in folders and globs."""

import os
from collections.abc import Iterable
from typing import TypeGuard, TypeVar

from ._errors import InvalidArgumentError, NotFoundError
from ._image import PathLike
from ._native import Bytes, get, lib

T = TypeVar("T")


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | bytes | os.PathLike)


def absolute(path: PathLike) -> str:
    return os.path.abspath(os.fsdecode(path))


def encode_path(path: PathLike) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"the path {path!r} holds a zero byte")
    return encoded


def find_slides(place: PathLike) -> list[str]:
    """The sorted paths of the slides in a folder and below it, or of those that match a glob.

    Files count by their extension. A DICOM series or an MRXS counts once.
    """
    if not is_path(place):
        raise InvalidArgumentError(f"give one folder or glob, not a {type(place).__name__}")
    names = get(Bytes, lib.tilecache_slides_find, encode_path(os.path.expanduser(place))).take()
    return [os.fsdecode(name) for name in names.split(b"\0")[:-1]]


def is_listing(place: PathLike) -> bool:
    """Whether it is a folder or a glob, and not the name of one file."""
    name = os.path.expanduser(os.fsdecode(place))
    is_pattern = any(mark in name for mark in "*?[")
    return os.path.isdir(name) or (is_pattern and not os.path.exists(name))


def _found(place: PathLike) -> list[str]:
    if found := find_slides(place):
        return found
    raise NotFoundError(
        f"there is no slide in {os.fsdecode(place)!r}: pass a folder that has files such as .svs, "
        ".ndpi, .tif or .dcm, or a glob that ends in another extension, or a list of files"
    )


def expand(sources: Iterable[T]) -> list[T | str]:
    """Puts the slides of each folder and glob in its place."""
    known: dict[PathLike, list[str]] = {}
    expanded: list[T | str] = []
    for source in sources:
        found = None
        if is_path(source):
            if source not in known:
                known[source] = _found(source) if is_listing(source) else []
            found = known[source]
        expanded += found or [source]
    return expanded
