"""A lease protects a dataset's entries from eviction. Its folder holds the temporary entries.

The ranks of a job share one lease. Each rank joins a lease only once, so a dataset that is created
again gets a new lease, and with it new temporary entries.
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

# How long after its last heartbeat a holder on another machine counts as alive. The time for
# keeping its entries is long, so that a suspended job survives. The time for joining it is short.
_KEEP_SECONDS = 3600
_JOIN_SECONDS = 4 * holders.RENEWAL_SECONDS
# The longest wait for the store's lock, whose holder may have been stopped.
_LOCK_SECONDS = 10
_KEYS_FILE = "keys.json"
_PICKLED_MARKER = "pickled"

#: Maps the folder of each lease that was held to the id of the process that must clean it up.
_to_clean_up: dict[Path, int] = {}


def store_locked(store: Path) -> contextlib.AbstractContextManager[bool]:
    """Lock the store, so that no lease is taken during an eviction."""
    return locked(store / "lock", _LOCK_SECONDS)


def lease_folders(store: Path) -> list[Path]:
    return sorted(store.glob("leases/*"))


def is_live(folder: Path, expiry_seconds: float = _KEEP_SECONDS) -> bool:
    return any(holders.is_held(path, expiry_seconds) for path in folder.glob("*.holder"))


def was_pickled(folder: Path) -> bool:
    return (folder / _PICKLED_MARKER).exists()


def leased_keys(folder: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return list(json.loads((folder / _KEYS_FILE).read_bytes()))
    return []


@contextlib.contextmanager
def removing(store: Path) -> Iterator[Path]:
    """Lock the store, and yield a trash folder, which is deleted once the lock is released."""
    trash = store / f"{secrets.token_hex(16)}.trash"
    try:
        with store_locked(store):
            trash.mkdir()
            yield trash
    finally:
        shutil.rmtree(trash, ignore_errors=True)


class Lease:
    """A lease that lasts as long as this object, or any copy of it in another process."""

    def __init__(self, folder: Path, keys: list[str]) -> None:
        self.folder = folder
        self._keys = keys
        self._pid: int | None = None

    @classmethod
    def take(cls, store: Path, keys: Iterable[str], temporary_keys: Iterable[str]) -> "Lease":
        """Join the lease that another rank took for the same entries, or else take a new one."""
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
        """When the lease was first taken, by the file system's clock."""
        return (self.folder / _KEYS_FILE).stat().st_mtime_ns

    def _hold(self, holder: str) -> None:
        self._pid = _to_clean_up[self.folder] = os.getpid()
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / _KEYS_FILE).exists():
            (self.folder / _KEYS_FILE).write_text(json.dumps(self._keys))
        holders.hold(self.folder / holder)
        weakref.finalize(self, holders.drop, self.folder / holder)

    def hold_here(self) -> None:
        """Make this process a holder too, as it may outlive the process that gave it the lease."""
        if self._pid == os.getpid():
            return
        self._pid = os.getpid()
        store = self.folder.parents[1]
        # A read-only store can still be read, without a holder.
        with contextlib.suppress(OSError), store_locked(store):
            # Remove the holder files of earlier epochs' workers.
            for path in self.folder.glob("copy-*.holder"):
                if not holders.is_held(path, _KEEP_SECONDS):
                    path.unlink(missing_ok=True)
            self._hold(f"copy-{secrets.token_hex(8)}.holder")

    def __deepcopy__(self, memo: object) -> "Lease":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Unless the pickle is for a spawned worker, a later job may load it, and need the entries.
        if multiprocessing.context.get_spawning_popen() is None:
            with contextlib.suppress(OSError):
                (self.folder / _PICKLED_MARKER).touch()
        return _restore, (self.folder, self._keys)


def _restore(folder: Path, keys: list[str]) -> Lease:
    lease = Lease(folder, keys)
    lease.hold_here()
    return lease


@atexit.register
def _clean_up() -> None:
    """Remove the leases whose last holder is exiting. An eviction removes those of killed jobs."""
    holders.release(is_exiting=True)
    for folder, pid in _to_clean_up.items():
        if pid == os.getpid() and folder.exists() and not was_pickled(folder):
            with contextlib.suppress(OSError), removing(folder.parents[1]) as trash:
                if not is_live(folder):
                    folder.rename(trash / folder.name)
