"""A loader's batches, slide by slide."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from ..._common.arguments import Array
from ..._reading.batches import batch_sizes, window_size
from ..._reading.slide import Slide
from .._datasets.patch_dataset import PatchDataset
from .._shard import Shard
from .batch_reader import BatchGroup, BatchReader


class SlideBatches:
    """Serves all slides from one stream of batches, which restarts only if the caller jumps."""

    def __init__(
        self, dataset: PatchDataset, shard: Shard, batch_size: int, reader: BatchReader
    ) -> None:
        self._dataset = dataset
        self._batch_size = batch_size
        self._reader = reader
        # Concatenated datasets may list a slide twice.
        seen: dict[tuple[str, int], int] = {}
        first_copy = [
            seen.setdefault((one.path, one.image), at) for at, one in enumerate(dataset.slides)
        ]
        which = np.array(first_copy, np.int32)[dataset.slide_index]
        counts = np.bincount(which, minlength=len(dataset.slides))
        # Deal slides to ranks in snake order, largest first, so that the shares are about equal.
        turns = np.argsort(np.argsort(-counts, kind="stable")) % (2 * shard.ranks)
        is_own = np.minimum(turns, 2 * shard.ranks - 1 - turns) == shard.rank
        self._numbers = np.flatnonzero(is_own & (counts > 0))
        order = np.argsort(which, kind="stable")
        self.order: Array = order[is_own[which[order]]]
        #: The position in `order` at which each slide's patches end.
        self._ends: list[int] = counts[self._numbers].cumsum().tolist()
        self._stream: Generator[Any, None, None] | None = None
        self._next = 0

    def _batch_groups(self, first: int) -> Iterator[BatchGroup]:
        sizes: list[int] = []
        stop = first
        for end in self._ends:
            for size in batch_sizes(end - stop, self._batch_size):
                sizes.append(size)
                stop += size
                if stop - first >= window_size(self._batch_size) or stop == len(self.order):
                    yield BatchGroup(self._dataset, self.order[first:stop].tolist(), sizes)
                    first = stop
                    sizes = []

    def _batches(self, first: int, end: int, on_progress: Callable[[int], None]) -> Iterator[Any]:
        for size in batch_sizes(end - first, self._batch_size):
            if self._stream is None or self._next != first:
                self.close()
                self._stream = self._reader.batches(self._batch_groups(first))
            # An error ends the stream, and the next slide then gets a new one.
            self._next = -1
            batch = next(self._stream)
            first += size
            self._next = first
            on_progress(first)
            yield batch

    def slides(
        self, first: int, on_progress: Callable[[int], None]
    ) -> Iterator[tuple[Slide, Iterator[Any]]]:
        """Start at position `first` of `order`. `on_progress` gets each position reached."""
        for number, end in zip(self._numbers, self._ends, strict=True):
            if first < end:
                on_progress(first)
                yield self._dataset.slides[number], self._batches(first, end, on_progress)
                first = end

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None
