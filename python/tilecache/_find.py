"""Paths and URLs, and the slides in folders and globs."""

import ctypes
import io
import os
from collections.abc import Callable, Iterable
from typing import BinaryIO, TypeGuard, TypeVar

from . import _interrupt
from ._errors import InvalidArgumentError, NotFoundError
from ._image import PathLike
from ._native import Bytes, get, lib
from ._pool import thread_pool
from ._url import Url, spelled

T = TypeVar("T")

# URLs that a server is asked about at once.
_ASKED_TOGETHER = 32


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | bytes | os.PathLike)


def name_of(path: PathLike) -> str:
    return spelled(os.fsdecode(path))


def is_url(source: object) -> bool:
    return is_path(source) and isinstance(name_of(source), Url)


def absolute(path: PathLike) -> str:
    name = name_of(path)
    if isinstance(name, Url):
        return name
    parts = name.split(os.sep)
    if os.pardir in parts:
        # After a symbolic link, ".." is the parent of the link's target.
        end = len(parts) - parts[::-1].index(os.pardir)
        name = os.sep.join([os.path.realpath(os.sep.join(parts[:end])), *parts[end:]])
    return os.path.abspath(name)


def in_home(place: PathLike) -> str:
    return spelled(os.path.expanduser(os.fsdecode(place)))


def encode_path(path: PathLike) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"the path {name_of(path)!r} holds a zero byte")
    return encoded


def open_file(path: PathLike) -> BinaryIO:
    """A small file that is no image, such as one of annotations."""
    if not is_url(path):
        return open(name_of(path), "rb")
    _interrupt.claim()
    return io.BytesIO(get(Bytes, lib.tilecache_file_read, encode_path(path)).take())


def _listed(find: Callable[..., int], place: PathLike) -> list[str]:
    _interrupt.claim()
    names = get(Bytes, find, encode_path(in_home(place))).take()
    return [name_of(name) for name in names.split(b"\0")[:-1]]


def find_files(place: PathLike) -> list[str]:
    return _listed(lib.tilecache_files_find, place)


def find_slides(place: PathLike) -> list[str]:
    """The sorted paths of the slides in a folder and below it, or of those that match a glob.

    Files count by their extension, and so do unfinished downloads, which fail to open. A DICOM
    series or an MRXS counts once, and another slide's mask not at all. A bucket's prefix, as in
    `s3://bucket/slides`, is a folder.
    """
    if not is_path(place):
        raise InvalidArgumentError(f"give one folder or glob, not a {type(place).__name__}")
    return _listed(lib.tilecache_slides_find, place)


def is_listing(place: PathLike) -> bool:
    """Whether it is a folder or a glob, and not the name of one file."""
    name = in_home(place)
    if isinstance(name, Url):
        _interrupt.claim()
        return get(ctypes.c_bool, lib.tilecache_is_listing, encode_path(name)).value
    is_pattern = any(mark in name for mark in "*?[")
    return os.path.isdir(name) or (is_pattern and not os.path.exists(name))


def _found(place: PathLike) -> list[str]:
    """Empty for the name of one file."""
    if not is_listing(place):
        return []
    if found := find_slides(place):
        return found
    raise NotFoundError(
        f"there is no slide in {name_of(place)!r}: pass a folder that has files such as .svs, "
        ".ndpi, .tif or .dcm, or a glob that ends in another extension, or a list of files"
    )


def expand(sources: Iterable[T]) -> list[T | str]:
    """Puts the slides of each folder and glob in its place."""
    sources = list(sources)
    paths = list(dict.fromkeys(source for source in sources if is_path(source)))
    if sum(map(is_url, paths)) > 1:
        with thread_pool(_ASKED_TOGETHER, "tilecache-find") as pool:
            known = dict(zip(paths, pool.map(_found, paths), strict=True))
    else:
        known = {path: _found(path) for path in paths}
    expanded: list[T | str] = []
    for source in sources:
        expanded += (known[source] if is_path(source) else None) or [source]
    return expanded
