"""A loader's batches, slide by slide."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

from ..._reading.slide import Slide
from ..._sampling.slide_rows import SlideRows


class SlideBatches:
    """Serves all slides from one stream of batches, which restarts only if the caller jumps.

    `read` starts a stream at a position of the order. `on_progress` gets each position reached.
    """

    def __init__(
        self,
        read: Callable[[int], Generator[Any, None, None]],
        batch_size: int,
        on_progress: Callable[[int], None],
    ) -> None:
        self._read = read
        self._batch_size = batch_size
        self._on_progress = on_progress
        self._stream: Generator[Any, None, None] | None = None
        self._next = 0

    def _batches(self, start: int, end: int) -> Iterator[Any]:
        for first in range(start, end, self._batch_size):
            if self._stream is None or self._next != first:
                self.close()
                self._stream = self._read(first)
            # An error ends the stream, and the next slide then gets a new one.
            self._next = -1
            batch = next(self._stream)
            self._next = min(end, first + self._batch_size)
            self._on_progress(self._next)
            yield batch

    def slides(
        self, slides: list[Slide], listed: SlideRows, first: int
    ) -> Iterator[tuple[Slide, Iterator[Any]]]:
        """Start at position `first` of `listed`."""
        for number, end in zip(listed.slides.tolist(), listed.ends.tolist(), strict=True):
            if first < end:
                self._on_progress(first)
                yield slides[number], self._batches(first, end)
                first = end

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None
