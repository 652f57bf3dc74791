"""Threads that stop waiting inside the library once their caller has given up, as on Ctrl-C."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ._interrupt import Check
from ._native import lib


@contextmanager
def thread_pool(threads: int, name: str) -> Iterator[ThreadPoolExecutor]:
    is_over = threading.Event()
    # Each thread holds its arguments, and so keeps the check alive.
    check = Check(lambda _: is_over.is_set())
    pool = ThreadPoolExecutor(threads, name, lib.tilecache_interrupt_set, (check, None))
    try:
        yield pool
    finally:
        is_over.set()
        pool.shutdown(wait=False, cancel_futures=True)
