"""Whether a loader reads only its rank's share of the patches."""

from collections.abc import Iterable

from torch.utils.data import DistributedSampler

from ..._common.launcher import has_process_group
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from .._datasets.patch_dataset import PatchDataset
from .._shard import ALONE, Place, own_place
from .ranks import all_have


class Sharding:
    """Decides when it is asked, as a loader is often made before the process group."""

    def __init__(self, wanted: bool | None) -> None:
        self._wanted = wanted
        self._decided: dict[tuple[Place, bool], Place] = {}

    @property
    def may_shard(self) -> bool:
        return self._wanted is not False

    def place(self, dataset: PatchDataset, sampler: Iterable[int] | None, shuffle: bool) -> Place:
        place = own_place()
        if isinstance(sampler, DistributedSampler):
            if self._wanted:
                raise InvalidArgumentError("the sampler shards already: leave out shard=True")
            return ALONE
        if self._wanted is not None or place == ALONE:
            return place if self._wanted else ALONE
        situation = place, has_process_group()
        if situation not in self._decided:
            doubt = _doubt(dataset, sampler, shuffle)
            if doubt:
                warn(
                    f"this is one of {place.ranks} ranks, and PatchLoader gives it all of its "
                    f"patches, since {doubt}. Pass shard=True to split them between the ranks, "
                    "or shard=False if this is what you want"
                )
            self._decided[situation] = ALONE if doubt else place
        return self._decided[situation]


def _doubt(dataset: PatchDataset, sampler: Iterable[int] | None, shuffle: bool) -> str | None:
    if sampler is not None:
        return "its sampler is no DistributedSampler"
    if not shuffle:
        return "it does not shuffle, and may be meant to see them all"
    if not has_process_group():
        return "there is no process group yet"
    if not all_have(dataset):
        return "the ranks have other datasets, or did not all start this loader in time"
    return None
