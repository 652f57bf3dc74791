"""Finds the files that an item or a transform names, and detects changes to them."""

import contextlib
import glob
import hashlib
import os
import re
import time
from collections.abc import Iterable
from typing import Any

#: A file's real path, followed by values that change with its contents. None for a missing file.
Stamp = list[Any] | None

# The formats whose readers open no other files than those that `_companions` finds.
_IMAGE_EXTENSION = re.compile(
    r"(?i)\.(nii|hdr|img|par|rec|nrrd|nhdr|mh[ad]|mg[hz]|dcm|np[yz]|pth?|h5|hdf5|png|jpe?g|bmp|tiff?)"
    r"(\.gz)?$"
)
_PAIRS = {".hdr": ".img", ".img": ".hdr", ".par": ".rec", ".rec": ".par"}
_DATA_FILE_FIELD = re.compile(rb"^(?:data ?file:|ElementDataFile\s*=)[ \t]*(.+?)\s*$", re.I | re.M)
_MAX_HEADER_BYTES = 2**20
# The resolution of file times: on Linux's own file systems, and on those that keep whole seconds.
_KERNEL_TICK_SECONDS = 0.01
_COARSE_TICK_SECONDS = 2.0


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


class Stamps:
    """Computes the stamps of files and folders, and caches them."""

    def __init__(self) -> None:
        self._known: dict[str, Stamp] = {}
        self._settled_at = 0.0

    def of(self, path: str) -> Stamp:
        """The stamp of a file, or of all the files directly in a folder."""
        if path not in self._known:
            self._known[path] = self._take(path)
        return self._known[path]

    def _take(self, path: str) -> Stamp:
        with contextlib.suppress(OSError, ValueError):
            if os.path.isfile(path):
                return [os.path.realpath(path), *self._status(os.stat(path))]
            with os.scandir(path) as found:
                files = [[one.name, *self._status(one.stat())] for one in found if one.is_file()]
            return [os.path.realpath(path), digest(sorted(files))]
        return None

    def _status(self, status: os.stat_result) -> list[int]:
        """The size, the mtime and the ctime. `cp -p` and `touch` cannot set a ctime back."""
        tick = _KERNEL_TICK_SECONDS if status.st_ctime_ns % 10**9 else _COARSE_TICK_SECONDS
        settled_at = status.st_ctime_ns / 1e9 + tick
        self._settled_at = max(self._settled_at, min(settled_at, time.time() + tick))
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    def settle(self) -> None:
        """Wait until any further write would change a stamp. Call this before reading the files."""
        time.sleep(max(0.0, self._settled_at - time.time()))


def files_among(texts: Iterable[str]) -> list[str]:
    return sorted(filter(os.path.isfile, _paths(texts)))


def folders_among(texts: Iterable[str]) -> list[str]:
    return sorted(filter(os.path.isdir, _paths(texts)))


def _paths(texts: Iterable[str]) -> set[str]:
    return {os.path.expanduser(text) for text in texts if "\0" not in text}


def is_image(path: str) -> bool:
    """Whether a path is a file of a known format, or a flat folder such as a DICOM series."""
    if not os.path.isdir(path):
        return bool(_IMAGE_EXTENSION.search(path))
    with contextlib.suppress(OSError), os.scandir(path) as found:
        return not any(one.is_dir() for one in found)
    return False


def with_companions(files: list[str]) -> list[str]:
    others = (other for path in files for other in _companions(path))
    return sorted({*files, *filter(os.path.isfile, others)})


def _companions(path: str) -> list[str]:
    """The other files that a reader opens with this one, such as the data of a header."""
    stem, suffix = os.path.splitext(path.removesuffix(".gz"))
    if other := _PAIRS.get(suffix.lower()):
        return [stem + name + end for name in (other, other.upper()) for end in ("", ".gz")]
    if suffix.lower() not in (".nhdr", ".nrrd", ".mhd", ".mha"):
        return []
    with open(path, "rb") as file:
        header = file.read(_MAX_HEADER_BYTES)
    if not (found := _DATA_FILE_FIELD.search(header)):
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
