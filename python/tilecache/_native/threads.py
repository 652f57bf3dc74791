"""A thread pool whose waits inside the library are cancelled when it is left, as on Ctrl-C."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from . import lib
from .interrupt import Callback


@contextmanager
def thread_pool(threads: int, name: str) -> Iterator[ThreadPoolExecutor]:
    cancelled = threading.Event()
    # Each thread holds its initializer's arguments, which keeps the callback alive.
    check = Callback(lambda _: cancelled.is_set())
    pool = ThreadPoolExecutor(threads, name, lib.tilecache_interrupt_set, (check, None))
    try:
        yield pool
    finally:
        cancelled.set()
        pool.shutdown(wait=False, cancel_futures=True)
