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

_NOT_DATA = re.compile(r"^/(proc|sys|dev(?!/shm)|etc)/|\.py[cw]?$")
_LIKE_A_PATH = re.compile(r"/|\.[A-Za-z]\w*$")
# After a folder's path, this stands for the names in it.
_LISTING = "/*"
_PAIRS = {".hdr": ".img", ".img": ".hdr", ".par": ".rec", ".rec": ".par"}
_DETACHED = re.compile(rb"^(?:data ?file:|ElementDataFile\s*=)[ \t]*(.+?)\s*$", re.I | re.M)
_LONGEST_HEADER = 2**20


def _status(status: os.stat_result) -> list[int]:
    """With the time of the last change, which `cp -p` and `touch` cannot set back."""
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def stamp(path: str) -> Stamp:
    """Of a file, of the files directly in a folder, or of a listing. None if it is not there."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            return [os.path.realpath(path), *_status(os.stat(path))]
        if path.endswith(_LISTING):
            folder = path.removesuffix(_LISTING)
            return [os.path.realpath(folder), _digest(sorted(os.listdir(folder)))]
        with os.scandir(path) as found:
            files = sorted([each.name, *_status(each.stat())] for each in found if each.is_file())
        return [os.path.realpath(path), _digest(files)]
    return None


class Named:
    """The files that transforms name. A table of a cohort's would be too much for each entry."""

    def __init__(self, texts: Iterable[str]) -> None:
        paths = _paths(texts)
        self._real_paths = set(map(os.path.realpath, paths))
        files = sorted(_with_companions(paths))
        self._stamps = [[*each, path] for path in files if (each := stamp(path))]
        self._digests: dict[tuple[str, ...], str] = {}

    def stamp(self, written: Iterable[str]) -> list[str]:
        """A digest, and the files that it leaves out as the transforms write them."""
        own = tuple(sorted(self._real_paths.intersection(written)))
        if own not in self._digests:
            self._digests[own] = _digest([each for each in self._stamps if each[0] not in own])
        return [self._digests[own], *own]


class Sources:
    """Gathers stamps while an item is prepared, each before its file is read."""

    def __init__(self, stamp_of: Callable[[str], Stamp]) -> None:
        self._stamp_of = stamp_of
        self._stamps: dict[str, Stamp] = {}
        self.written: set[str] = set()

    def add_files(self, texts: Iterable[str]) -> None:
        """Those of the texts that name files."""
        self._add(_with_companions(_paths(texts)))

    def add_missing(self, texts: Iterable[str]) -> None:
        """Those that may come to name one, such as an optional mask's."""
        likely = filter(_LIKE_A_PATH.search, _paths(texts))
        self._add(path for path in likely if not os.path.exists(path))

    def add_folders(self, texts: Iterable[str]) -> None:
        self._add(filter(os.path.isdir, _paths(texts)))

    def _add(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._stamps.setdefault(path, self._stamp_of(path))

    @contextlib.contextmanager
    def watching(self, is_on: bool = True) -> Iterator[None]:
        """Adds what Python opens or lists on this thread, as a transform may work out a name."""
        _add_hook()
        token = _watcher.set(self if is_on else None)
        try:
            yield
        finally:
            _watcher.reset(token)

    def _opened(self, path: str, flags: int) -> None:
        if flags & (os.O_CREAT | os.O_WRONLY):
            self.written.add(os.path.realpath(path))
        elif _may_be_data(path) and not os.path.isdir(path):
            self._add([path])

    def _listed(self, folder: str) -> None:
        if _may_be_data(folder + "/"):
            # Stamping lists it too.
            with self.watching(False):
                self._add([folder + _LISTING])

    def stamps(self) -> dict[str, Stamp]:
        """Without the transforms' own files: what they wrote, such as a log, or have removed."""
        return {
            path: each
            for path, each in sorted(self._stamps.items())
            if os.path.realpath(path) not in self.written
            and (each is None or os.path.exists(each[0]))
        }


_watcher: contextvars.ContextVar[Sources | None] = contextvars.ContextVar("sources", default=None)


@functools.cache
def _add_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        sources = _watcher.get() if event in ("open", "os.listdir", "os.scandir") else None
        if not sources or isinstance(arguments[0], int):
            return
        path = os.fsdecode(arguments[0] or ".")
        if event == "open":
            sources._opened(path, arguments[2])
        # Importing lists the program's own folder, where logs come and go.
        elif not sys._getframe(1).f_globals.get("__name__", "").startswith("importlib"):
            sources._listed(path)

    sys.addaudithook(hook)


def _may_be_data(path: str) -> bool:
    return not _NOT_DATA.search(path) and not is_installed(path)


def _paths(texts: Iterable[str]) -> list[str]:
    return [os.path.expanduser(text) for text in texts if "\0" not in text]


def _with_companions(paths: Iterable[str]) -> set[str]:
    """Those that are files, and the files that belong to them."""
    files = list(filter(os.path.isfile, paths))
    others = (other for path in files for other in _companions(path))
    return {*files, *filter(os.path.isfile, others)}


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
