"""NumPy-style indexing of a volume: reads the voxels that a key selects, then indexes those."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._common.arguments import Array
from .._native import check, lib, pointer_to
from .image import Image
from .request import BatchRequest, ImageTable

# Scattered voxels are gathered from boxes of at most this side, a whole number of bricks.
_BOX_SIDE = 96


def read_slice(volume: Image, shape: Sequence[int], key: Any) -> Any:
    if box := _plain_box(shape, key):
        return _read_box(volume, *box)
    # Let NumPy raise its own errors for an invalid key.
    np.broadcast_to(False, shape)[key]
    parts = list(_normalise_key(key))
    selected: list[Array] = []
    narrowed_key = []
    for part in parts:
        if part is Ellipsis:
            skipped = len(shape) - sum(map(_consumes_axis, parts))
            selected += [np.arange(side) for side in shape[len(selected) :][:skipped]]
        elif _consumes_axis(part):
            indexes, part = _narrow(part, shape[len(selected)])
            selected.append(indexes)
        narrowed_key.append(part)
    selected += [np.arange(side) for side in shape[len(selected) :]]
    return _gather(volume, selected)[tuple(narrowed_key)]


def _plain_box(shape: Sequence[int], key: Any) -> tuple[list[range], list[int]] | None:
    """For a key of integers and plain slices: the range on each axis, and the result's shape.

    None for any other key, and for one that is invalid, or selects nothing or a single value.
    """
    parts = key if type(key) is tuple else (key,)
    if len(parts) > len(shape):
        return None
    ranges, kept = [], []
    for side, part in zip(shape, parts + (slice(None),) * len(shape), strict=False):
        if type(part) is slice and part.step is None:
            ranges.append(range(side)[part])
            kept.append(len(ranges[-1]))
        elif (type(part) is int or isinstance(part, np.integer)) and -side <= int(part) < side:
            ranges.append(range(first := int(part) % side, first + 1))
        else:
            return None
    return (ranges, kept) if kept and all(kept) else None


def _read_box(volume: Image, ranges: list[range], shape: list[int]) -> Array:
    """Read what `_plain_box` found. With all channels, that takes a few microseconds of Python."""
    channels, i, j, k = ranges
    if len(channels) < volume.channels:
        return _read_bounding_box(volume, np.array(channels), ranges[1:]).reshape(shape)
    out = np.empty(shape, volume.dtype)
    box = i.start, j.start, k.start, len(i), len(j), len(k)
    check(lib.tilecache_volume_read(*volume._handles, *box, pointer_to(out), out.nbytes))
    return out


def _normalise_key(key: Any) -> Iterator[Any]:
    """Yield the key's parts, with lists as arrays, and a mask as one index array per axis."""
    for part in key if isinstance(key, tuple) else (key,):
        if part is None or part is Ellipsis or isinstance(part, slice):
            yield part
            continue
        array = np.asarray(part)
        if array.dtype != bool:
            yield array.astype(np.intp)
        elif array.ndim:
            yield from array.nonzero()
        else:
            yield bool(array)


def _consumes_axis(part: object) -> bool:
    return isinstance(part, slice | np.ndarray)


def _narrow(part: slice | Array, side: int) -> tuple[Array, slice | Array]:
    """The sorted indexes that `part` selects on an axis, and `part` relative to those indexes."""
    if isinstance(part, slice):
        chosen = range(side)[part]
        direction = slice(None, None, 1 if chosen.step > 0 else -1)
        return np.array(chosen[direction], np.intp), direction
    indexes, inverse = np.unique(part % max(side, 1), return_inverse=True)
    return indexes, inverse.reshape(part.shape)


def _gather(volume: Image, selected: Sequence[Array]) -> Array:
    channels, *spatial = selected
    out = np.empty([len(indexes) for indexes in selected], volume.dtype)
    if not out.size:
        return out
    if all(map(_is_contiguous, spatial)):
        return _read_bounding_box(volume, channels, spatial, out)
    # Visit the boxes in NIfTI's storage order, with i varying fastest.
    runs = map(_split_by_box, spatial[::-1])
    for channel, k, j, i in itertools.product(range(len(channels)), *runs):
        inside = [indexes[run] for indexes, run in zip(spatial, (i, j, k), strict=True)]
        box = _read_bounding_box(volume, channels[[channel]], inside)[0]
        out[channel, i, j, k] = box[np.ix_(*(indexes - indexes[0] for indexes in inside))]
    return out


def _is_contiguous(indexes: Array) -> bool:
    return bool(indexes[-1] - indexes[0] < len(indexes))


def _split_by_box(indexes: Array) -> list[slice]:
    if _is_contiguous(indexes):
        return [slice(0, len(indexes))]
    cuts = (np.flatnonzero(np.diff(indexes // _BOX_SIDE)) + 1).tolist()
    return list(itertools.starmap(slice, itertools.pairwise([0, *cuts, len(indexes)])))


def _read_bounding_box(
    volume: Image, channels: Array, spatial: Sequence[Array | range], out: Array | None = None
) -> Array:
    origins = [[indexes[0] for indexes in spatial]] * len(channels)
    size = [indexes[-1] - indexes[0] + 1 for indexes in spatial]
    request = BatchRequest(ImageTable([volume]), 0, origins, size, plane=channels, one_channel=True)
    out = request.output(len(channels), out)
    request.read(out)
    return out
