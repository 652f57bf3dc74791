"""One prepared item: a folder with entry.json and .npy files, which is created atomically."""

import contextlib
import functools
import hashlib
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._common.arguments import Array
from .._errors import DamagedFileError, NotFoundError
from .._stored import PREPARED_LAYOUT, READABLE_LAYOUTS, Versioned, lacks_checksums
from . import array_files
from .array_files import StoredArray
from .encoding import Decoder, ValueCodec
from .lease import Lease

_RECORD = "entry.json"
_READ_BYTES = 2**20
# The exceptions that parsing a damaged entry can raise.
_MALFORMED = ValueError, LookupError, TypeError, AttributeError, EOFError


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _array_path(folder: Path, number: int) -> Path:
    return folder / f"{number:d}.npy"


def read_record(folder: Path) -> dict[str, Any]:
    record = json.loads((folder / _RECORD).read_bytes())
    if not isinstance(record, dict) or record.get("version") not in READABLE_LAYOUTS:
        raise ValueError("it has no known version")
    return record


def _file_checksum(path: Path) -> int:
    checksum = 0
    buffer = memoryview(bytearray(_READ_BYTES))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            checksum = zlib.crc32(buffer[:count], checksum)
    return checksum


def _record_checksum(record: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps({**record, "checksum": None}).encode())


def _verify(folder: Path) -> dict[str, Any]:
    record = read_record(folder)
    paths = [_array_path(folder, number) for number in range(len(record["sizes"]))]
    if [path.stat().st_size for path in paths] != record["sizes"]:
        raise ValueError("an array has another size")
    if not lacks_checksums(record):
        found = _record_checksum(record), list(map(_file_checksum, paths))
        if found != (record["checksum"], record["checksums"]):
            raise ValueError("a checksum differs")
    return record


def verified_record(folder: Path) -> dict[str, Any] | None:
    """The contents of entry.json, or None if the entry is missing or damaged. Reads every byte."""
    with contextlib.suppress(OSError, *_MALFORMED):
        return _verify(folder)
    return None


def stamp_of(folder: Path) -> int:
    """A checksum of the sizes and ctimes of an entry's files, which any write changes."""
    with os.scandir(folder) as found:
        statuses = sorted((one.name, one.stat().st_size, one.stat().st_ctime_ns) for one in found)
    return zlib.crc32(ascii(statuses).encode())


def write_entry(folder: Path, record: dict[str, Any], arrays: list[Array]) -> None:
    """Write a draft folder and rename it. If another writer is first, keep that one's entry."""
    drafts = folder.with_suffix(".drafts")
    draft = drafts / secrets.token_hex(8)
    try:
        draft.mkdir(parents=True)
        paths = [_array_path(draft, number) for number in range(len(arrays))]
        for path, values in zip(paths, arrays, strict=True):
            array_files.save(path, values)
        record = {"version": PREPARED_LAYOUT, **record}
        record["sizes"] = [path.stat().st_size for path in paths]
        record["checksums"] = list(map(_file_checksum, paths))
        record["checksum"] = _record_checksum(record)
        (draft / _RECORD).write_text(json.dumps(record))
        for path in [*paths, draft / _RECORD]:
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if folder.exists() and not verified_record(folder):
            folder.rename(draft.with_suffix(".damaged"))
        draft.rename(folder)
    except OSError:
        if not verified_record(folder):
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    # Also remove the drafts of writers that were killed.
    shutil.rmtree(drafts, ignore_errors=True)


class Entry(Versioned):
    """A reference to a stored item. It holds none of the item's data, so datasets stay small."""

    __slots__ = ("_lease", "_pickle_version", "_stamp", "folder", "given")

    def __init__(
        self, folder: Path, given: Mapping[str, Any], stamp: int, lease: Lease | None
    ) -> None:
        self.folder = folder
        #: The input objects to which the stored item refers, by their digests.
        self.given = given
        #: The result of `stamp_of` when the entry was last verified.
        self._stamp = stamp
        self._lease = lease

    @property
    def is_temporary(self) -> bool:
        """Whether the entry is removed when its job ends."""
        return self._lease is not None and self._lease.folder == self.folder.parent

    def check(self) -> None:
        """Raise if the entry was removed or damaged. An untouched one costs a `stat` per file."""
        with self._reading():
            pass

    def load(self, codecs: Mapping[str, ValueCodec]) -> Any:
        """Read a new copy of the whole item."""
        with self._reading():
            return Decoder(codecs, self.given, self._read).decode(read_record(self.folder)["item"])

    def map(
        self, codecs: Mapping[str, ValueCodec], keys: Collection[Any]
    ) -> tuple[Any, dict[Any, list[StoredArray]]]:
        """Like `load`, but the arrays under these keys of a dict item are mapped, not read.

        Returns the item, and the mapped arrays of each key.
        """
        with self._reading():
            tree = read_record(self.folder)["item"]
            decode = Decoder(codecs, self.given, self._read).decode
            if not isinstance(tree, dict) or "dict" not in tree:
                return decode(tree), {}
            item = {}
            mapped: dict[Any, list[StoredArray]] = {}
            for name, value in tree["dict"]:
                key = decode(name)
                read: Callable[..., tuple[Array, str]] = self._read
                if key in keys:
                    read = functools.partial(self._map, mapped.setdefault(key, []))
                item[key] = Decoder(codecs, self.given, read).decode(value)
            return item, mapped

    def _read(self, number: int, dtype: np.dtype[Any], device: str) -> tuple[Array, str]:
        return np.load(_array_path(self.folder, number), allow_pickle=False).view(dtype), device

    def _map(
        self, mapped: list[StoredArray], number: int, dtype: np.dtype[Any], device: str
    ) -> tuple[Array, str]:
        mapped.append(StoredArray(_array_path(self.folder, number), dtype, device))
        return mapped[-1].values, "cpu"

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        name = f"the prepared item {str(self.folder)!r}"
        if self._lease:
            self._lease.hold_here()
        try:
            if (stamp := stamp_of(self.folder)) != self._stamp:
                _verify(self.folder)
                self._stamp = stamp
            yield
        except FileNotFoundError as error:
            raise NotFoundError(f"{name} has been removed: make the dataset again") from error
        except _MALFORMED as error:
            message = f"{name} is damaged ({error!r}): make the dataset again"
            raise DamagedFileError(message) from error
