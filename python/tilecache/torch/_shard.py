"""This process's rank in its job, and the part of an order that belongs to a rank."""

from typing import NamedTuple

import numpy as np

from .._common.arguments import Array
from .._common.launcher import rank_and_world_size


class Place(NamedTuple):
    rank: int
    ranks: int

    def length(self, count: int) -> int:
        return -(-count // self.ranks)

    def share(self, order: Array) -> Array:
        """Every rank's is equally long, so a few from the start may come twice."""
        return np.resize(order, self.length(len(order)) * self.ranks)[self.rank :: self.ranks]


ALONE = Place(0, 1)


def own_place() -> Place:
    return Place(*rank_and_world_size())
