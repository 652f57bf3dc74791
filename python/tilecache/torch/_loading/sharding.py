"""Decides whether a loader reads only its rank's share of the patches."""

from collections.abc import Iterable

from torch.utils.data import DistributedSampler

from ..._common.launcher import has_process_group
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from .._datasets.patch_dataset import PatchDataset
from .._shard import UNSHARDED, Shard, own_shard
from .ranks import all_ranks_have


class Sharding:
    """Decides on first use, because a loader is often made before the process group."""

    def __init__(self, requested: bool | None) -> None:
        self._wanted = requested
        self._decided: dict[tuple[Shard, bool], Shard] = {}

    @property
    def may_shard(self) -> bool:
        return self._wanted is not False

    def shard(self, dataset: PatchDataset, sampler: Iterable[int] | None, shuffle: bool) -> Shard:
        shard = own_shard()
        if isinstance(sampler, DistributedSampler):
            if self._wanted:
                raise InvalidArgumentError("the sampler shards already: leave out shard=True")
            return UNSHARDED
        if self._wanted is not None or shard == UNSHARDED:
            return shard if self._wanted else UNSHARDED
        situation = shard, has_process_group()
        if situation not in self._decided:
            reason = _why_not_shard(dataset, sampler, shuffle)
            if reason:
                warn(
                    f"this is one of {shard.ranks} ranks, and PatchLoader gives it all of its "
                    f"patches, since {reason}. Pass shard=True to split them between the ranks, "
                    "or shard=False if this is what you want"
                )
            self._decided[situation] = UNSHARDED if reason else shard
        return self._decided[situation]


def _why_not_shard(
    dataset: PatchDataset, sampler: Iterable[int] | None, shuffle: bool
) -> str | None:
    if sampler is not None:
        return "its sampler is no DistributedSampler"
    if not shuffle:
        return "it does not shuffle, and may be meant to read every patch"
    if not has_process_group():
        return "there is no process group yet"
    if not all_ranks_have(dataset):
        return "the ranks have other datasets, or did not all start this loader in time"
    return None
