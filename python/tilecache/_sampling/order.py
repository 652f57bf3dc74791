"""The orders in which a rank reads a table's rows. None of them lists all rows in advance."""

import abc
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._common.arguments import Array
from .permutation import derive_key, permute, random_integers
from .shard import Shard
from .slide_rows import SlideRows

#: The number of rows that an order computes at a time, unless it has a unit of its own.
CHUNK_ROWS = 4096


class Epoch(NamedTuple):
    """Everything that selects one rank's pass over an order."""

    number: int
    seed: int
    shard: Shard
    #: The window of a block shuffle, in bytes of the arena.
    window: int | None


class Chunk(NamedTuple):
    """Consecutive samples of an order."""

    rows: Array
    #: Freshly drawn (x, y) locations, which replace those of the rows.
    locations: Array | None = None
    #: Whether the patches are in a block shuffle, and dense enough to decode whole chunks.
    is_dense: bool = False
    #: Whether the next sample must start a new batch.
    ends_batch: bool = False
    #: For each sample, the key of its random draws. `with_keys` sets it after all regrouping.
    keys: Array | None = None

    def part(self, samples: slice) -> "Chunk":
        locations = None if self.locations is None else self.locations[samples]
        return Chunk(self.rows[samples], locations, self.is_dense)

    def followed_by(self, other: "Chunk") -> "Chunk":
        rows = np.concatenate([self.rows, other.rows])
        if self.locations is None or other.locations is None:
            return other._replace(rows=rows)
        return other._replace(
            rows=rows, locations=np.concatenate([self.locations, other.locations])
        )


class Order(abc.ABC):
    """An order implements `chunks`, and describes itself with the attributes."""

    #: Identifies the kind of order in a loader's state, so it must not change.
    name: str
    #: The number of samples in an epoch, before ranks divide them. None if it is unknown.
    count: int | None = None
    is_endless = False
    #: Whether each rank has samples of its own already, so that there is nothing to divide.
    is_per_rank = False
    #: Whether `chunks` has side effects, or depends on more than its arguments.
    is_stateful = False
    #: Whether shares are made equal by repeating a few samples.
    pads = True
    #: The number of consecutive samples that make one item of a batch, and stay on one rank.
    bag_size = 1
    #: The reason why ranks divide this order only when they are asked to.
    why_not_shard: str | None = None

    @abc.abstractmethod
    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        """Yield a rank's samples of an epoch, from its sample number `start` on."""


def share_length(order: Order, shard: Shard) -> int | None:
    """The number of samples in a rank's epoch, if that is known."""
    if order.count is None or order.is_per_rank:
        return order.count
    return shard.length(order.count // order.bag_size, order.pads) * order.bag_size


def positions(start: int, end: int, step: int = CHUNK_ROWS) -> Iterator[Array]:
    """The numbers from `start` to `end`, a chunk at a time."""
    for first in range(start, end, step):
        yield np.arange(first, min(end, first + step))


class SequentialOrder(Order):
    name = "shuffle=False"
    count: int
    pads = False
    why_not_shard = "it does not shuffle, and may be meant to read every patch"

    def __init__(self, count: int) -> None:
        self.count = count

    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        rank, ranks = epoch.shard
        for own in positions(start, epoch.shard.length(self.count, self.pads)):
            yield Chunk((own * ranks + rank) % self.count)


class ShuffledOrder(Order):
    name = "shuffle=True"
    count: int

    def __init__(self, count: int) -> None:
        self.count = count

    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        rank, ranks = epoch.shard
        length = epoch.shard.length(self.count)
        for own in positions(start, length):
            shuffled = permute(own, length, derive_key(epoch.seed, epoch.number))
            # Shares have a fixed key, so that they cannot overlap if ranks differ in seed or epoch.
            yield Chunk(permute((shuffled * ranks + rank) % self.count, self.count, 0))


class BySlideOrder(Order):
    """The rows of one rank's slides, slide after slide."""

    name = "by_slide()"
    count: int
    is_per_rank = True

    def __init__(self, listed: SlideRows) -> None:
        self.listed = listed
        self.count = len(listed.rows)

    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        rows, ends = self.listed.rows, self.listed.ends
        for end in map(int, ends[np.searchsorted(ends, start, "right") :]):
            for own in positions(start, end):
                yield Chunk(rows.take(own), ends_batch=own[-1] + 1 == end)
            start = end


def whole_batches(chunks: Iterable[Chunk], batch_size: int, drop_last: bool) -> Iterator[Chunk]:
    """Regroup chunks so that each is a few batches, of which only the last may be short."""
    step = batch_size * max(1, CHUNK_ROWS // batch_size)
    rest = None
    for chunk in chunks:
        joined = chunk if rest is None else rest.followed_by(chunk)
        count = len(joined.rows)
        end = count if chunk.ends_batch else count - count % batch_size
        for first in range(0, end, step):
            yield joined.part(slice(first, min(end, first + step)))
        rest = joined.part(slice(end, None)) if end < count else None
    if rest is not None and not drop_last:
        yield rest


def single_batches(
    chunks: Iterable[Chunk], batch_size: int, drop_last: bool = False
) -> Iterator[Chunk]:
    """Regroup chunks so that each is one batch."""
    for group in whole_batches(chunks, batch_size, drop_last):
        for first in range(0, len(group.rows), batch_size):
            yield group.part(slice(first, first + batch_size))


def with_keys(chunks: Iterable[Chunk], key: int, start: int) -> Iterator[Chunk]:
    """Give each sample a key from `key` and its position. `start` is the first one's position."""
    for chunk in chunks:
        end = start + len(chunk.rows)
        yield chunk._replace(keys=random_integers(np.arange(start, end), key))
        start = end
