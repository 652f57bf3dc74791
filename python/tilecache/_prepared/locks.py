"""File locks. The kernel releases a lock when its holder dies, so a killed rank blocks nobody."""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

POLL_SECONDS = 0.05


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        # The file system has no locks. At worst, ranks then repeat each other's work.
        pass
    return True


@contextlib.contextmanager
def locked(path: Path, seconds: float = 0) -> Iterator[bool]:
    """Try to take a lock for up to `seconds`, and yield whether that succeeded."""
    with path.open("ab") as file:
        deadline = time.monotonic() + seconds
        while not (is_ours := _try_lock(file)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        try:
            yield is_ours
        finally:
            # Unlock explicitly: a child forked meanwhile would keep the file open and locked.
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)
