"""Reads a loader's batches, and moves them to its device."""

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
from .._datasets.patch_table import DenseIndex
from .._datasets.transforms import collate
from . import devices
from .pipelining import refuse_fork, run_on_threads

#: The Python work that remains for one batch, such as its transform. Returns the batch.
FinishBatch = Callable[[], Any]


class BatchGroup(NamedTuple):
    """Patches that are submitted to the library together, and the sizes of their batches."""

    dataset: PatchDataset
    indexes: list[int]
    sizes: list[int]


def python_index(index: int) -> int:
    """Convert a NumPy or PyTorch integer to an `int`. A `DenseIndex` keeps its type."""
    return index if isinstance(index, DenseIndex) else int(index)


def has_custom_items(dataset: PatchDataset) -> bool:
    return type(dataset).__getitems__ is not PatchDataset.__getitems__


def batch_groups(
    dataset: PatchDataset, order: Iterator[int], batch_size: int, drop_last: bool = False
) -> Iterator[BatchGroup]:
    while indexes := list(itertools.islice(order, window_size(batch_size))):
        if drop_last:
            del indexes[len(indexes) // batch_size * batch_size :]
        yield BatchGroup(dataset, indexes, batch_sizes(len(indexes), batch_size))


@dataclass(frozen=True)
class BatchReader:
    channels_first: bool
    pin_memory: bool
    device: torch.device | None
    transform_threads: int

    def batches(self, groups: Iterator[BatchGroup]) -> Generator[Any, None, None]:
        with ExitStack() as stack:
            steps = stack.enter_context(closing(self._finishing_steps(groups)))
            batches = (finish() for finish in steps)
            if self.transform_threads:
                batches = stack.enter_context(
                    closing(run_on_threads(steps, self.transform_threads))
                )
            yield from batches if self.device is None else devices.to_device(batches, self.device)

    def _finishing_steps(self, groups: Iterator[BatchGroup]) -> Generator[FinishBatch, None, None]:
        for dataset, indexes, sizes in groups:
            spans = list(itertools.pairwise([0, *itertools.accumulate(sizes)]))
            if has_custom_items(dataset):
                indexes = list(map(python_index, indexes))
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
        pins = self.pin_memory and dataset._is_untransformed()
        # Yield the allocated tensor itself, not a new view of its array: only then does PyTorch
        # delay reusing pinned memory until GPU copies from it have ended.
        allocated: collections.deque[torch.Tensor] = collections.deque()

        def allocate(count: int) -> Array:
            shape = count, *request.shape
            with devices.as_current(self.device):
                allocated.append(torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pins))
            return allocated[-1].numpy()

        process = os.getpid()
        with closing(stream_batches(request, sizes, allocate)) as batches:
            for batch in batches:
                yield allocated.popleft(), batch.errors
                # A forked child does not get its own copy of pinned memory.
                if pins:
                    refuse_fork(process, "pinned memory")

    def _batch(
        self, dataset: PatchDataset, indexes: Array, parts: list[tuple[torch.Tensor, PatchErrors]]
    ) -> Any:
        pixels = [tensor for tensor, _ in parts]
        if not dataset._is_untransformed():
            pixels = collate(dataset._transformed(indexes, pixels))
        columns = pixels + dataset._extra_columns(indexes, [errors for _, errors in parts])
        if self.pin_memory:
            columns = devices.pinned(columns, self.device)
        return columns if len(columns) > 1 else columns[0]
