"""NumPy's indexing of a volume: reads the voxels that a key touches, for NumPy to arrange."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._arguments import Array
from ._image import Image
from ._request import Images, Request

# Scattered voxels are picked from boxes with sides of up to this, which are whole bricks.
_SIDE = 96


def sliced(volume: Image, shape: Sequence[int], key: Any) -> Any:
    # For NumPy's own errors.
    np.broadcast_to(False, shape)[key]
    parts = list(_parts(key))
    wanted: list[Array] = []
    among_wanted = []
    for part in parts:
        if part is Ellipsis:
            skipped = len(shape) - sum(map(_takes_an_axis, parts))
            wanted += [np.arange(side) for side in shape[len(wanted) :][:skipped]]
        elif _takes_an_axis(part):
            indexes, part = _narrow(part, shape[len(wanted)])
            wanted.append(indexes)
        among_wanted.append(part)
    wanted += [np.arange(side) for side in shape[len(wanted) :]]
    return _gather(volume, wanted)[tuple(among_wanted)]


def _parts(key: Any) -> Iterator[Any]:
    """With lists as arrays, and a mask as an array of indexes for each of its axes."""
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


def _takes_an_axis(part: Any) -> bool:
    return isinstance(part, slice | np.ndarray)


def _narrow(part: slice | Array, side: int) -> tuple[Array, slice | Array]:
    """The indexes that it touches, in order, and what picks the same from those alone."""
    if isinstance(part, slice):
        chosen = range(side)[part]
        direction = slice(None, None, 1 if chosen.step > 0 else -1)
        return np.array(chosen[direction], np.intp), direction
    indexes, places = np.unique(part % max(side, 1), return_inverse=True)
    return indexes, places.reshape(part.shape)


def _gather(volume: Image, wanted: Sequence[Array]) -> Array:
    channels, *spatial = wanted
    out = np.empty([len(indexes) for indexes in wanted], volume.dtype)
    if not out.size:
        return out
    if all(map(_is_unbroken, spatial)):
        return _read_around(volume, channels, spatial, out)
    # In the order of a NIfTI file.
    for channel, k, j, i in itertools.product(range(len(channels)), *map(_runs, spatial[::-1])):
        inside = [indexes[run] for indexes, run in zip(spatial, (i, j, k), strict=True)]
        box = _read_around(volume, channels[[channel]], inside)[0]
        out[channel, i, j, k] = box[np.ix_(*(indexes - indexes[0] for indexes in inside))]
    return out


def _is_unbroken(indexes: Array) -> bool:
    return bool(indexes[-1] - indexes[0] < len(indexes))


def _runs(indexes: Array) -> list[slice]:
    cuts = [] if _is_unbroken(indexes) else (np.flatnonzero(np.diff(indexes // _SIDE)) + 1).tolist()
    return list(itertools.starmap(slice, itertools.pairwise([0, *cuts, len(indexes)])))


def _read_around(
    volume: Image, channels: Array, spatial: Sequence[Array], out: Array | None = None
) -> Array:
    origins = [[indexes[0] for indexes in spatial]] * len(channels)
    size = [indexes[-1] - indexes[0] + 1 for indexes in spatial]
    request = Request(Images([volume]), 0, origins, size, plane=channels, one_channel=True)
    out = request.output(len(channels), out)
    request.read(out)
    return out
