"""Paths and URLs, and finding the slides in folders and globs."""

import ctypes
import errno
import io
import os
import re
from collections.abc import Callable, Iterable
from typing import BinaryIO, TypeGuard, TypeVar

from .._errors import (
    DamagedFileError,
    InvalidArgumentError,
    NotFoundError,
    TileCacheError,
    UnavailableError,
)
from .._native import Bytes, call, interrupt, lib
from .._native.threads import thread_pool
from .urls import Url, normalise, redact

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]
T = TypeVar("T")

# The number of URLs that are checked or listed concurrently.
_LISTING_THREADS = 32


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | bytes | os.PathLike)


def decode_path(path: PathLike) -> str:
    return normalise(os.fsdecode(path))


def outer_path(path: str) -> str:
    """The Zarr store whose labels `path` names, as `a.zarr` for `a.zarr/labels/b`, or `path`."""
    return re.sub(r"(?i)(?<=\.zarr)(/[0-9]+)?/labels(/[^/]+)?/?$", "", path)


def is_url(source: object) -> bool:
    return is_path(source) and isinstance(decode_path(source), Url)


def absolute(path: PathLike) -> str:
    name = decode_path(path)
    if isinstance(name, Url):
        return name
    parts = name.split(os.sep)
    if os.pardir in parts:
        # After a symbolic link, ".." is the parent of the link's target.
        end = len(parts) - parts[::-1].index(os.pardir)
        name = os.sep.join([os.path.realpath(os.sep.join(parts[:end])), *parts[end:]])
    return os.path.abspath(name)


def expand_user(place: PathLike) -> str:
    return normalise(os.path.expanduser(os.fsdecode(place)))


def encode_path(path: PathLike) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"the path {decode_path(path)!r} holds a zero byte")
    return encoded


def open_file(path: PathLike) -> BinaryIO:
    """Open a local file, or download a small remote one, such as a table."""
    if not is_url(path):
        return open(decode_path(path), "rb")
    interrupt.enable()
    return io.BytesIO(call(Bytes, lib.tilecache_file_read, encode_path(path)).take())


def unreadable(path: str, kind: str, error: Exception) -> TileCacheError:
    """Translate another library's failure to read a file. `kind` is a phrase such as "a mask"."""
    path, number = redact(path), getattr(error, "errno", None)
    if number == errno.ENOENT:
        return NotFoundError(f"{path!r}: no such file")
    file_faults = None, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.EINVAL
    error_type = DamagedFileError if number in file_faults else UnavailableError
    return error_type(f"{path!r} cannot be read as {kind}: {error}")


def _find(find: Callable[..., int], place: PathLike) -> list[str]:
    interrupt.enable()
    names = call(Bytes, find, encode_path(expand_user(place))).take()
    return [decode_path(name) for name in names.split(b"\0")[:-1]]


def find_files(place: PathLike) -> list[str]:
    return _find(lib.tilecache_files_find, place)


def find_slides(place: PathLike) -> list[str]:
    """The sorted paths of the slides in a folder and its subfolders, or that match a glob.

    Slides are recognised by extension. Partial downloads are listed too, so that opening them
    reports the problem. A DICOM series or an MRXS is listed once, and another slide's mask is not
    listed. An object-storage prefix, such as `s3://bucket/slides`, works as a folder.
    """
    if not is_path(place):
        raise InvalidArgumentError(f"give one folder or glob, not a {type(place).__name__}")
    return _find(lib.tilecache_slides_find, place)


def is_listing(place: PathLike) -> bool:
    """Whether `place` is a folder or a glob, rather than one file."""
    interrupt.enable()
    return call(ctypes.c_bool, lib.tilecache_is_listing, encode_path(expand_user(place))).value


def _slides_in_listing(place: PathLike) -> list[str]:
    """The slides in a folder or a glob, or an empty list if `place` is one file."""
    if not is_listing(place):
        return []
    if found := find_slides(place):
        return found
    raise NotFoundError(
        f"there is no slide in {decode_path(place)!r}: pass a folder that has files such as .svs, "
        ".ndpi, .tif or .dcm, or a glob that ends in another extension, or a list of files"
    )


def expand_listings(sources: Iterable[T]) -> list[T | str]:
    """Replace each folder and glob with the slides in it."""
    sources = list(sources)
    paths = list(dict.fromkeys(source for source in sources if is_path(source)))
    if sum(map(is_url, paths)) > 1:
        with thread_pool(_LISTING_THREADS, "tilecache-find") as pool:
            known = dict(zip(paths, pool.map(_slides_in_listing, paths), strict=True))
    else:
        known = {path: _slides_in_listing(path) for path in paths}
    expanded: list[T | str] = []
    for source in sources:
        expanded += (known[source] if is_path(source) else None) or [source]
    return expanded


def list_slides(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """Like `expand_listings`, but `paths` may also be one folder or glob."""
    if not isinstance(paths, str | bytes | os.PathLike):
        return expand_listings(paths)
    # For a mistyped bucket prefix, `find_slides` raises the more useful NotFoundError.
    if not is_listing(paths) and (not is_url(paths) or find_slides(paths)):
        raise InvalidArgumentError(f"give a list of paths, not the one path {decode_path(paths)!r}")
    return expand_listings([paths])
