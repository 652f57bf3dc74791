"""One prepared item: a folder with entry.json and its arrays, which appears whole or not at all."""

import contextlib
import functools
import json
import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._arguments import Array
from .._errors import DamagedFileError, NotFoundError
from . import _arrays
from ._arrays import StoredArray
from ._encoding import Decoder, Kind
from ._files import Stamp

#: That of the layout. Each version has a folder of its own.
VERSION = 1
_RECORD = "entry.json"


class Record(NamedTuple):
    """What entry.json has beside its version."""

    sources: dict[str, Stamp]
    named: list[str]
    sizes: list[int]
    given: list[str]
    item: Any


def _array_path(folder: Path, number: int) -> Path:
    return folder / f"{number:d}.npy"


def _parse(folder: Path) -> Record:
    fields = json.loads((folder / _RECORD).read_bytes())
    if fields["version"] != VERSION:
        raise ValueError(f"its version is {fields['version']!r}")
    sources, named, given = dict(fields["sources"]), list(fields["named"]), list(fields["given"])
    return Record(sources, named, fields["sizes"], given, fields["item"])


def read_record(folder: Path) -> Record | None:
    """None unless the entry is there, and whole."""
    with contextlib.suppress(
        FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError
    ):
        record = _parse(folder)
        sizes = [_array_path(folder, at).stat().st_size for at in range(len(record.sizes))]
        return record if sizes == record.sizes else None
    return None


def write(folder: Path, record: Record, arrays: list[Array]) -> None:
    """Writes a draft, and renames it. If another writer is first, its entry stands."""
    drafts = folder.with_suffix(".drafts")
    draft = drafts / secrets.token_hex(8)
    try:
        draft.mkdir(parents=True)
        paths = [_array_path(draft, number) for number in range(len(arrays))]
        for path, values in zip(paths, arrays, strict=True):
            _arrays.save(path, values)
        record = record._replace(sizes=[path.stat().st_size for path in paths])
        (draft / _RECORD).write_text(json.dumps({"version": VERSION, **record._asdict()}))
        for path in [*paths, draft / _RECORD]:
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if folder.exists() and not read_record(folder):
            folder.rename(draft.with_suffix(".damaged"))
        draft.rename(folder)
    except OSError:
        if not read_record(folder):
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    # Those of writers that were killed.
    shutil.rmtree(drafts, ignore_errors=True)


@dataclass(frozen=True, slots=True)
class Entry:
    """It holds nothing of the item, so a dataset's memory does not grow with its entries."""

    folder: Path
    #: The objects of the item and its transforms that it refers to.
    given: Mapping[str, Any]

    def load(self, kinds: Mapping[str, Kind]) -> Any:
        """A new copy of the whole item."""
        with self._reading():
            return Decoder(kinds, self.given, self._read).decode(_parse(self.folder).item)

    def map(
        self, kinds: Mapping[str, Kind], keys: Collection[Any]
    ) -> tuple[Any, dict[Any, list[StoredArray]]]:
        """The same, but if it is a dict, the arrays under these keys are mapped and not read.

        It also gives those arrays, by their key.
        """
        with self._reading():
            tree = _parse(self.folder).item
            decode = Decoder(kinds, self.given, self._read).decode
            if not isinstance(tree, dict) or "dict" not in tree:
                return decode(tree), {}
            item = {}
            mapped: dict[Any, list[StoredArray]] = {}
            for name, value in tree["dict"]:
                key = decode(name)
                read: Callable[..., tuple[Array, str]] = self._read
                if key in keys:
                    read = functools.partial(self._map, mapped.setdefault(key, []))
                item[key] = Decoder(kinds, self.given, read).decode(value)
            return item, mapped

    def _read(self, number: int, dtype: np.dtype[Any], device: str) -> tuple[Array, str]:
        return _arrays.load(_array_path(self.folder, number), dtype), device

    def _map(
        self, mapped: list[StoredArray], number: int, dtype: np.dtype[Any], device: str
    ) -> tuple[Array, str]:
        mapped.append(StoredArray(_array_path(self.folder, number), dtype, device))
        return mapped[-1].values, "cpu"

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        name = f"the prepared item {str(self.folder)!r}"
        try:
            yield
        except FileNotFoundError as error:
            raise NotFoundError(f"{name} has been removed: make the dataset again") from error
        except (ValueError, LookupError, TypeError, AttributeError, EOFError) as error:
            raise DamagedFileError(
                f"{name} is damaged ({error!r}): remove it, and make the dataset again"
            ) from error
