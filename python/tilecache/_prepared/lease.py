"""A lease keeps a dataset's entries from eviction, and its folder has those that end with the job.

The ranks of a job share one. Each rank joins a lease only once, so a dataset that is made again
gets a new lease, and with it new temporary entries.
"""

import atexit
import contextlib
import json
import multiprocessing.context
import os
import secrets
import shutil
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._common.launcher import job_identity, rank_and_world_size
from . import holders
from .locks import locked
from .source_files import digest

# A holder on another machine counts for this long after its last renewal: for keeping its entries,
# which a suspended job needs, and for joining it.
_KEEP_SECONDS = 3600
_JOIN_SECONDS = 4 * holders.RENEWAL_SECONDS
# A process that is stopped while it has the store's lock delays others by this much.
_LOCK_SECONDS = 10
_KEYS = "keys.json"
_PICKLED = "pickled"

#: The leases that were used, each with the process that is to clean up after it.
_used: dict[Path, int] = {}


def store_locked(store: Path) -> contextlib.AbstractContextManager[bool]:
    """Keeps leases from being taken while something is evicted."""
    return locked(store / "lock", _LOCK_SECONDS)


def lease_folders(store: Path) -> list[Path]:
    return sorted(store.glob("leases/*"))


def is_live(folder: Path, expiry_seconds: float = _KEEP_SECONDS) -> bool:
    return any(holders.is_held(path, expiry_seconds) for path in folder.glob("*.holder"))


def was_pickled(folder: Path) -> bool:
    return (folder / _PICKLED).exists()


def leased_keys(folder: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return list(json.loads((folder / _KEYS).read_bytes()))
    return []


@contextlib.contextmanager
def removing(store: Path) -> Iterator[Path]:
    """Locks the store, and gives a folder to move things into. That is deleted after the lock."""
    trash = store / f"{secrets.token_hex(16)}.trash"
    try:
        with store_locked(store):
            trash.mkdir()
            yield trash
    finally:
        shutil.rmtree(trash, ignore_errors=True)


class Lease:
    """It lasts as long as this object, or a copy of it in another process."""

    def __init__(self, folder: Path, keys: list[str]) -> None:
        self.folder = folder
        self._keys = keys
        self._pid: int | None = None

    @classmethod
    def take(cls, store: Path, keys: Iterable[str], temporary_keys: Iterable[str]) -> "Lease":
        """Joins the lease that another rank has taken for the same entries, or else takes one."""
        holders.release()
        rank, ranks = rank_and_world_size()
        keys = sorted(keys)
        name = digest([job_identity(), ranks, keys, sorted(temporary_keys)])[:32]
        holder = f"rank-{rank}.holder"
        with store_locked(store):
            others = store.glob(f"leases/{name}-*") if ranks > 1 else []
            joinable = [
                cls(other, keys)
                for other in others
                if not (other / holder).exists() and is_live(other, _JOIN_SECONDS)
            ]
            new = cls(store / f"leases/{name}-{secrets.token_hex(8)}", keys)
            lease = min(joinable, key=lambda other: other.start_ns, default=new)
            lease._hold(holder)
        return lease

    @property
    def start_ns(self) -> int:
        """When it was taken, by the file system's clock."""
        return (self.folder / _KEYS).stat().st_mtime_ns

    def _hold(self, holder: str) -> None:
        self._pid = _used[self.folder] = os.getpid()
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / _KEYS).exists():
            (self.folder / _KEYS).write_text(json.dumps(self._keys))
        holders.hold(self.folder / holder)
        weakref.finalize(self, holders.drop, self.folder / holder)

    def hold_here(self) -> None:
        """Makes this process a holder too, as it may outlive the one that it got the lease from."""
        if self._pid == os.getpid():
            return
        self._pid = os.getpid()
        store = self.folder.parents[1]
        # A store that cannot be written to is still read.
        with contextlib.suppress(OSError), store_locked(store):
            # Those of earlier epochs' workers.
            for path in self.folder.glob("copy-*.holder"):
                if not holders.is_held(path, _KEEP_SECONDS):
                    path.unlink(missing_ok=True)
            self._hold(f"copy-{secrets.token_hex(8)}.holder")

    def __deepcopy__(self, memo: object) -> "Lease":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle that is not for a worker may be loaded by a later job.
        if multiprocessing.context.get_spawning_popen() is None:
            with contextlib.suppress(OSError):
                (self.folder / _PICKLED).touch()
        return _restore, (self.folder, self._keys)


def _restore(folder: Path, keys: list[str]) -> Lease:
    lease = Lease(folder, keys)
    lease.hold_here()
    return lease


@atexit.register
def _clean_up() -> None:
    """The last holder to exit removes a lease. After a kill, the next eviction does."""
    holders.release(is_exiting=True)
    for folder, pid in _used.items():
        if pid == os.getpid() and folder.exists() and not was_pickled(folder):
            with contextlib.suppress(OSError), removing(folder.parents[1]) as trash:
                if not is_live(folder):
                    folder.rename(trash / folder.name)
