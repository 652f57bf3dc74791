"""The public `SlideSampler`, which assigns slides to machines."""

import os
import socket
from collections.abc import Hashable, Iterable, Iterator, Sequence

import torch.distributed as distributed
from torch.utils.data import DistributedSampler, IterableDataset

from ..._common.launcher import has_process_group
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from ..._sampling.block_order import Shuffle, check_window, default_window
from ..._sampling.machine_order import MachineOrder, MachineShare, machine_share
from ..._sampling.order import CHUNK_ROWS, Chunk, Epoch, Order, single_batches
from ..._sampling.shard import Shard, own_shard
from ..._stored import Versioned
from ..._stored.orders import as_in_version_1
from .. import _accelerate
from .._datasets.dataset_base import indexes_of
from .._datasets.patch_dataset import PatchDataset


def _gather_machines(dataset: PatchDataset) -> list[Hashable]:
    """For each rank, a value that identifies its machine and its cache."""
    cache = dataset.slides[0].cache.socket if dataset.slides else None
    found: list[Hashable] = [None] * distributed.get_world_size()
    distributed.all_gather_object(found, (socket.gethostname(), os.getenv("GROUP_RANK"), cache))
    return found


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
        shuffle: Shuffle = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        machines: Sequence[Hashable] | None = None,
        window: int | str | None = None,
    ) -> None:
        if isinstance(dataset, IterableDataset):
            raise InvalidArgumentError("an endless dataset needs no sampler: each rank has its own")
        super().__init__(dataset, 1, 0, bool(shuffle), seed, drop_last)
        self._window = check_window(shuffle, window)
        # This refuses a dataset whose blocks are unknown.
        dataset._order(shuffle)
        self._by_blocks = shuffle == "blocks"
        self._given_rank = rank
        self._machines = (
            _gather_machines(dataset) if machines is None and has_process_group() else machines
        )
        self._shares: dict[Shard, MachineShare] = {}
        self._own_share()
        self._has_epoch = False
        self._open_passes = 0
        #: Whether to give the order of the release that pickled this sampler, or saved a state.
        self._has_old_order = False

    @property
    def window(self) -> int | None:
        """This rank's window for `shuffle="blocks"` in bytes, or None for another order."""
        if not self._by_blocks or self._window is not None:
            return self._window
        ranks = self._own_share().shard.ranks
        return default_window(self.dataset._table, self.dataset._spec(True), ranks)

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

    def _own_share(self) -> MachineShare:
        shard = own_shard()
        machines = [None] * shard.ranks if self._machines is None else self._machines
        rank = self._given_rank
        if rank is None:
            rank = shard.rank if has_process_group() or len(machines) > 1 else 0
        if shard not in self._shares:
            self._shares = {shard: self._share(rank, machines)}
        self.rank = rank
        self.num_replicas = len(machines)
        self.num_samples = self._shares[shard].length
        self.total_size = self.num_samples * self.num_replicas
        return self._shares[shard]

    def _share(self, rank: int, machines: Sequence[Hashable]) -> MachineShare:
        return machine_share(self.dataset._table, len(self.dataset), rank, machines, self.drop_last)

    def _share_to_yield(self) -> MachineShare:
        """This rank's share, or all patches if Accelerate will divide them."""
        if not _accelerate.is_dealing():
            return self._own_share()
        if len(set(self._machines or ())) > 1:
            raise InvalidArgumentError(
                "Accelerate would deal each slide's patches to all machines: use SlideSampler in a "
                "PatchLoader, or in a DataLoader that you do not prepare"
            )
        return self._share(0, [None])

    def __len__(self) -> int:
        return self._share_to_yield().length

    def _chunks(self, start: int) -> Iterator[Chunk]:
        share = self._share_to_yield()
        if self._machines is None and share.shard.ranks > 1 and not has_process_group():
            warn(
                f"there is no process group, so SlideSampler takes rank {self.rank} of "
                f"{self.num_replicas} from RANK and WORLD_SIZE. To read all of a dataset that is "
                "this process's own, pass machines=[0]"
            )
        spec = self.dataset._spec(True) if self._by_blocks else None
        order: Order = MachineOrder(share, self.shuffle, spec)
        order = as_in_version_1(order) if self._has_old_order else order
        return order.chunks(Epoch(self.epoch, self.seed, share.shard, self.window), start)

    def __iter__(self) -> Iterator[int]:
        return self._counted_pass(self._chunks(0))

    def _counted_pass(self, chunks: Iterable[Chunk]) -> Iterator[int]:
        self._open_passes += 1
        try:
            for chunk in single_batches(chunks, CHUNK_ROWS):
                yield from indexes_of(chunk)
        finally:
            self._open_passes -= 1
