"""The immutable table of a dataset's patches."""

import dataclasses
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._common.arguments import Array
from .columns import Column, GridColumn, RowRanges

# A checksum covers the locations of up to this many patches one by one, even if they form grids.
_MAX_LISTED_CHECKSUM = 2**20
_ROWS_PER_CHECKSUM = 2**18


class Samples(NamedTuple):
    """Some rows of a `PatchTable`, as an array for each of its columns."""

    slide: Array
    locations: Array
    level: Array
    mpp: Array | None
    labels: Array | None
    transform: Array | None

    def part(self, rows: slice) -> "Samples":
        return Samples._make(None if column is None else column[rows] for column in self)


@dataclass(frozen=True, eq=False)
class PatchTable:
    """A row for each patch. Forked workers share the columns, as they are arrays."""

    #: The number of the patch's slide in its dataset, as int32.
    slide: Column
    #: The (x, y) of the patch's top left corner in level-0 pixels, as int64.
    locations: Column
    level: Column
    mpp: Column | None
    #: A label, or a row of targets.
    labels: Column | None
    #: In a sum of datasets, the number of the patch's transform.
    transform: Column | None = None

    def __len__(self) -> int:
        return len(self.slide)

    @property
    def scale(self) -> Column:
        """Each patch's mpp, or its level if the patches are read by level."""
        return self.level if self.mpp is None else self.mpp

    def _columns(self) -> list[Column | None]:
        return [getattr(self, name) for name in Samples._fields]

    def _map(self, change: Callable[[Column], Any]) -> list[Any]:
        return [None if column is None else change(column) for column in self._columns()]

    def replace(self, **columns: Any) -> "PatchTable":
        return dataclasses.replace(self, **columns)

    def _checked(self, indexes: ArrayLike) -> Array:
        """Convert indexes to rows. A negative index counts from the end."""
        rows, count = np.asarray(indexes, np.int64), len(self)
        if rows.size and (rows.min() < 0 or rows.max() >= count):
            for bad in rows[(rows < -count) | (rows >= count)][:1]:
                raise IndexError(f"there is no patch {bad}: the dataset has {count}")
            return rows % count
        return rows

    def lookup(self, indexes: ArrayLike, locations: Array | None = None) -> Samples:
        """The patches with these indexes, moved to `locations` if those are given."""
        rows = self._checked(indexes)
        samples = Samples._make(self._map(lambda column: column.take(rows)))
        return samples if locations is None else samples._replace(locations=locations)

    def subset(self, indexes: ArrayLike) -> "PatchTable":
        """The table of any rows. It lists their locations, even if they came from grids."""
        rows = self._checked(indexes)
        return PatchTable(*self._map(lambda column: Column.of(column.take(rows))))

    def slide_counts(self, slides: int = 0) -> Array:
        """The number of patches of each slide, for at least the first `slides`."""
        weights = None if self.slide.ends is None else self.slide.counts
        return np.bincount(self.slide.values, weights, slides).astype(np.int64)

    def rows_of(self, slides: ArrayLike) -> RowRanges:
        """The sorted rows of some slides."""
        runs = np.flatnonzero(np.isin(self.slide.values, slides))
        if self.slide.ends is None:
            return RowRanges.of(runs)
        return RowRanges(self.slide.starts[runs], self.slide.counts[runs])

    def select(self, rows: RowRanges) -> "PatchTable":
        """The table of some slides, from their `rows_of`. Grids stay grids."""
        if len(rows) == len(self):
            return self
        return PatchTable(*self._map(lambda column: column.select(rows)))

    def concatenate(self, other: "PatchTable") -> "PatchTable":
        """This table's rows and then those of `other`, which must have the same columns."""
        pairs = zip(self._columns(), other._columns(), strict=True)
        columns: list[Any] = [
            None if own is None or theirs is None else own.concatenate(theirs)
            for own, theirs in pairs
        ]
        return PatchTable(*columns)

    def checksum(self, start: int, lists_grids: bool = False) -> int:
        """Continue the CRC-32 `start` over the slide numbers and the locations."""
        grids = self.locations
        if isinstance(grids, GridColumn) and len(self) > _MAX_LISTED_CHECKSUM and not lists_grids:
            checksums = np.array([grid.checksum for grid in grids.values], np.uint64)
            return zlib.crc32(self.slide.take(grids.starts).tobytes() + checksums.tobytes(), start)
        for column in self.slide, self.locations:
            for first in range(0, len(self), _ROWS_PER_CHECKSUM):
                rows = slice(first, min(len(self), first + _ROWS_PER_CHECKSUM))
                values = column.values[rows] if column.ends is None else column.take(np.r_[rows])
                start = zlib.crc32(np.ascontiguousarray(values).data, start)
        return start
