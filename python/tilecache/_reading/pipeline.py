"""Drives the library's sample pipeline, which reads a stream of batches on its own threads."""

import collections
import ctypes
from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .. import _native
from .._common.arguments import Array
from .._native import PipelineHandle, call, check, lib
from .native_transform import buffers_of
from .outputs import OutputRequest
from .request import PatchErrors, patch_errors

Buffer = TypeVar("Buffer")

#: Makes a buffer of a shape and a type. The first argument numbers the buffers of one batch.
#: Returns the buffer, and a NumPy view of its memory.
Allocator = Callable[[int, tuple[int, ...], np.dtype[Any]], tuple[Buffer, Array]]

# Batches are pushed in bursts, which costs the calling thread less than one push for each batch.
_SAMPLES_PER_BURST = 1024


class Group(NamedTuple):
    """Consecutive samples, which make one or more batches."""

    outputs: list[OutputRequest]
    #: A contiguous 64-bit integer for each sample, if an output has a transform.
    keys: Array | None = None
    #: The caller's own data about the samples.
    tag: Any = None


class _Batch(NamedTuple):
    group: Group
    #: The batch's samples among those of the group, and their patches in the C ABI's form.
    samples: slice
    patches: Array


def _split(groups: Iterator[Group], batch_size: int) -> Generator[_Batch, None, None]:
    for group in groups:
        for first in range(0, len(group.outputs[0].request), batch_size):
            samples = slice(first, first + batch_size)
            columns = [output.request.patches[samples] for output in group.outputs]
            patches = np.empty((len(columns[0]), len(columns)), _native.PATCH)
            for at, column in enumerate(columns):
                patches[:, at] = column
            yield _Batch(group, samples, patches)


class _Pipeline(Generic[Buffer]):
    def __init__(self, outputs: list[OutputRequest], max_threads: int) -> None:
        native = (_native.Output * len(outputs))(
            *(it.as_native(with_hints=False) for it in outputs)
        )
        arguments = outputs[0].request.connection._handle, native, len(native), max_threads
        self.handle = call(PipelineHandle, lib.tilecache_pipeline_start, *arguments)
        self.handle.lent = collections.deque()
        #: The batches that were pushed and not yet taken back.
        self.queued: collections.deque[_Batch] = collections.deque()

    def has_room(self) -> bool:
        return call(ctypes.c_bool, lib.tilecache_pipeline_has_room, self.handle).value

    def push(self, batch: _Batch) -> None:
        (outputs, keys, _), samples, patches = batch
        arrays = patches.ctypes.data, None if keys is None else keys[samples].ctypes.data
        in_blocks = outputs[0].request.in_blocks
        check(lib.tilecache_pipeline_push(self.handle, *arrays, len(patches), in_blocks))
        self.queued.append(batch)

    def lend_buffers(self, allocate: Allocator[Buffer]) -> None:
        while count := call(ctypes.c_size_t, lib.tilecache_pipeline_get_wanted, self.handle).value:
            group, samples, _ = self.queued[len(self.handle.lent)]
            views = (view for output in group.outputs for view in output.layouts_of(samples.start))
            made = [allocate(at, (count, *shape), dtype) for at, (shape, dtype) in enumerate(views)]
            self.handle.lent.append([buffer for buffer, _ in made])
            buffers = buffers_of([array for _, array in made])
            check(lib.tilecache_pipeline_lend(self.handle, buffers, len(made)))

    def take_back(self) -> tuple[Group, slice, list[Buffer], PatchErrors]:
        group, samples, patches = self.queued.popleft()
        fills_errors = group.outputs[0].request.fills_errors
        statuses = np.empty(len(patches), np.intc) if fills_errors else None
        address = None if statuses is None else statuses.ctypes.data
        call(ctypes.c_size_t, lib.tilecache_pipeline_take_back, self.handle, address)
        errors = {} if statuses is None else patch_errors(statuses)
        return group, samples, self.handle.lent.popleft(), errors


def read_batches(
    groups: Iterator[Group],
    batch_size: int,
    allocate: Allocator[Buffer],
    max_threads: int = 0,
) -> Generator[tuple[Group, slice, list[Buffer], PatchErrors], None, None]:
    """Read groups of samples in batches, which never span two groups.

    Each result has the batch's group, its slice of the group, a buffer for each view of each
    output, and the errors. An error in `groups` is raised after all the batches before it.
    """
    batches = _split(groups, batch_size)
    if (first := next(batches, None)) is None:
        return
    pipeline = _Pipeline[Buffer](first.group.outputs, max_threads)
    failure = None

    def feed() -> None:
        nonlocal failure
        try:
            while pipeline.has_room():
                for _ in range(max(1, _SAMPLES_PER_BURST // batch_size)):
                    pipeline.push(next(batches))
        except Exception as error:
            failure = None if isinstance(error, StopIteration) else error
            check(lib.tilecache_pipeline_finish(pipeline.handle))
        pipeline.lend_buffers(allocate)

    try:
        pipeline.push(first)
        feed()
        while pipeline.queued:
            result = pipeline.take_back()
            feed()
            yield result
    finally:
        # A traceback would otherwise keep the pipeline alive, with its threads and prefetches.
        pipeline.handle.close_now()
    if failure:
        raise failure
