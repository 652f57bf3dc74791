"""Reads a loader's batches, and takes them to its device."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._common.arguments import Array
from ..._reading.batches import batch_sizes, stream_batches, window_size
from ..._reading.request import BatchRequest, PatchErrors
from .._datasets.patch_dataset import PatchDataset
from .._datasets.patch_table import InBlocks
from .._datasets.transforms import collate
from . import devices
from .pipelining import on_threads, refuse_fork

#: What is left to do in Python for one batch.
Task = Callable[[], Any]


class Stretch(NamedTuple):
    """Patches that the library is given at once, and the sizes of their batches."""

    dataset: PatchDataset
    indexes: list[int]
    sizes: list[int]


def plain(index: int) -> int:
    """NumPy's and PyTorch's numbers become Python's, and an index of blocks stays one."""
    return index if isinstance(index, InBlocks) else int(index)


def is_subclassed(dataset: PatchDataset) -> bool:
    return type(dataset).__getitems__ is not PatchDataset.__getitems__


def stretches(
    dataset: PatchDataset, order: Iterator[int], batch_size: int, drop_last: bool = False
) -> Iterator[Stretch]:
    while indexes := list(itertools.islice(order, window_size(batch_size))):
        if drop_last:
            del indexes[len(indexes) // batch_size * batch_size :]
        yield Stretch(dataset, indexes, batch_sizes(len(indexes), batch_size))


@dataclass(frozen=True)
class Reader:
    channels_first: bool
    pin_memory: bool
    device: torch.device | None
    transform_threads: int

    def batches(self, work: Iterator[Stretch]) -> Generator[Any, None, None]:
        with ExitStack() as stack:
            tasks = stack.enter_context(closing(self._tasks(work)))
            batches = (task() for task in tasks)
            if self.transform_threads:
                batches = stack.enter_context(closing(on_threads(tasks, self.transform_threads)))
            yield from batches if self.device is None else devices.moved(batches, self.device)

    def _tasks(self, work: Iterator[Stretch]) -> Generator[Task, None, None]:
        for dataset, indexes, sizes in work:
            spans = list(itertools.pairwise([0, *itertools.accumulate(sizes)]))
            if is_subclassed(dataset):
                indexes = list(map(plain, indexes))
                for first, end in spans:
                    yield functools.partial(self._collated, dataset, indexes, first, end)
                continue
            with ExitStack() as stack:
                streams = [
                    stack.enter_context(closing(self._tensors(dataset, request, sizes)))
                    for request in dataset._requests(indexes, self.channels_first)
                ]
                for first, end in spans:
                    own = np.array(indexes[first:end], np.int64)
                    yield functools.partial(self._batch, dataset, own, list(map(next, streams)))

    def _collated(self, dataset: PatchDataset, indexes: list[int], first: int, end: int) -> Any:
        items = dataset.__getitems__(indexes[first:end])
        dataset._prefetch(indexes[end : 2 * end - first])
        batch = collate(items)
        return devices.pinned(batch, self.device) if self.pin_memory else batch

    def _tensors(
        self, dataset: PatchDataset, request: BatchRequest, sizes: list[int]
    ) -> Generator[tuple[torch.Tensor, PatchErrors], None, None]:
        dtype = torch.from_numpy(np.empty(0, request.first.dtype)).dtype
        pins = self.pin_memory and dataset._is_as_read()
        # The tensor itself is handed on: PyTorch reuses pinned memory only after its copies end.
        made: collections.deque[torch.Tensor] = collections.deque()

        def allocate(count: int) -> Array:
            shape = count, *request.shape
            with devices.using(self.device):
                made.append(torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pins))
            return made[-1].numpy()

        process = os.getpid()
        with closing(stream_batches(request, sizes, allocate)) as batches:
            for batch in batches:
                yield made.popleft(), batch.errors
                # A child does not get its own copy of pinned memory.
                if pins:
                    refuse_fork(process, "pinned memory")

    def _batch(
        self, dataset: PatchDataset, indexes: Array, parts: list[tuple[torch.Tensor, PatchErrors]]
    ) -> Any:
        pixels = [tensor for tensor, _ in parts]
        if not dataset._is_as_read():
            pixels = collate(dataset._transformed(indexes, pixels))
        columns = pixels + dataset._extras(indexes, [errors for _, errors in parts])
        if self.pin_memory:
            columns = devices.pinned(columns, self.device)
        return columns if len(columns) > 1 else columns[0]
