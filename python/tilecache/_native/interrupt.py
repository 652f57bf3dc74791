"""Lets signal handlers run, and Ctrl-C raise, while the main thread waits inside the library.

The library polls a callback during waits. The callback catches whatever a handler raises, stores it
in `pending` and ends the wait; `raise_pending` raises it once the C function has returned.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Generator

Callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
pending: list[BaseException] = []


def _watch() -> Generator[bool, object, None]:
    # Executing any bytecode runs pending handlers. A plain function could be interrupted before it
    # entered its `try`, and ctypes would swallow the exception. A generator resumes inside `try`.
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
_callback = Callback(_watcher.send)
_setter: list[Callable[..., object]] = []


def install(setter: Callable[..., object]) -> None:
    """`setter` is `tilecache_interrupt_set`."""
    _setter.append(setter)
    enable()
    os.register_at_fork(after_in_child=enable)


def enable() -> None:
    """Register the callback, if this is the main thread: Python runs handlers only there."""
    if threading.current_thread() is threading.main_thread():
        _setter[0](_callback, None)


def raise_pending() -> None:
    if pending and threading.current_thread() is threading.main_thread():
        error = pending.pop()
        pending.clear()
        raise error
