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
from ..._reading.pipeline import Allocator, Group, read_batches
from ..._sampling.order import Chunk, single_batches, whole_batches, with_keys
from ..._sampling.permutation import location_keys
from ...transforms._draws import SampleContext
from .._datasets import items
from .._datasets.dataset_base import indexes_of
from .._datasets.patch_dataset import PatchDataset, has_custom_items
from .._datasets.transforms import collate
from . import bags, devices
from .buffers import RecycledTensors, pinned_tensor
from .pipelining import refuse_fork, run_on_threads
from .workers import run_in_processes

#: The Python work that remains for one batch, such as its transform. Returns the batch.
FinishBatch = Callable[[], Any]
Regroup = Callable[[Iterator[Chunk], int, bool], Iterator[Chunk]]


@dataclass(frozen=True)
class BatchMaker:
    """The Python work for a batch. It can be sent to a worker process."""

    dataset: PatchDataset
    channels_first: bool
    collate_fn: Callable[[list[Any]], Any] | None
    #: The number of consecutive samples that make one item, or None for an item of each.
    bag: int | None = None

    @property
    def only_reads(self) -> bool:
        """Whether the pixels that are read are the batch's tensors, with no work left to do."""
        is_plain = items.is_native(self.dataset, self.dataset._stages())
        return is_plain and not has_custom_items(self.dataset) and self.collate_fn is None

    def finish(self, read: items.ReadSamples) -> Any:
        dataset, size = self.dataset, self.bag
        if self.collate_fn is None:
            columns = items.as_columns(dataset, read)
            return items.unwrapped(bags.fold(columns, dataset, size) if size else columns)
        if size is None:
            return self.collate_fn(items.as_items(dataset, read))
        parts = (read.part(slice(at, at + size)) for at in range(0, len(read.samples.slide), size))
        each = (bags.as_item(items.as_columns(dataset, part), dataset) for part in parts)
        return self.collate_fn(list(map(items.unwrapped, each)))

    def read_and_finish(self, chunk: Chunk) -> Any:
        if not has_custom_items(self.dataset):
            return self.finish(items.read(self.dataset, chunk, self.channels_first))
        with SampleContext(None if chunk.keys is None else int(chunk.keys[0])):
            own_items = self.dataset.__getitems__(indexes_of(chunk))
        return (self.collate_fn or collate)(own_items)


@dataclass(frozen=True)
class BatchReader:
    maker: BatchMaker
    #: The number of samples in a batch.
    batch_size: int
    drop_last: bool
    pin_memory: bool
    device: torch.device | None
    transform_threads: int
    num_workers: int
    batch_transform: Callable[[Any], Any] | None
    buffers: RecycledTensors
    #: Whether a sample's native draws follow from its location, and not from its position.
    keys_by_location: bool = False

    def batches(self, chunks: Iterator[Chunk], key: int, start: int) -> Generator[Any, None, None]:
        """`start` is the first sample's position in its epoch. With `key`, it seeds all draws."""

        def keyed(regroup: Regroup) -> Iterator[Chunk]:
            groups = regroup(chunks, self.batch_size, self.drop_last)
            if not self.keys_by_location:
                return with_keys(groups, key, start)
            column = self.maker.dataset._table.locations
            return (it._replace(keys=location_keys(column.take(it.rows), key)) for it in groups)

        with ExitStack() as stack:
            if self.num_workers and not self.maker.only_reads:
                # Tasks wait long for a worker, so prefetching them would only evict other tiles.
                tasks = keyed(single_batches)
                arguments = self.num_workers, key, start, self.pin_memory, self.device
                batches = run_in_processes(self.maker.read_and_finish, tasks, *arguments)
            else:
                is_custom = has_custom_items(self.maker.dataset)
                steps = (
                    self._custom_steps(keyed(single_batches))
                    if is_custom
                    else self._finishing_steps(keyed(whole_batches))
                )
                stack.enter_context(closing(steps))
                batches = run_on_threads(steps, self.transform_threads)
            stack.enter_context(closing(batches))
            if self.device is not None:
                batches = devices.to_device(batches, self.device)
            yield from map(self.batch_transform, batches) if self.batch_transform else batches

    def _custom_steps(self, batches: Iterator[Chunk]) -> Generator[FinishBatch, None, None]:
        """For a subclass that reads its own items."""

        def prefetch(batch: Chunk) -> Chunk:
            items.prefetch(self.maker.dataset, batch)
            return batch

        for batch in run_ahead(map(prefetch, batches), 1):
            yield functools.partial(self._pinned, self.maker.read_and_finish, batch)

    def _finishing_steps(self, groups: Iterator[Chunk]) -> Generator[FinishBatch, None, None]:
        with closing(self._read(groups)) as batches:
            for read in batches:
                yield functools.partial(self._pinned, self.maker.finish, read)

    def _pinned(self, make: Callable[[Any], Any], source: object) -> Any:
        batch = make(source)
        return devices.pinned(batch, self.device) if self.pin_memory else batch

    def _read(self, groups: Iterator[Chunk]) -> Generator[items.ReadSamples, None, None]:
        """Read all outputs of the samples through one pipeline, straight into new tensors."""
        table, channels_first = self.maker.dataset._table, self.maker.channels_first
        spec = self.maker.dataset._spec(channels_first)
        stages = self.maker.dataset._stages()
        pins = self.pin_memory and self.maker.only_reads

        def request(group: Chunk) -> Group:
            samples = table.lookup(group.rows, group.locations)
            outputs = items.output_requests(spec, stages, samples, group.is_dense, group.keys)
            return Group(outputs, group.keys, samples)

        allocate: Allocator[torch.Tensor] = (
            functools.partial(pinned_tensor, self.device) if pins else self.buffers
        )
        threads = max(1, (os.cpu_count() or 1) // ranks_on_machine())
        process = os.getpid()
        batches = read_batches(map(request, groups), self.batch_size, allocate, threads)
        with closing(batches):
            for (_, keys, samples), part, pixels, errors in batches:
                own_keys = None if keys is None else keys[part]
                yield items.ReadSamples(
                    samples.part(part), pixels, errors, channels_first, stages, own_keys
                )
                # A forked child does not get its own copy of pinned memory.
                if pins:
                    refuse_fork(process, "pinned memory")
