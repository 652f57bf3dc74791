"""Turns the chunks of an order into a loader's batches."""

import functools
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import torch

from ..._common.launcher import ranks_on_machine
from ..._native.threads import run_ahead
from ..._reading.pipeline import Allocator, read_batches
from ..._reading.request import BatchRequest
from ..._sampling.order import Chunk, single_batches, whole_batches
from ..._sampling.table import Samples
from .._datasets import items
from .._datasets.dataset_base import indexes_of
from .._datasets.patch_dataset import PatchDataset
from .._datasets.transforms import collate
from . import devices
from .buffers import RecycledTensors, pinned_tensor
from .pipelining import refuse_fork, run_on_threads
from .workers import run_in_processes

#: The Python work that remains for one batch, such as its transform. Returns the batch.
FinishBatch = Callable[[], Any]


def has_custom_items(dataset: PatchDataset) -> bool:
    return type(dataset).__getitems__ is not PatchDataset.__getitems__


@dataclass(frozen=True)
class BatchMaker:
    """The Python work for a batch. It can be sent to a worker process."""

    dataset: PatchDataset
    channels_first: bool
    collate_fn: Callable[[list[Any]], Any] | None

    @property
    def only_reads(self) -> bool:
        """Whether the pixels that are read are the batch's tensors, with no work left to do."""
        is_plain = items.is_untransformed(self.dataset) and not has_custom_items(self.dataset)
        return is_plain and self.collate_fn is None

    def finish(self, read: items.ReadSamples) -> Any:
        if self.collate_fn is None:
            return items.as_batch(self.dataset, read)
        return self.collate_fn(items.as_items(self.dataset, read))

    def read_and_finish(self, chunk: Chunk) -> Any:
        if has_custom_items(self.dataset):
            return (self.collate_fn or collate)(self.dataset.__getitems__(indexes_of(chunk)))
        return self.finish(items.read(self.dataset, chunk, self.channels_first))


@dataclass(frozen=True)
class BatchReader:
    maker: BatchMaker
    batch_size: int
    drop_last: bool
    pin_memory: bool
    device: torch.device | None
    transform_threads: int
    num_workers: int
    batch_transform: Callable[[Any], Any] | None
    buffers: RecycledTensors

    def batches(self, chunks: Iterator[Chunk], key: int, start: int) -> Generator[Any, None, None]:
        """`start` is the first sample's position in its epoch. With `key`, it seeds the workers."""
        with ExitStack() as stack:
            if self.num_workers and not self.maker.only_reads:
                # Tasks wait long for a worker, so prefetching them would only evict other tiles.
                tasks = single_batches(chunks, self.batch_size, self.drop_last)
                arguments = self.num_workers, key, start, self.pin_memory, self.device
                batches = run_in_processes(self.maker.read_and_finish, tasks, *arguments)
            else:
                steps = stack.enter_context(closing(self._finishing_steps(chunks)))
                batches = run_on_threads(steps, self.transform_threads)
            stack.enter_context(closing(batches))
            if self.device is not None:
                batches = devices.to_device(batches, self.device)
            yield from map(self.batch_transform, batches) if self.batch_transform else batches

    def _finishing_steps(self, chunks: Iterator[Chunk]) -> Generator[FinishBatch, None, None]:
        if has_custom_items(self.maker.dataset):

            def prefetch(batch: Chunk) -> Chunk:
                items.prefetch(self.maker.dataset, batch)
                return batch

            own_batches = single_batches(chunks, self.batch_size, self.drop_last)
            for batch in run_ahead(map(prefetch, own_batches), 1):
                yield functools.partial(self._pinned, self.maker.read_and_finish, batch)
            return
        with closing(self._read(chunks)) as batches:
            for read in batches:
                yield functools.partial(self._pinned, self.maker.finish, read)

    def _pinned(self, make: Callable[[Any], Any], source: object) -> Any:
        batch = make(source)
        return devices.pinned(batch, self.device) if self.pin_memory else batch

    def _read(self, chunks: Iterator[Chunk]) -> Generator[items.ReadSamples, None, None]:
        """Read all outputs of the samples through one pipeline, straight into new tensors."""
        table, channels_first = self.maker.dataset._table, self.maker.channels_first
        spec = self.maker.dataset._spec(channels_first)
        pins = self.pin_memory and self.maker.only_reads

        def requests(group: Chunk) -> tuple[list[BatchRequest], Samples]:
            samples = table.lookup(group.rows, group.locations)
            return spec.requests(samples, group.is_dense), samples

        allocate: Allocator[torch.Tensor] = (
            functools.partial(pinned_tensor, self.device) if pins else self.buffers
        )
        groups = map(requests, whole_batches(chunks, self.batch_size, self.drop_last))
        threads = max(1, (os.cpu_count() or 1) // ranks_on_machine())
        process = os.getpid()
        with closing(read_batches(groups, self.batch_size, allocate, threads)) as batches:
            for samples, part, pixels, errors in batches:
                yield items.ReadSamples(samples.part(part), pixels, errors, channels_first)
                # A forked child does not get its own copy of pinned memory.
                if pins:
                    refuse_fork(process, "pinned memory")
