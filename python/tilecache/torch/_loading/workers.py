"""Makes batches in worker processes. A DataLoader manages the processes and their shared memory."""

import ctypes
import functools
import multiprocessing
import os
import random
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ..._native.threads import TorchModes, call_with, check_cancelled, set_cancellation
from ..._sampling.order import Chunk
from ..._sampling.permutation import derive_key
from . import devices
from .pipelining import refuse_fork


class _Task(NamedTuple):
    samples: Chunk
    seed: int
    modes: TorchModes | None


class _Worker(Dataset[Any]):
    """A dataset whose indexes are tasks, and whose items are whole batches."""

    def __init__(self, make: Callable[[Chunk], Any]) -> None:
        self._make = make
        self.is_cancelled = multiprocessing.RawValue(ctypes.c_bool)

    def start(self, _: int) -> None:
        set_cancellation(lambda: bool(self.is_cancelled.value))

    def __getitem__(self, task: _Task) -> Any:
        check_cancelled()
        # Seeds follow from the batch's position, so the number of workers cannot change a draw.
        torch.default_generator.manual_seed(task.seed)
        random.seed(task.seed)
        np.random.seed(divmod(task.seed, 2**32))
        return call_with(task.modes, functools.partial(self._make, task.samples))


def _unchanged(batch: Any) -> Any:
    return batch


def run_in_processes(
    make: Callable[[Chunk], Any],
    batches: Iterator[Chunk],
    workers: int,
    key: int,
    start: int,
    pin_memory: bool,
    device: torch.device | None,
) -> Generator[Any, None, None]:
    """Yield `make(batch)` in order. `start` is the first sample's position in its epoch."""
    failure = None

    def tasks(position: int) -> Iterator[_Task]:
        nonlocal failure
        try:
            for batch in batches:
                modes = TorchModes.current()
                # A forked process cannot use CUDA.
                yield _Task(batch, derive_key(key, position), modes and modes._replace(gpu=None))
                position += len(batch.rows)
        except Exception as error:
            # The batches before the error come first.
            failure = error

    worker = _Worker(make)
    loader = DataLoader(
        worker,
        batch_size=None,
        sampler=tasks(start),
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=pin_memory,
        worker_init_fn=worker.start,
        # Otherwise each pass would draw a seed from the user's generator.
        generator=torch.Generator(),
    )
    process = os.getpid()
    with devices.as_current(device):
        results: Any = iter(loader)
    try:
        for result in results:
            yield result
            refuse_fork(process, "num_workers")
    finally:
        if os.getpid() == process:
            worker.is_cancelled.value = True
            # A traceback would otherwise keep the workers alive.
            results._shutdown_workers()
    if failure:
        raise failure
