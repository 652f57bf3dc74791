"""Holder files, which list the processes that use a lease, one on each line.

On a holder's own machine, /proc shows whether it is alive. Other machines go by the file's mtime,
which a heartbeat thread renews.
"""

import contextlib
import functools
import multiprocessing
import os
import threading
import time
from pathlib import Path

RENEWAL_SECONDS = 30

#: Maps each held file to its holder's process id. A forked child inherits this but holds none.
_held: dict[Path, int] = {}
_dropped: set[Path] = set()


def _machine() -> str:
    """Identify this boot, pid namespace and user. Process ids are comparable where it is equal."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}-{os.geteuid()}"
    return ""


def _start_time(pid: str) -> str | None:
    """A process's start time, which guards against reuse of its id. None if it has ended."""
    with contextlib.suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return None if state == b"Z" else fields[18].decode()
    return None


def _lines(pids: list[int | None]) -> str:
    machine = _machine() if pids else ""
    return "".join(f"{machine} {pid} {_start_time(str(pid))}\n" for pid in pids)


def _renew(pid: int) -> None:
    while True:
        time.sleep(RENEWAL_SECONDS)
        for path, holder in _held.copy().items():
            if holder == pid:
                with contextlib.suppress(OSError):
                    os.utime(path)


@functools.cache
def _start_renewing(pid: int) -> None:
    threading.Thread(target=_renew, args=(pid,), name="tilecache-lease", daemon=True).start()


def hold(path: Path) -> None:
    """Create a holder file for this process. Raises FileExistsError if the file exists."""
    pid = os.getpid()
    with path.open("x") as file:
        file.write(_lines([pid]))
    _held[path] = pid
    _start_renewing(pid)


def drop(path: Path) -> None:
    """Mark a file for the next `release`. Until then, a child that is starting may need it."""
    _dropped.add(path)


def release(is_exiting: bool = False) -> None:
    """Pass the dropped files to this process's children, which hold none until they first read."""
    dropped = list(_held if is_exiting else _dropped)
    children = multiprocessing.active_children() if dropped else []
    successors = _lines([child.pid for child in children if not (is_exiting and child.daemon)])
    for path in dropped:
        _dropped.discard(path)
        if _held.pop(path, None) == os.getpid():
            # Overwrite and then truncate, so that the file is never empty if there are successors.
            with contextlib.suppress(OSError), path.open("r+") as file:
                file.write(successors)
                file.truncate()


def is_held(path: Path, expiry_seconds: float) -> bool:
    own_machine = _machine()

    def is_alive(line: str) -> bool:
        machine, pid, start_time = line.split(" ")
        if machine and machine == own_machine:
            return _start_time(pid) == start_time
        return time.time() - path.stat().st_mtime < expiry_seconds

    try:
        return any(map(is_alive, path.read_text().splitlines()))
    except (FileNotFoundError, ValueError):
        return False
