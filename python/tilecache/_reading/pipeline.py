"""Drives the library's sample pipeline, which reads a stream of batches on its own threads."""

import collections
import ctypes
from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .. import _native
from .._common.arguments import Array
from .._native import PipelineHandle, call, check, lib
from .request import BatchRequest, PatchErrors, patch_errors

Tag = TypeVar("Tag")
Buffer = TypeVar("Buffer")

#: Makes a buffer of a shape and a type. Returns it, and a NumPy view of its memory.
Allocator = Callable[[tuple[int, ...], np.dtype[Any]], tuple[Buffer, Array]]

# Batches are pushed in bursts, which costs the calling thread less than one push for each batch.
_SAMPLES_PER_BURST = 1024


class _Batch(NamedTuple):
    requests: list[BatchRequest]
    #: The batch's samples among those of the requests, and their patches in the C ABI's form.
    samples: slice
    patches: Array
    tag: Any


def _split(
    groups: Iterator[tuple[list[BatchRequest], Tag]], batch_size: int
) -> Generator[_Batch, None, None]:
    for requests, tag in groups:
        for first in range(0, len(requests[0]), batch_size):
            samples = slice(first, first + batch_size)
            patches = np.empty((len(requests[0].patches[samples]), len(requests)), _native.PATCH)
            for output, request in enumerate(requests):
                patches[:, output] = request.patches[samples]
            yield _Batch(requests, samples, patches, tag)


class _Pipeline(Generic[Buffer]):
    def __init__(self, requests: list[BatchRequest], max_threads: int) -> None:
        outputs = (_native.Output * len(requests))(*(request.as_output() for request in requests))
        arguments = requests[0].connection._handle, outputs, len(outputs), max_threads
        self.handle = call(PipelineHandle, lib.tilecache_pipeline_start, *arguments)
        self.handle.lent = collections.deque()
        #: The batches that were pushed and not yet taken back.
        self.queued: collections.deque[_Batch] = collections.deque()

    def has_room(self) -> bool:
        return call(ctypes.c_bool, lib.tilecache_pipeline_has_room, self.handle).value

    def push(self, batch: _Batch) -> None:
        arguments = batch.patches.ctypes.data, len(batch.patches), batch.requests[0].in_blocks
        check(lib.tilecache_pipeline_push(self.handle, *arguments))
        self.queued.append(batch)

    def lend_buffers(self, allocate: Allocator[Buffer]) -> None:
        while count := call(ctypes.c_size_t, lib.tilecache_pipeline_get_wanted, self.handle).value:
            requests, samples, *_ = self.queued[len(self.handle.lent)]
            layouts = (request.layout_of(samples.start) for request in requests)
            made = [allocate((count, *shape), dtype) for shape, dtype in layouts]
            buffers = [_native.Buffer(array.ctypes.data, array.nbytes) for _, array in made]
            self.handle.lent.append([buffer for buffer, _ in made])
            pointers = (_native.Buffer * len(buffers))(*buffers)
            check(lib.tilecache_pipeline_lend(self.handle, pointers, len(buffers)))

    def take_back(self) -> tuple[Any, slice, list[Buffer], PatchErrors]:
        requests, samples, patches, tag = self.queued.popleft()
        statuses = np.empty(len(patches), np.intc)
        call(ctypes.c_size_t, lib.tilecache_pipeline_take_back, self.handle, statuses.ctypes.data)
        errors = patch_errors(statuses) if requests[0].fills_errors else {}
        return tag, samples, self.handle.lent.popleft(), errors


def read_batches(
    groups: Iterator[tuple[list[BatchRequest], Tag]],
    batch_size: int,
    allocate: Allocator[Buffer],
    max_threads: int = 0,
) -> Generator[tuple[Tag, slice, list[Buffer], PatchErrors], None, None]:
    """Read groups of samples in batches, which never span two groups.

    A group has a request for each output, and a tag. Each result has the batch's tag, its slice of
    the group, a buffer for each output and the errors. An error in `groups` is raised after all the
    batches before it.
    """
    batches = _split(groups, batch_size)
    if (first := next(batches, None)) is None:
        return
    pipeline = _Pipeline[Buffer](first.requests, max_threads)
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
