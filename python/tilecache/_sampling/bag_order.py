"""The order of multiple-instance learning: one bag of fresh patches from each slide."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from .._common.arguments import Array
from .order import Chunk, Epoch, Order, SequentialOrder, ShuffledOrder
from .permutation import derive_key, permute
from .slide_rows import SlideRows


class Bags(Protocol):
    #: The numbers of the slides that have patches.
    slides: Array

    def draw(self, at: int, size: int, key: int) -> Chunk:
        """`size` patches of `slides[at]`, which follow from `key`."""


class TableBags(SlideRows):
    """Draws a table's rows without replacement. If a slide has too few, they repeat evenly."""

    def draw(self, at: int, size: int, key: int) -> Chunk:
        count = int(self.ends[at] - self.starts[at])
        return Chunk(self.rows.take(self.starts[at] + permute(np.arange(size) % count, count, key)))


class BagOrder(Order):
    """Ranks divide the slides as they would divide patches."""

    def __init__(self, bags: Bags, size: int, shuffle: bool) -> None:
        self._bags = bags
        self._slides = (ShuffledOrder if shuffle else SequentialOrder)(len(bags.slides))
        self.name = f"bag={size} and {self._slides.name}"
        self.count = len(bags.slides) * size
        self.bag_size = size
        self.pads = self._slides.pads
        self.why_not_shard = self._slides.why_not_shard

    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        for chunk in self._slides.chunks(epoch, start // self.bag_size):
            for at in chunk.rows.tolist():
                yield self._bags.draw(at, self.bag_size, derive_key(epoch.seed, epoch.number, at))
