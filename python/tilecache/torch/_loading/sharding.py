"""Decides whether a loader reads only its rank's share of the patches."""

from collections.abc import Callable
from typing import Any

import torch.distributed as distributed

from ..._common.launcher import has_process_group
from ..._common.warn import warn
from ..._sampling.order import Order
from ..._sampling.shard import UNSHARDED, Shard, own_shard
from .agreement import Agreement
from .description import Description


class Sharding:
    """Decides on each use, because a loader is often made before the process group.

    The decision never depends on the other ranks, so a loader cannot silently stop sharding.
    """

    def __init__(self, requested: bool | None) -> None:
        self._wanted = requested
        self._warned: set[str] = set()
        #: The comparison with the other ranks, and the id of their process group.
        self._agreement: tuple[int, Agreement] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_agreement": None}

    @property
    def may_shard(self) -> bool:
        return self._wanted is not False

    @property
    def is_requested(self) -> bool:
        return bool(self._wanted)

    def request_by_default(self) -> None:
        """Shard any order, unless the user has said not to."""
        self._wanted = self.may_shard

    def shard(self, order: Order) -> Shard:
        shard = own_shard()
        if order.is_per_rank or self._wanted or shard == UNSHARDED:
            return shard
        if not self.may_shard:
            return UNSHARDED
        reason = order.why_not_shard or (
            None if has_process_group() else "there is no process group yet"
        )
        if reason and reason not in self._warned:
            self._warned.add(reason)
            warn(
                f"this is one of {shard.ranks} ranks, and PatchLoader gives it all of its "
                f"patches, since {reason}. Pass shard=True to split them between the ranks, "
                "or shard=False if this is what you want"
            )
        return UNSHARDED if reason else shard

    def announce(self, order: Order, describe: Callable[[], Description]) -> Agreement | None:
        """If ranks divide `order`, tell them of this loader. Does not wait for them."""
        if order.is_per_rank or not has_process_group() or self.shard(order) == UNSHARDED:
            return None
        group = id(distributed.group.WORLD)
        if self._agreement is None or self._agreement[0] != group:
            self._agreement = group, Agreement(describe)
        return self._agreement[1]
