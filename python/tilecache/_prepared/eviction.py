"""Removes stale entries, and then the least recently used while the store is over its limit."""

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
from .entry import read_fields
from .lease import is_live, lease_folders, leased_keys, removing, was_pickled
from .source_files import Stamps

_MAX_DEFAULT_BYTES = 100 * 2**30
# An entry, or what a killed process has left beside one.
_OWN_NAME = re.compile(r"[0-9a-f]{32}(\.(lock|drafts|trash))?")
# A job may make thousands of small datasets. Looking through a large store then takes at most a
# tenth of its time.
_QUICK_SECONDS = 0.05
_REST_FACTOR = 10

#: For each store, when it may be looked through again.
_resting_until: dict[Path, float] = {}


class _Candidate(NamedTuple):
    """They sort in the order of eviction."""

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
    # Some FUSE mounts tell no size.
    return (min(disk // 10, _MAX_DEFAULT_BYTES) if is_default else disk // 2) or _MAX_DEFAULT_BYTES


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def _is_usable(entry: Path, stamps: Stamps) -> bool:
    """False if it is no entry, or if one of its files has changed or was deleted."""
    try:
        sources = read_fields(entry)["sources"].items()
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, AttributeError):
        return False
    # A folder that is missing too may only not be mounted here.
    return all(
        stamps.of(path) == stamp or not Path(path).parent.exists() for path, stamp in sources
    )


def _candidates(store: Path) -> list[_Candidate]:
    stamps = Stamps()
    leases = set(lease_folders(store))
    found = []
    for path in [*leases, *(path for path in store.iterdir() if _OWN_NAME.fullmatch(path.name))]:
        # It may be another user's, or have just been removed.
        with contextlib.suppress(OSError):
            if path in leases:
                is_usable = was_pickled(path) and any(path.glob("*/entry.json"))
            else:
                is_usable = _is_usable(path, stamps)
            found.append(_Candidate(is_usable, path.stat().st_mtime, _size(path), path))
    return sorted(found)


def evict(store: Path, limit: int) -> None:
    """What a live lease names stays, even above the limit."""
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
    """Evicts before entries are written, and after. A store that resists is left as it is."""
    if time.monotonic() >= _resting_until.get(store, 0):
        with contextlib.suppress(OSError):
            evict(store, limit)
    yield
    began = time.monotonic()
    if began >= _resting_until.get(store, 0):
        with contextlib.suppress(OSError):
            evict(store, limit)
        if (took := time.monotonic() - began) > _QUICK_SECONDS:
            _resting_until[store] = time.monotonic() + _REST_FACTOR * took
