"""Deals slides to machines."""

import os
import socket
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import torch.distributed as distributed
from torch.utils.data import Sampler

from .._arguments import Array
from .._errors import InvalidArgumentError
from ._dataset import PatchDataset


def _machines(dataset: PatchDataset) -> list[Hashable]:
    """For each rank, something that tells its cache from the others."""
    cache = dataset.slides[0].cache.socket if dataset.slides else None
    found: list[Hashable] = [None] * distributed.get_world_size()
    distributed.all_gather_object(found, (socket.gethostname(), os.getenv("GROUP_RANK"), cache))
    return found


def _deal(patches: Array, ranks: Array) -> Array:
    """The machine of each slide. Large slides go first, each to where a rank has least to do."""
    owners, loads = np.zeros(len(patches), np.int64), np.zeros(len(ranks))
    for slide in np.argsort(-patches, kind="stable"):
        owners[slide] = np.argmin(loads / ranks)
        loads[owners[slide]] += patches[slide]
    return owners


class SlideSampler(Sampler[int]):
    """In place of DistributedSampler: each slide is read on one machine, in every epoch.

    Every rank gets the same number of patches. Those with fewer repeat some, or with `drop_last`
    those with more leave some out; which ones changes with `set_epoch`.

    All ranks must make it together, as they tell each other their machine. To avoid that, pass
    `rank`, and as `machines` any name for the machine of each rank.
    """

    def __init__(
        self,
        dataset: PatchDataset,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        machines: Sequence[Hashable] | None = None,
    ) -> None:
        in_group = distributed.is_available() and distributed.is_initialized()
        if machines is None:
            machines = _machines(dataset) if in_group else [None]
        if rank is None:
            rank = distributed.get_rank() if in_group else 0
        if not 0 <= rank < len(machines):
            raise InvalidArgumentError(f"there is no rank {rank} among {len(machines)}")
        names = list(dict.fromkeys(machines))
        machine_of = np.array([names.index(name) for name in machines])
        ranks, machine = np.bincount(machine_of), machine_of[rank]

        owners = _deal(np.bincount(dataset.slide_index), ranks)[dataset.slide_index]
        patches = np.bincount(owners, minlength=len(ranks))
        if len(dataset) and not patches.all():
            raise InvalidArgumentError(
                f"there are fewer slides than the {len(ranks)} machines: use DistributedSampler"
            )
        self._length = int((patches // ranks).min() if drop_last else (-(-patches // ranks)).max())
        self._patches = np.flatnonzero(owners == machine)
        self._ranks = int(ranks[machine])
        self._place = int((machine_of[:rank] == machine).sum())
        self.shuffle = shuffle
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Call it on every rank."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        order = self._patches
        if self.shuffle:
            order = np.random.default_rng([self.seed % 2**64, self.epoch]).permutation(order)
        return map(int, np.resize(order, self._length * self._ranks)[self._place :: self._ranks])
