"""The files that an item was made of, and whether they have changed since."""

import contextlib
import contextvars
import functools
import glob
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ._code import is_installed

Stamp = list[Any] | None

_NOT_DATA = re.compile(r"^/(proc|sys|dev|etc)/|\.py[cw]?$")
_PAIRS = {".hdr": ".img", ".img": ".hdr", ".par": ".rec", ".rec": ".par"}
_DETACHED = re.compile(rb"^(?:data ?file:|ElementDataFile\s*=)[ \t]*(.+?)\s*$", re.I | re.M)
_LONGEST_HEADER = 2**20


def _status(status: os.stat_result) -> list[int]:
    """With the time of the last change, which `cp -p` and `touch` cannot set back."""
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def stamp(path: str) -> Stamp:
    """Of a file, or of all the files in a folder. None if it is neither."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            return [os.path.realpath(path), *_status(os.stat(path))]
        with os.scandir(path) as found:
            files = sorted([each.name, *_status(each.stat())] for each in found if each.is_file())
        return [os.path.realpath(path), hashlib.sha256(ascii(files).encode()).hexdigest()]
    return None


class Sources:
    """Gathers stamps while an item is prepared, each before its file is read."""

    def __init__(self, stamp_of: Callable[[str], Stamp]) -> None:
        self._stamp_of = stamp_of
        self._stamps: dict[str, Stamp] = {}
        self._written: set[str] = set()

    def add_files(self, texts: Iterable[str]) -> None:
        """Those of the texts that name files."""
        for path in _existing(texts, os.path.isfile):
            self._add(_existing([path, *_companions(path)], os.path.isfile))

    def add_folders(self, texts: Iterable[str]) -> None:
        self._add(_existing(texts, os.path.isdir))

    def _add(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._stamps.setdefault(path, self._stamp_of(path))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Adds what Python opens on this thread, as a transform may work out a file's name."""
        _add_hook()
        token = _watcher.set(self)
        try:
            yield
        finally:
            _watcher.reset(token)

    def _opened(self, path: str, flags: int) -> None:
        if flags & (os.O_CREAT | os.O_WRONLY):
            self._written.add(os.path.realpath(path))
        elif not _NOT_DATA.search(path) and not is_installed(path) and os.path.isfile(path):
            self._add([path])

    def stamps(self) -> dict[str, Stamp]:
        """Without the transforms' own files: what they wrote, such as a log, or have removed."""
        return {
            path: each
            for path, each in sorted(self._stamps.items())
            if each and each[0] not in self._written and os.path.exists(path)
        }


_watcher: contextvars.ContextVar[Sources | None] = contextvars.ContextVar("sources", default=None)


@functools.cache
def _add_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (sources := _watcher.get()) and not isinstance(arguments[0], int):
            sources._opened(os.fsdecode(arguments[0]), arguments[2])

    sys.addaudithook(hook)


def _existing(texts: Iterable[str], exists: Callable[[str], bool]) -> list[str]:
    paths = (os.path.expanduser(text) for text in texts if "\0" not in text)
    return list(filter(exists, paths))


def _companions(path: str) -> list[str]:
    """The files that ITK reads with this one. Python does not see it open them."""
    stem, suffix = os.path.splitext(path.removesuffix(".gz"))
    if other := _PAIRS.get(suffix.lower()):
        return [stem + name + end for name in (other, other.upper()) for end in ("", ".gz")]
    if suffix.lower() not in (".nhdr", ".nrrd", ".mhd", ".mha"):
        return []
    with open(path, "rb") as file:
        header = file.read(_LONGEST_HEADER)
    found = _DETACHED.search(header)
    if not found:
        return []
    folder = os.path.dirname(path)
    name = os.fsdecode(found[1])
    if name.split()[0] == "LIST":
        names = os.fsdecode(header[found.end() :]).splitlines()
        return [os.path.join(folder, name.strip()) for name in names]
    if numbered := re.match(r"(.*)%\d*[diu](\S*)", name):
        before, after = map(glob.escape, numbered.groups())
        return glob.glob(os.path.join(glob.escape(folder), f"{before}*{after}"))
    return [os.path.join(folder, name)]
