"""A table's rows, grouped by slide."""

import numpy as np

from .._common.arguments import Array
from .columns import Column, RowRanges
from .shard import Shard


def slides_of_rank(slide: Column, shard: Shard) -> Array:
    """The numbers of the slides that a rank reads whole. `slide` has each row's slide number."""
    counts = np.bincount(slide.values, slide.counts).astype(np.int64)
    # Deal slides to ranks in snake order, largest first, so that the shares are about equal.
    turns = np.argsort(np.argsort(-counts, kind="stable")) % (2 * shard.ranks)
    is_own = np.minimum(turns, 2 * shard.ranks - 1 - turns) == shard.rank
    return np.flatnonzero(is_own & (counts > 0))


def slide_that_varies(slide: Column, values: Column) -> int | None:
    """The number of a slide whose rows do not all have the same value, or None."""
    rows = np.union1d(slide.starts, values.starts)
    numbers, found = slide.take(rows), values.take(rows)
    _, firsts, groups = np.unique(numbers, return_index=True, return_inverse=True)
    expected = found[firsts][groups]
    # NaN differs from itself.
    differs = (found != expected) & ((found == found) | (expected == expected))
    return next(map(int, numbers[np.nonzero(differs)[0][:1]]), None)


class SlideRows:
    """Lists the rows of the slides with these `numbers`, or of all, slide after slide."""

    def __init__(self, slide: Column, numbers: Array | None = None) -> None:
        runs = np.argsort(slide.values, kind="stable")
        if numbers is not None:
            runs = runs[np.isin(slide.values[runs], numbers)]
        self.rows = RowRanges(slide.starts[runs], slide.counts[runs])
        counts = np.bincount(slide.values[runs], slide.counts[runs]).astype(np.int64)
        #: The numbers of the slides that have rows, and the range of each in `rows`.
        self.slides: Array = np.flatnonzero(counts)
        self.ends: Array = counts[self.slides].cumsum()
        self.starts: Array = self.ends - counts[self.slides]

    def of_slide(self, at: int) -> Array:
        """The rows of `slides[at]`."""
        return self.rows.take(np.arange(self.starts[at], self.ends[at]))
