"""Evicts stale entries, and then others in LRU order while the store is over its size limit."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._errors import InvalidArgumentError
from .._native import parse_size
from .entry import read_record
from .lease import is_live, lease_folders, leased_keys, removing, was_pickled
from .source_files import Stamps

_MAX_DEFAULT_BYTES = 100 * 2**30
# The name of an entry, or of a lock, draft or trash folder that a killed process left behind.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}(\.(lock|drafts|trash))?")
# A job may create thousands of small datasets. After a slow scan of the store, back off, so that
# scans take about a tenth of the job's time at most.
_QUICK_SECONDS = 0.05
_BACKOFF_FACTOR = 10

#: For each store, the monotonic time before which it is not scanned again.
_next_scan: dict[Path, float] = {}


class _Candidate(NamedTuple):
    """An entry or a lease's folder. Candidates sort in the order in which they are evicted."""

    is_usable: bool
    last_use: float
    size: int
    path: Path


def size_limit(store: Path, is_default: bool) -> int:
    if setting := os.environ.get("TILECACHE_PREPARED_SIZE"):
        try:
            return parse_size(setting)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"TILECACHE_PREPARED_SIZE: {error}") from None
    disk = shutil.disk_usage(store).total
    # Some FUSE mounts report a size of 0.
    return (min(disk // 10, _MAX_DEFAULT_BYTES) if is_default else disk // 2) or _MAX_DEFAULT_BYTES


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def _is_usable(entry: Path, stamps: Stamps) -> bool:
    """False if the path is not an entry, or if a source file has changed or been deleted."""
    try:
        sources = read_record(entry)["sources"].items()
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, AttributeError):
        return False
    # If a source's folder is missing too, its file system may just not be mounted on this machine.
    return all(
        stamps.of(path) == stamp or not Path(path).parent.exists() for path, stamp in sources
    )


def _candidates(store: Path) -> list[_Candidate]:
    stamps = Stamps()
    leases = set(lease_folders(store))
    found = []
    for path in [*leases, *(path for path in store.iterdir() if _ENTRY_NAME.fullmatch(path.name))]:
        # The path may belong to another user, or have just been removed.
        with contextlib.suppress(OSError):
            if path in leases:
                is_usable = was_pickled(path) and any(path.glob("*/entry.json"))
            else:
                is_usable = _is_usable(path, stamps)
            found.append(_Candidate(is_usable, path.stat().st_mtime, _size(path), path))
    return sorted(found)


def evict(store: Path, limit: int) -> None:
    """Entries that a live lease names are never evicted, even if the store stays too large."""
    candidates = _candidates(store)
    total = sum(candidate.size for candidate in candidates)
    with removing(store) as trash:
        live = list(filter(is_live, lease_folders(store)))
        in_use = {name for folder in live for name in (folder.name, *leased_keys(folder))}
        for is_usable, _, size, path in candidates:
            if path.stem not in in_use and (total > limit or not is_usable):
                with contextlib.suppress(OSError):
                    path.rename(trash / path.name)
                    total -= size


@contextlib.contextmanager
def making_room(store: Path, limit: int) -> Iterator[None]:
    """Evict before and after entries are written. An eviction that fails is ignored."""
    if time.monotonic() >= _next_scan.get(store, 0):
        with contextlib.suppress(OSError):
            evict(store, limit)
    yield
    began = time.monotonic()
    if began >= _next_scan.get(store, 0):
        with contextlib.suppress(OSError):
            evict(store, limit)
        if (took := time.monotonic() - began) > _QUICK_SECONDS:
            _next_scan[store] = time.monotonic() + _BACKOFF_FACTOR * took
