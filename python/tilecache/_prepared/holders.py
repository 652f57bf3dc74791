"""Files that name the processes which use something, one on each line.

On the holder's own machine, /proc tells whether it lives. Others go by the file's date, which a
thread renews.
"""

import contextlib
import functools
import multiprocessing
import os
import threading
import time
from pathlib import Path

RENEWAL_SECONDS = 30

#: The files that are held, each with the process that holds it. A forked child holds none.
_held: dict[Path, int] = {}
_dropped: set[Path] = set()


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
    """Makes the file. It raises FileExistsError if it was made before."""
    pid = os.getpid()
    with path.open("x") as file:
        file.write(_lines([pid]))
    _held[path] = pid
    _start_renewing(pid)


def drop(path: Path) -> None:
    """Marks a file for the next `release`. A child that is being started may still need it."""
    _dropped.add(path)


def release(is_exiting: bool = False) -> None:
    """Hands the dropped files to this process's children, which hold none until they read."""
    dropped = list(_held if is_exiting else _dropped)
    children = multiprocessing.active_children() if dropped else []
    heirs = _lines([child.pid for child in children if not (is_exiting and child.daemon)])
    for path in dropped:
        _dropped.discard(path)
        if _held.pop(path, None) == os.getpid():
            # Written in place, so that it is never empty while there are heirs.
            with contextlib.suppress(OSError), path.open("r+") as file:
                file.write(heirs)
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
