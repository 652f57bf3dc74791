"""Reading many patches at once."""

import ctypes
import itertools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, overload

from numpy.typing import ArrayLike
from typing_extensions import Unpack

from .._common.arguments import Array, check_int, check_keywords
from .._errors import InvalidArgumentError
from .._native import BatchesHandle, call, check, lib
from .connection import Connection
from .image import Image
from .request import BatchRequest, ImageTable, OnError, PatchErrors
from .scaling import Resample, advise_tolerance

Slides = Image | Iterable[Image]

# A native iterator copies its list of patches, so a long list is split into windows of this size.
_WINDOW_PATCHES = 2**16


class FilledBatch(NamedTuple):
    """The result of `on_error="fill"`: the pixels, and each failed patch's error by its index."""

    pixels: Array
    errors: PatchErrors


class ReadOptions(TypedDict, total=False):
    """The keywords that `read_batch`, `batches` and `prefetch` share."""

    mpp: ArrayLike | None
    mpp_tolerance: float
    resample: Resample
    plane: ArrayLike
    fill: ArrayLike | None
    channels_first: bool


def make_request(
    slides: Slides,
    locations: ArrayLike,
    size: ArrayLike,
    level: ArrayLike,
    on_error: OnError,
    cache: Connection | None,
    options: ReadOptions,
) -> BatchRequest:
    check_keywords(options, ReadOptions)
    images = ImageTable([slides] if isinstance(slides, Image) else list(slides))
    which = 0 if isinstance(slides, Image) else None
    request = BatchRequest(
        images, which, locations, size, level, on_error=on_error, cache=cache, **options
    )
    if options.get("mpp") is not None and not options.get("mpp_tolerance"):
        reads = zip(itertools.cycle(images.images), request.patches["mpp"].tolist())
        advise_tolerance(request.connection, reads, request.size[:2])
    return request


@overload
def read_batch(
    slides: Slides,
    locations: ArrayLike,
    size: ArrayLike,
    level: ArrayLike = 0,
    out: Array | None = None,
    *,
    on_error: Literal["raise"] = "raise",
    cache: Connection | None = None,
    **options: Unpack[ReadOptions],
) -> Array: ...
@overload
def read_batch(
    slides: Slides,
    locations: ArrayLike,
    size: ArrayLike,
    level: ArrayLike = 0,
    out: Array | None = None,
    *,
    on_error: Literal["fill"],
    cache: Connection | None = None,
    **options: Unpack[ReadOptions],
) -> FilledBatch: ...
def read_batch(
    slides: Slides,
    locations: ArrayLike,
    size: ArrayLike,
    level: ArrayLike = 0,
    out: Array | None = None,
    *,
    on_error: OnError = "raise",
    cache: Connection | None = None,
    **options: Unpack[ReadOptions],
) -> Array | FilledBatch:
    """Read patches in one call, as (n, height, width, channels), or (n, channels, i, j, k).

    `slides` (or volumes), `level`, `mpp` and `plane` are each one value, or one for each location.
    The other options are `mpp_tolerance`, `resample`, `fill` and `channels_first`. With
    `on_error="fill"`, a patch that cannot be read because of its file is filled instead, and the
    result is a `FilledBatch`. `cache` replaces the cache that opened the first slide.
    """
    return read_request(make_request(slides, locations, size, level, on_error, cache, options), out)


def read_request(request: BatchRequest, out: Array | None) -> Array | FilledBatch:
    out = request.output(len(request), out)
    errors = request.read(out)
    return FilledBatch(out, errors) if request.fills_errors else out


def prefetch(
    slides: Slides,
    locations: ArrayLike,
    size: ArrayLike,
    level: ArrayLike = 0,
    *,
    on_error: OnError = "raise",
    cache: Connection | None = None,
    **options: Unpack[ReadOptions],
) -> int:
    """Queue patches for decoding at low priority, and return at once.

    Patches are queued in order until they would fill half the arena. Returns how many were queued.
    """
    return make_request(slides, locations, size, level, on_error, cache, options).prefetch()


def batches(
    slides: Slides,
    locations: ArrayLike,
    size: ArrayLike,
    level: ArrayLike = 0,
    batch_size: int = 64,
    *,
    on_error: OnError = "raise",
    cache: Connection | None = None,
    **options: Unpack[ReadOptions],
) -> Generator[Any, None, None]:
    """Yield what `read_batch` returns, batch by batch and in order, while threads read ahead.

    Each batch is a new array. Closing or dropping the iterator cancels the reads in flight.
    """
    if not isinstance(slides, Image) and not (slides := list(slides)):
        return (nothing for nothing in slides)
    request = make_request(slides, locations, size, level, on_error, cache, options)
    stream = _stream_in_windows(request, check_batch_size(batch_size))
    return (batch if request.fills_errors else batch.pixels for batch in stream)


def check_batch_size(batch_size: int) -> int:
    if check_int(batch_size, "batch size") < 1:
        raise InvalidArgumentError(f"the batch size must be positive, not {batch_size}")
    return int(batch_size)


def window_size(batch_size: int) -> int:
    """The number of patches in a window, which is a whole number of batches."""
    return batch_size * max(1, _WINDOW_PATCHES // batch_size)


def batch_sizes(count: int, batch_size: int) -> list[int]:
    """Split `count` patches into batches, of which only the last may be short."""
    return [min(batch_size, count - first) for first in range(0, count, batch_size)]


def _stream_in_windows(
    request: BatchRequest, batch_size: int
) -> Generator[FilledBatch, None, None]:
    window = window_size(batch_size)
    for first in range(0, len(request), window):
        sizes = batch_sizes(min(window, len(request) - first), batch_size)
        yield from stream_batches(request, sizes, request.output, first)


def stream_batches(
    request: BatchRequest, sizes: Sequence[int], allocate: Callable[[int], Array], first: int = 0
) -> Generator[FilledBatch, None, None]:
    """Yield batches of these sizes. `allocate(n)` returns an array for n patches."""
    iterator = request.start(sizes, first)
    try:
        _lend_buffers(iterator, allocate)
        while iterator.lent:
            batch = FilledBatch(*request.take_back(iterator))
            _lend_buffers(iterator, allocate)
            yield batch
    finally:
        # A traceback would otherwise keep the iterator alive, with its threads and prefetches.
        iterator.close_now()


def _lend_buffers(iterator: BatchesHandle, allocate: Callable[[int], Array]) -> None:
    while count := call(ctypes.c_size_t, lib.tilecache_batches_get_wanted, iterator).value:
        out = allocate(count)
        iterator.lent.append(out)
        check(lib.tilecache_batches_lend(iterator, out.ctypes.data, out.nbytes))
