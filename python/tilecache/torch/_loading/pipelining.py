"""Starts work on batches before the caller asks for them."""

import ctypes
import os
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

import torch

from ..._errors import InvalidArgumentError
from ..._native.threads import run_ahead, thread_pool

T = TypeVar("T")


def refuse_fork(process: int, option: str) -> None:
    """Raise in a forked child of `process`, which is the id of the process that began the pass."""
    if os.getpid() != process:
        raise InvalidArgumentError(
            f"a pass with {option} cannot go on in a forked child: start a new pass there"
        )


def _use_one_core() -> None:
    """Limit this thread to one OpenMP thread. `torch.set_num_threads` would affect them all."""
    # Trigger PyTorch's lazy set-up of this thread now, or it would later undo our setting.
    torch.get_num_threads()
    if set_threads := getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", None):
        set_threads(1)


def run_on_threads(tasks: Iterator[Callable[[], T]], threads: int) -> Generator[T, None, None]:
    """Run the tasks on a thread pool, or with no `threads` on this thread. Yield results in order.

    Closing the generator stops the tasks at their next sample, and waits for that.
    """
    if not threads:
        yield from (task() for task in tasks)
        return
    process = os.getpid()
    with thread_pool(threads, "tilecache-transform", _use_one_core, waits=True) as pool:
        for future in run_ahead(map(pool.submit, tasks), threads):
            yield future.result()
            # A forked child has none of the pool's threads, so their tasks would never finish.
            refuse_fork(process, "transform_threads")
