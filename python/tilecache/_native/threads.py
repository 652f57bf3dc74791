"""Thread pools whose tasks run as if their caller ran them, and stop when the pool is left."""

import collections
import functools
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar

from . import lib
from .interrupt import Callback

T = TypeVar("T")

_thread = threading.local()


def count_cpus() -> int:
    """The CPUs that this process may use, although `OMP_PROC_BIND` binds its main thread to one."""
    return int(lib.tilecache_cpus_count())


def set_cancellation(is_cancelled: Callable[[], bool]) -> None:
    """Make this thread's waits in the library, and `check_cancelled`, fail once this is true."""
    _thread.is_cancelled = is_cancelled
    _thread.callback = Callback(lambda _: is_cancelled())
    lib.tilecache_interrupt_set(_thread.callback, None)


def check_cancelled() -> None:
    """Raise if nobody wants the result of this thread's task any more."""
    if hasattr(_thread, "is_cancelled") and _thread.is_cancelled():
        raise CancelledError


class TorchModes(NamedTuple):
    """The settings that PyTorch keeps for each thread, and that a user's callback may depend on."""

    has_grad: bool
    is_inference: bool
    #: The current GPU, or None if the process has not used one.
    gpu: int | None

    @classmethod
    def current(cls) -> "TorchModes | None":
        """This thread's settings, or None if the program does not use PyTorch."""
        torch: Any = sys.modules.get("torch")
        if torch is None:
            return None
        gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
        return cls(torch.is_grad_enabled(), torch.is_inference_mode_enabled(), gpu)


def call_with(modes: TorchModes | None, work: Callable[[], T]) -> T:
    if modes is None:
        return work()
    import torch

    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(modes.is_inference))
        stack.enter_context(torch.set_grad_enabled(modes.has_grad))
        if modes.gpu is not None:
            # Leave the GPU current: switching back would create a context on GPU 0.
            torch.cuda.set_device(modes.gpu)
        return work()


def run_ahead(items: Iterator[T], count: int) -> Generator[T, None, None]:
    """Stay `count` items ahead of the consumer. An error is raised after all earlier items."""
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


class _CallersPool(ThreadPoolExecutor):
    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        work = functools.partial(function, *arguments, **keywords)
        return super().submit(call_with, TorchModes.current(), work)


@contextmanager
def thread_pool(
    threads: int, name: str, prepare: Callable[[], None] = lambda: None, waits: bool = False
) -> Iterator[ThreadPoolExecutor]:
    """Each thread first calls `prepare`. With `waits`, leaving waits for the cancelled tasks."""
    process = os.getpid()
    cancelled = threading.Event()

    def start_thread() -> None:
        lib.tilecache_thread_unbind()
        set_cancellation(cancelled.is_set)
        prepare()

    pool = _CallersPool(threads, name, start_thread)
    try:
        yield pool
    finally:
        # A forked child has none of the threads, and may have inherited their locks.
        if os.getpid() == process:
            cancelled.set()
            # The garbage collector can close a pool's owner on one of the pool's own threads.
            is_own_thread = getattr(_thread, "is_cancelled", None) == cancelled.is_set
            pool.shutdown(waits and not is_own_thread, cancel_futures=True)
