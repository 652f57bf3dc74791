"""This process's rank in its job, and the size of its share of an order."""

from typing import NamedTuple

from .._common.launcher import rank_and_world_size


class Shard(NamedTuple):
    """One rank among `ranks` that divide an order of patches between them."""

    rank: int
    ranks: int

    def length(self, count: int, pads: bool = True) -> int:
        """The length of this rank's share of `count` patches. Padding makes all shares equal."""
        return -(-(count - (0 if pads else self.rank)) // self.ranks)


UNSHARDED = Shard(0, 1)


def own_shard() -> Shard:
    return Shard(*rank_and_world_size())
