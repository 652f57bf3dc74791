"""Reading many patches at once."""

import itertools
from collections.abc import Generator, Iterable
from typing import Any, Literal, NamedTuple, TypedDict, overload

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from .._common.arguments import Array, check_int, check_keywords
from .._errors import InvalidArgumentError
from .connection import Connection
from .image import Image
from .outputs import OutputRequest
from .pipeline import Group, read_batches
from .request import BatchRequest, ImageTable, OnError, PatchErrors
from .scaling import Resample, advise_tolerance

Slides = Image | Iterable[Image]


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
    group = Group([OutputRequest(request)])
    stream = read_batches(iter([group]), check_batch_size(batch_size), _new_array)
    return (
        FilledBatch(pixels, errors) if request.fills_errors else pixels
        for _, _, [pixels], errors in stream
    )


def check_batch_size(batch_size: int) -> int:
    if check_int(batch_size, "batch size") < 1:
        raise InvalidArgumentError(f"the batch size must be positive, not {batch_size}")
    return int(batch_size)


def _new_array(_: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    array = np.empty(shape, dtype)
    return array, array
