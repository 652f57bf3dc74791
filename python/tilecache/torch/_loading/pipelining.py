"""Starts on batches before they are asked for."""

import collections
import ctypes
import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from ..._errors import InvalidArgumentError

T = TypeVar("T")


def ahead(items: Iterator[T], count: int) -> Generator[T, None, None]:
    """Take `count` items early. An error still comes only after all that went before it."""
    taken: collections.deque[T] = collections.deque()
    try:
        for item in items:
            taken.append(item)
            if len(taken) > count:
                yield taken.popleft()
    except Exception:
        yield from taken
        raise
    while taken:
        yield taken.popleft()


def refuse_fork(process: int, option: str) -> None:
    """Fail in a child of the process that began a pass."""
    if os.getpid() != process:
        raise InvalidArgumentError(
            f"a pass with {option} cannot go on in a forked child: start a new pass there"
        )


def _use_one_core() -> None:
    """As in a DataLoader's workers. `torch.set_num_threads` would change the whole process."""
    # This makes PyTorch set the thread up now, and not over our choice.
    torch.get_num_threads()
    if set_threads := getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", None):
        set_threads(1)


def on_threads(tasks: Iterator[Callable[[], T]], threads: int) -> Generator[T, None, None]:
    """The results of the tasks, in order."""
    process = os.getpid()
    pool = ThreadPoolExecutor(threads, "tilecache-transform", _use_one_core)
    try:
        for future in ahead(map(pool.submit, tasks), threads):
            yield future.result()
            # Its transforms were left half done.
            refuse_fork(process, "transform_threads")
    finally:
        if os.getpid() == process:
            pool.shutdown(wait=False, cancel_futures=True)
