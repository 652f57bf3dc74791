"""Immutable columns with a value for each row, whose memory grows with their runs, not rows."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._cohort import grids
from .._common.arguments import Array

Self = TypeVar("Self", bound="Column")

# `Column.of` encodes runs if they have at least this many rows on average.
_MIN_RUN_LENGTH = 4
# The number of locations that are listed in one call, which bounds temporary arrays.
_LOCATIONS_PER_CALL = 2**18


def _read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view


def _run_starts(values: Array) -> Array:
    """For each value, whether it differs from the one before."""
    return np.concatenate([np.ones(min(1, len(values)), bool), values[1:] != values[:-1]])


class RowRanges:
    """A list of row numbers, as ranges of consecutive rows."""

    def __init__(self, starts: Array, lengths: Array) -> None:
        self.starts = starts
        self.lengths = lengths
        #: The position in the list at which each range ends.
        self.ends = np.cumsum(lengths, dtype=np.int64)

    @classmethod
    def of(cls, rows: Array) -> "RowRanges":
        firsts = np.flatnonzero(_run_starts(rows - np.arange(len(rows))))
        return cls(rows[firsts], np.diff(firsts, append=len(rows)))

    def __len__(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0

    def take(self, positions: Array) -> Array:
        ranges = np.searchsorted(self.ends, positions, "right")
        return np.asarray(
            positions - self.ends[ranges] + self.lengths[ranges] + self.starts[ranges]
        )

    def array(self) -> Array:
        return self.take(np.arange(len(self)))

    def count_below(self, rows: Array) -> Array:
        """How many of the listed rows, which must be sorted, are below each of `rows`."""
        if not len(self):
            return np.zeros_like(rows)
        ranges = np.maximum(np.searchsorted(self.starts, rows, "right") - 1, 0)
        inside = np.clip(rows - self.starts[ranges], 0, self.lengths[ranges])
        return np.asarray(self.ends[ranges] - self.lengths[ranges] + inside)


class Column:
    """Run `i` has the value `values[i]`, and ends before row `ends[i]`. No run is empty.

    If `ends` is None, each run is one row.
    """

    def __init__(self, values: Array, ends: Array | None = None) -> None:
        self.values = _read_only(values)
        self.ends = ends

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.ends)

    @classmethod
    def repeat(cls: type[Self], values: ArrayLike, counts: ArrayLike) -> Self:
        """Like `numpy.repeat`."""
        lengths = np.asarray(counts, np.int64)
        return cls(np.asarray(values)[lengths > 0], lengths[lengths > 0].cumsum())

    @staticmethod
    def of(values: Array, count: int | None = None) -> "Column":
        """A column of the rows in `values`, or of `count` rows if that is a single number."""
        if values.ndim == 0:
            return Column.repeat([values], [count or 0])
        if values.ndim == 1:
            is_start = _run_starts(values)
            if np.count_nonzero(is_start) * _MIN_RUN_LENGTH <= len(values):
                starts = np.flatnonzero(is_start)
                return Column.repeat(values[starts], np.diff(starts, append=len(values)))
        return Column(values)

    def __len__(self) -> int:
        if self.ends is None:
            return len(self.values)
        return int(self.ends[-1]) if len(self.ends) else 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype)

    @property
    def counts(self) -> Array:
        """The number of rows in each run."""
        if self.ends is None:
            return np.broadcast_to(np.int64(1), len(self.values))
        return np.diff(self.ends, prepend=0)

    @property
    def starts(self) -> Array:
        """The first row of each run."""
        return np.arange(len(self)) if self.ends is None else self.ends - self.counts

    @functools.cached_property
    def array(self) -> Array:
        """The value of every row. The array is read-only, and is kept for the next access."""
        if self.ends is None:
            return self.values
        return _read_only(np.repeat(self.values, self.counts, axis=0))

    def take(self, rows: Array) -> Array:
        """The values of `rows`, which must not be negative, in a new array."""
        runs = rows if self.ends is None else np.searchsorted(self.ends, rows, "right")
        return np.asarray(self.values[runs])

    def lookup(self, table: Array) -> "Column":
        """The column in which each value `v` is replaced by `table[v]`."""
        return Column(table[self.values], self.ends)

    def select(self, ranges: RowRanges) -> "Column":
        """The column of some sorted rows."""
        if self.ends is None:
            return Column(self.values[ranges.array()])
        return self.repeat(self.values, np.diff(ranges.count_below(self.ends), prepend=0))

    def concatenate(self, other: "Column") -> "Column":
        if self.ends is None or other.ends is None or type(self) is not type(other):
            return Column.of(np.concatenate([self.array, other.array]))
        values = np.concatenate([self.values, other.values])
        return type(self)(values, np.concatenate([self.ends, other.ends + len(self)]))


class GridColumn(Column):
    """A column of (x, y) locations, in which each run is one whole `Grid`."""

    ends: Array

    @classmethod
    def of_grids(cls, parts: Sequence[grids.Grid]) -> "GridColumn":
        return cls.repeat(np.array(parts, object), [grid.count for grid in parts])

    def __init__(self, values: Array, ends: Array) -> None:
        super().__init__(values, ends)
        self._starts = self.starts
        self.addresses = np.array([grid.address for grid in values], np.uintp)

    def take(self, rows: Array) -> Array:
        runs = np.searchsorted(self.ends, rows, "right")
        return grids.locate(self.addresses[runs], rows - self._starts[runs])

    @functools.cached_property
    def array(self) -> Array:
        locations = np.empty((len(self), 2), np.int64)
        for first in range(0, len(self), _LOCATIONS_PER_CALL):
            end = min(len(self), first + _LOCATIONS_PER_CALL)
            locations[first:end] = self.take(np.arange(first, end))
        return _read_only(locations)


def common_runs(first: Column, second: Column) -> tuple[Column, Column]:
    """The same two columns of numbers, with their runs split so that they end at the same rows."""
    if first.ends is None or second.ends is None:
        return _one_run_per_row(first), _one_run_per_row(second)
    ends = np.union1d(first.ends, second.ends)
    return Column(first.take(ends - 1), ends), Column(second.take(ends - 1), ends)


def _one_run_per_row(column: Column) -> Column:
    if len(column.values) == 1:
        return Column(np.broadcast_to(column.values, len(column)))
    return column if column.ends is None else Column(np.repeat(column.values, column.counts))
