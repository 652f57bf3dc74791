"""Locks on files. One ends with its holder, so a killed rank stops nobody."""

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
        # The file system has no locks. Ranks then repeat each other's work, and no more.
        pass
    return True


@contextlib.contextmanager
def locked(path: Path, seconds: float = 0) -> Iterator[bool]:
    """Whether this caller got the lock within `seconds`."""
    with path.open("ab") as file:
        deadline = time.monotonic() + seconds
        while not (is_ours := _try_lock(file)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        try:
            yield is_ours
        finally:
            # A child that was forked meanwhile would keep it.
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)
