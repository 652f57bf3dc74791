"""Files that each say that one process uses something, for as long as that process lives.

On the holder's own machine, /proc tells whether it lives. Others go by the file's date, which a
thread renews.
"""

import contextlib
import functools
import os
import threading
import time
from pathlib import Path

RENEWAL_SECONDS = 30

#: The files that are held, each with the process that holds it. A forked child holds none.
_held: dict[Path, int] = {}


def _machine() -> str:
    """Process ids mean the same wherever this is the same."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}-{os.geteuid()}"
    return ""


def _start_time(pid: str) -> str | None:
    """Tells a process from later ones with its id. None once it has ended."""
    with contextlib.suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return None if state == b"Z" else fields[18].decode()
    return None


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
    """Makes the file. It raises FileExistsError if it was made before."""
    pid = os.getpid()
    with path.open("x") as file:
        file.write(f"{_machine()} {pid} {_start_time(str(pid))}")
    _held[path] = pid
    _start_renewing(pid)


def release(path: Path) -> None:
    """Empties the file, if this process holds it."""
    if _held.pop(path, None) == os.getpid():
        with contextlib.suppress(OSError):
            os.truncate(path, 0)


def release_all() -> None:
    for path in _held.copy():
        release(path)


def is_held(path: Path, expiry_seconds: float) -> bool:
    try:
        machine, pid, start_time = path.read_text().split(" ")
        if machine and machine == _machine() and start_time != "None":
            return _start_time(pid) == start_time
        return time.time() - path.stat().st_mtime < expiry_seconds
    except (FileNotFoundError, ValueError):
        return False
