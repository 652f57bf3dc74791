"""This process's rank in its job, and the part of an order that belongs to a rank."""

from typing import NamedTuple

import numpy as np

from .._common.arguments import Array
from .._common.launcher import rank_and_world_size


class Shard(NamedTuple):
    """One rank among `ranks` that divide an order of patches between them."""

    rank: int
    ranks: int

    def length(self, count: int) -> int:
        """The length of each rank's share of `count` patches, rounded up."""
        return -(-count // self.ranks)

    def share(self, order: Array) -> Array:
        """This rank's share of `order`. To make shares equal, the first few patches may repeat."""
        return np.resize(order, self.length(len(order)) * self.ranks)[self.rank :: self.ranks]


UNSHARDED = Shard(0, 1)


def own_shard() -> Shard:
    return Shard(*rank_and_world_size())
