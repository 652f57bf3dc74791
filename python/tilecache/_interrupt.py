"""Lets signal handlers run, and Ctrl-C raise, while the main thread waits inside the library."""

import ctypes
import os
import threading
from collections.abc import Callable, Generator

Check = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
pending: list[BaseException] = []


def _watch() -> Generator[bool, object, None]:
    # Running any Python lets handlers run. A plain function could be interrupted before it entered
    # its `try`, and ctypes would swallow the exception; a generator resumes inside it.
    while True:
        try:
            while True:
                yield bool(pending)
        except GeneratorExit:
            raise
        except BaseException as error:
            pending.append(error)


_watcher = _watch()
next(_watcher)
_check = Check(_watcher.send)
_setter: list[Callable[..., object]] = []


def install(setter: Callable[..., object]) -> None:
    _setter.append(setter)
    claim()
    os.register_at_fork(after_in_child=claim)


def claim() -> None:
    """Set the check, if this is the thread on which Python runs handlers."""
    if threading.current_thread() is threading.main_thread():
        _setter[0](_check, None)


def raise_pending() -> None:
    if pending and threading.current_thread() is threading.main_thread():
        error = pending.pop()
        pending.clear()
        raise error
