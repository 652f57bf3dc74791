"""Reading many patches at once."""

import ctypes
import itertools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Literal, NamedTuple, overload

from numpy.typing import ArrayLike

from . import _scale
from ._arguments import Array, index
from ._errors import InvalidArgumentError
from ._image import Image
from ._native import BatchesHandle, check, get, lib
from ._request import Errors, Images, OnError, Request

Slides = Image | Iterable[Image]

# The library copies the patches of an iterator, so it gets them about this many at a time.
_WINDOW = 2**16


class FilledBatch(NamedTuple):
    """What `on_error="fill"` gives: the pixels, and the error of each filled patch by its index."""

    pixels: Array
    errors: Errors


def _request(
    slides: Slides, locations: ArrayLike, size: ArrayLike, level: ArrayLike, **options: Any
) -> Request:
    is_one = isinstance(slides, Image)
    images = Images([slides] if isinstance(slides, Image) else list(slides))
    request = Request(images, 0 if is_one else None, locations, size, level, **options)
    if options.get("mpp") is not None and not options.get("mpp_tolerance"):
        reads = zip(itertools.cycle(images.images), request.patches["mpp"].tolist())
        _scale.advise(request.cache, reads, request.size[:2])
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
    **options: Any,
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
    **options: Any,
) -> FilledBatch: ...
def read_batch(
    slides: Slides,
    locations: ArrayLike,
    size: ArrayLike,
    level: ArrayLike = 0,
    out: Array | None = None,
    *,
    on_error: OnError = "raise",
    **options: Any,
) -> Array | FilledBatch:
    """Read patches in one call, as (n, height, width, channels), or (n, channels, i, j, k).

    `slides` (or volumes) and `level` are one value, or one for each location; so are the options
    `mpp` and `plane`. The other options are `mpp_tolerance`, `resample`, `fill` and
    `channels_first`. With `on_error="fill"`, patches that a file's error spoils are filled, and the
    result is a `FilledBatch`.
    """
    request = _request(slides, locations, size, level, on_error=on_error, **options)
    out = request.output(len(request), out)
    errors = request.read(out)
    return FilledBatch(out, errors) if request.fills_errors else out


def prefetch(
    slides: Slides, locations: ArrayLike, size: ArrayLike, level: ArrayLike = 0, **options: Any
) -> int:
    """Have patches decoded behind all demand, and return at once.

    It takes them in order until they would fill half the arena, and returns how many that is.
    """
    return _request(slides, locations, size, level, **options).prefetch()


def batches(
    slides: Slides,
    locations: ArrayLike,
    size: ArrayLike,
    level: ArrayLike = 0,
    batch_size: int = 64,
    **options: Any,
) -> Generator[Any, None, None]:
    """Yield what `read_batch` would, batch by batch and in order, while threads read the next.

    Each batch is a new array. Closing or dropping the iterator cancels what is under way.
    """
    if not isinstance(slides, Image) and not (slides := list(slides)):
        return (nothing for nothing in slides)
    request = _request(slides, locations, size, level, **options)
    found = _in_windows(request, check_batch_size(batch_size))
    return (batch if request.fills_errors else batch.pixels for batch in found)


def check_batch_size(batch_size: int) -> int:
    if index(batch_size, "batch size") < 1:
        raise InvalidArgumentError(f"the batch size must be positive, not {batch_size}")
    return int(batch_size)


def window_of(batch_size: int) -> int:
    return batch_size * max(1, _WINDOW // batch_size)


def sizes_of(count: int, batch_size: int) -> list[int]:
    """Those of the batches that `count` patches make."""
    return [min(batch_size, count - first) for first in range(0, count, batch_size)]


def _in_windows(request: Request, batch_size: int) -> Generator[FilledBatch, None, None]:
    window = window_of(batch_size)
    for first in range(0, len(request), window):
        sizes = sizes_of(min(window, len(request) - first), batch_size)
        yield from stream(request, sizes, request.output, first)


def stream(
    request: Request, sizes: Sequence[int], allocate: Callable[[int], Array], first: int = 0
) -> Generator[FilledBatch, None, None]:
    """Yield batches of these sizes, each in an array that `allocate` makes for so many patches."""
    iterator = request.start(sizes, first)
    try:
        _lend(iterator, allocate)
        while iterator.lent:
            batch = FilledBatch(*request.take_back(iterator))
            _lend(iterator, allocate)
            yield batch
    finally:
        # A traceback would keep the iterator, and with it the threads and the look-ahead.
        iterator.close_now()


def _lend(iterator: BatchesHandle, allocate: Callable[[int], Array]) -> None:
    while count := get(ctypes.c_size_t, lib.tilecache_batches_get_wanted, iterator).value:
        out = allocate(count)
        iterator.lent.append(out)
        check(lib.tilecache_batches_lend(iterator, out.ctypes.data, out.nbytes))
