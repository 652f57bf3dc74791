"""The public `SlideSampler`, which assigns slides to machines."""

import os
import socket
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch.distributed as distributed
from torch.utils.data import DistributedSampler, IterableDataset

from ..._common.arguments import Array
from ..._common.launcher import has_process_group
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from ..._stored import Versioned
from .._datasets.patch_dataset import PatchDataset
from .._shard import Shard, own_shard
from . import block_shuffle


def _gather_machines(dataset: PatchDataset) -> list[Hashable]:
    """For each rank, a value that identifies its machine and its cache."""
    cache = dataset.slides[0].cache.socket if dataset.slides else None
    found: list[Hashable] = [None] * distributed.get_world_size()
    distributed.all_gather_object(found, (socket.gethostname(), os.getenv("GROUP_RANK"), cache))
    return found


def _assign_slides(patches: Array, ranks: Array) -> Array:
    """Assign each slide, largest first, to the machine with the fewest patches per rank."""
    owners, loads = np.zeros(len(patches), np.int64), np.zeros(len(ranks))
    for slide in np.argsort(-patches, kind="stable"):
        owners[slide] = np.argmin(loads / ranks)
        loads[owners[slide]] += patches[slide]
    return owners


class _RankShare(NamedTuple):
    #: The patches of the rank's machine, and the rank's position among that machine's ranks.
    patches: Array
    shard: Shard
    length: int


def _rank_share(
    dataset: PatchDataset, rank: int, machines: Sequence[Hashable], drop_last: bool
) -> _RankShare:
    if not 0 <= rank < len(machines):
        raise InvalidArgumentError(f"there is no rank {rank} among {len(machines)}")
    names = list(dict.fromkeys(machines))
    machine_of = np.array([names.index(name) for name in machines])
    ranks = np.bincount(machine_of)
    machine = machine_of[rank]

    if len(dataset) == len(dataset.slide_index):
        owners = _assign_slides(np.bincount(dataset.slide_index), ranks)[dataset.slide_index]
    else:
        # A subclass indexes its items in its own way, so their slides are unknown.
        owners = machine_of[np.arange(len(dataset)) % len(machines)]
    patches = np.bincount(owners, minlength=len(ranks))
    if len(dataset) and not patches.all():
        raise InvalidArgumentError(
            f"there are fewer slides than the {len(ranks)} machines: use DistributedSampler"
        )
    length = (patches // ranks).min() if drop_last else (-(-patches // ranks)).max()
    shard = Shard(int((machine_of[:rank] == machine).sum()), int(ranks[machine]))
    return _RankShare(np.flatnonzero(owners == machine), shard, int(length))


class SlideSampler(Versioned, DistributedSampler[int]):
    """A DistributedSampler that keeps each slide on one machine, so that only one cache holds it.

    Every rank gets the same number of patches. Ranks with too few repeat some or, with `drop_last`,
    ranks with too many leave some out. Call `set_epoch` before each epoch to change the order.
    `shuffle="blocks"` and `window` are as in `PatchLoader`.

    Creating the sampler is a collective call, in which the ranks exchange their machines' names. To
    avoid that, pass `rank`, and `machines`: a name for the machine of each rank. A sampler that is
    created before the process group finds its rank on use, and assumes that all ranks share one
    machine.
    """

    dataset: PatchDataset

    def __init__(
        self,
        dataset: PatchDataset,
        *,
        shuffle: block_shuffle.Shuffle = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        machines: Sequence[Hashable] | None = None,
        window: int | str | None = None,
    ) -> None:
        if isinstance(dataset, IterableDataset):
            raise InvalidArgumentError("an endless dataset needs no sampler: each rank has its own")
        super().__init__(dataset, 1, 0, bool(shuffle), seed, drop_last)
        self._window = block_shuffle.check_window(dataset, shuffle, window)
        self._by_blocks = shuffle == "blocks"
        self._given_rank = rank
        self._machines = (
            _gather_machines(dataset) if machines is None and has_process_group() else machines
        )
        self._shares: dict[Shard, _RankShare] = {}
        self._own_share()
        self._has_epoch = False
        self._open_passes = 0

    @property
    def window(self) -> int | None:
        """This rank's window for `shuffle="blocks"` in bytes, or None for another order."""
        if not self._by_blocks or self._window is not None:
            return self._window
        return block_shuffle.default_window(self.dataset, self._own_share().shard.ranks)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which decides the next pass's order. Call this on every rank."""
        if self.shuffle and self._open_passes and not self._has_epoch and epoch != self.epoch:
            warn(
                f"epoch {epoch} was set after a pass began, so that pass keeps the order of epoch "
                f"{self.epoch}. A resuming Lightning does this to a DataLoader with workers: call "
                f"`sampler.set_epoch({epoch})` before `fit`, or use PatchLoader"
            )
        self._has_epoch = True
        super().set_epoch(epoch)

    def _own_share(self) -> _RankShare:
        shard = own_shard()
        machines = [None] * shard.ranks if self._machines is None else self._machines
        rank = self._given_rank
        if rank is None:
            rank = shard.rank if has_process_group() or len(machines) > 1 else 0
        if shard not in self._shares:
            self._shares = {shard: _rank_share(self.dataset, rank, machines, self.drop_last)}
        self.rank = rank
        self.num_replicas = len(machines)
        self.num_samples = self._shares[shard].length
        self.total_size = self.num_samples * self.num_replicas
        return self._shares[shard]

    def __len__(self) -> int:
        return self._own_share().length

    def __iter__(self) -> Iterator[int]:
        order, shard, length = self._own_share()
        if self._machines is None and shard.ranks > 1 and not has_process_group():
            warn(
                f"there is no process group, so SlideSampler takes rank {self.rank} of "
                f"{self.num_replicas} from RANK and WORLD_SIZE. To read all of a dataset that is "
                "this process's own, pass machines=[0]"
            )
        if (window := self.window) is not None:
            seeds = [self.seed, self.epoch]
            if (shard.ranks, length) != (1, len(order)):
                order = block_shuffle.share(self.dataset, order, seeds, shard.rank, length)
            return self._counted_pass(block_shuffle.shuffled(self.dataset, order, seeds, window))
        if self.shuffle:
            order = np.random.default_rng([self.seed % 2**64, self.epoch]).permutation(order)
        return self._counted_pass(map(int, shard.share(np.resize(order, length * shard.ranks))))

    def _counted_pass(self, order: Iterable[int]) -> Iterator[int]:
        self._open_passes += 1
        try:
            yield from order
        finally:
            self._open_passes -= 1
