"""A loader's batches, slide by slide."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from ..._common.arguments import Array
from ..._reading.batches import batch_sizes, window_size
from ..._reading.slide import Slide
from .._datasets.patch_dataset import PatchDataset
from .._shard import Place
from .batch_reader import Reader, Stretch


class BySlide:
    """One stream of batches serves all slides. It starts anew only where the caller jumps."""

    def __init__(
        self, dataset: PatchDataset, place: Place, batch_size: int, reader: Reader
    ) -> None:
        self._dataset = dataset
        self._batch_size = batch_size
        self._reader = reader
        # A sum of datasets may list a slide twice.
        firsts: dict[tuple[str, int], int] = {}
        same = [
            firsts.setdefault((one.path, one.image), at) for at, one in enumerate(dataset.slides)
        ]
        which = np.array(same, np.int32)[dataset.slide_index]
        counts = np.bincount(which, minlength=len(dataset.slides))
        # The largest go first, to and fro, so that the ranks' shares are about equal.
        turns = np.argsort(np.argsort(-counts, kind="stable")) % (2 * place.ranks)
        is_own = np.minimum(turns, 2 * place.ranks - 1 - turns) == place.rank
        self._numbers = np.flatnonzero(is_own & (counts > 0))
        order = np.argsort(which, kind="stable")
        self.order: Array = order[is_own[which[order]]]
        #: Where each slide's patches end in the order.
        self._ends: list[int] = counts[self._numbers].cumsum().tolist()
        self._stream: Generator[Any, None, None] | None = None
        self._next = 0

    def _stretches(self, first: int) -> Iterator[Stretch]:
        sizes: list[int] = []
        stop = first
        for end in self._ends:
            for size in batch_sizes(end - stop, self._batch_size):
                sizes.append(size)
                stop += size
                if stop - first >= window_size(self._batch_size) or stop == len(self.order):
                    yield Stretch(self._dataset, self.order[first:stop].tolist(), sizes)
                    first = stop
                    sizes = []

    def _batches(self, first: int, end: int, reach: Callable[[int], None]) -> Iterator[Any]:
        for size in batch_sizes(end - first, self._batch_size):
            if self._stream is None or self._next != first:
                self.close()
                self._stream = self._reader.batches(self._stretches(first))
            # An error ends the stream, and the next slide then gets a new one.
            self._next = -1
            batch = next(self._stream)
            first += size
            self._next = first
            reach(first)
            yield batch

    def slides(
        self, first: int, reach: Callable[[int], None]
    ) -> Iterator[tuple[Slide, Iterator[Any]]]:
        """From the patch `first` of the order on. `reach` is told how far the caller has come."""
        for number, end in zip(self._numbers, self._ends, strict=True):
            if first < end:
                reach(first)
                yield self._dataset.slides[number], self._batches(first, end, reach)
                first = end

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None
