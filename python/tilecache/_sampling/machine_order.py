"""The order of `SlideSampler`: each slide stays on one machine, whose ranks divide its patches."""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._common.arguments import Array
from .._errors import InvalidArgumentError
from .block_order import block_rounds
from .columns import RowRanges
from .order import Chunk, Epoch, Order, positions
from .permutation import derive_key, permute
from .shard import Shard
from .spec import SampleSpec
from .table import PatchTable


class MachineShare(NamedTuple):
    #: The patches of the rank's machine, and the rank's position among that machine's ranks.
    rows: RowRanges
    shard: Shard
    #: The number of patches that every rank of the job reads.
    length: int
    #: The table of `rows`, or None if the dataset numbers its items in its own way.
    table: PatchTable | None = None


def _assign_slides(patches: Array, ranks: Array) -> Array:
    """Assign each slide, largest first, to the machine with the fewest patches per rank."""
    owners = np.zeros(len(patches), np.int64)
    # Each machine's patches per rank, its number, its patches and its ranks.
    loads = [(0.0, machine, 0, count) for machine, count in enumerate(ranks.tolist())]
    largest_first = np.argsort(-patches, kind="stable")
    for slide, own in zip(largest_first.tolist(), patches[largest_first].tolist(), strict=True):
        _, machine, total, count = loads[0]
        owners[slide] = machine
        heapq.heapreplace(loads, ((total + own) / count, machine, total + own, count))
    return owners


def machine_share(
    table: PatchTable, count: int, rank: int, machines: Sequence[Hashable], drop_last: bool
) -> MachineShare:
    """`count` is the dataset's length, and `machines` has a name for each rank's machine."""
    if not 0 <= rank < len(machines):
        raise InvalidArgumentError(f"there is no rank {rank} among {len(machines)}")
    names = list(dict.fromkeys(machines))
    machine_of = np.array([names.index(name) for name in machines])
    ranks = np.bincount(machine_of)
    machine = machine_of[rank]

    own_table = None
    if count == len(table):
        counts = table.slide_counts()
        owners = _assign_slides(counts, ranks)
        patches = np.bincount(owners, counts, len(ranks)).astype(np.int64)
        rows = table.rows_of(np.flatnonzero(owners == machine))
        own_table = table.select(rows)
    else:
        # A subclass indexes its items in its own way, so their slides are unknown.
        owners = machine_of[np.arange(count) % len(machines)]
        patches = np.bincount(owners, minlength=len(ranks))
        rows = RowRanges.of(np.flatnonzero(owners == machine))
    if count and not patches.all():
        raise InvalidArgumentError(
            f"there are fewer slides than the {len(ranks)} machines: use DistributedSampler"
        )
    length = (patches // ranks).min() if drop_last else (-(-patches // ranks)).max()
    shard = Shard(int((machine_of[:rank] == machine).sum()), int(ranks[machine]))
    return MachineShare(rows, shard, int(length), own_table)


class MachineOrder(Order):
    """A machine's ranks divide its patches anew in each epoch. `spec` selects a block shuffle."""

    name = "a sampler"
    is_per_rank = True

    def __init__(self, share: MachineShare, shuffle: bool, spec: SampleSpec | None) -> None:
        self.share = share
        self.shuffle = shuffle
        self.spec = spec
        self.count = share.length

    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        rows, _, length, table = self.share
        key = derive_key(epoch.seed, epoch.number)
        if self.spec is not None and table is not None:
            for chunk in block_rounds(table, self.spec, epoch, key, length, start):
                yield chunk._replace(rows=rows.take(chunk.rows))
            return
        for own in positions(start, length):
            picked = (own * epoch.shard.ranks + epoch.shard.rank) % len(rows)
            yield Chunk(rows.take(permute(picked, len(rows), key) if self.shuffle else picked))
