"""A loader's position, as plain data for a checkpoint."""

import dataclasses
import itertools
import typing
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ... import _stored
from ..._common.arguments import bad_value
from ..._common.urls import safe_repr
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from ..._sampling.order import BySlideOrder, Chunk, Epoch, Order
from ..._sampling.shard import UNSHARDED, Shard
from ..._stored.orders import as_in_version_1
from .._datasets.dataset_base import PatchSource

#: The number of an epoch's first samples that identify its order.
CHECKED_SAMPLES = 1024


def order_checksum(first: Chunk) -> int:
    rows, locations, *_ = first.part(slice(CHECKED_SAMPLES))
    total = zlib.crc32(ascii(rows.tolist()).encode())
    return total if locations is None else zlib.crc32(locations.tobytes(), total)


@dataclass
class LoaderState:
    """The field names are the keys of `PatchLoader.state_dict`, so they must not change."""

    #: The kind of order, and the dataset's checksum.
    order: str
    dataset: int
    epoch: int
    seed: int
    window: int | None
    #: The rank that saved the state, and the job's number of ranks.
    rank: int
    ranks: int
    #: The number of patches that the pass has yielded, and whether no batch remains.
    patches: int = 0
    is_finished: bool = False
    #: A sampler's epoch and its generator's state, and the `order_checksum` of the epoch.
    sampler_epoch: int | None = None
    generator: str | None = None
    indexes: int | None = None
    #: Each rank's seed, window and transform seed, as Lightning gives rank 0's state to all ranks.
    of_ranks: list[Any] = field(default_factory=list)
    placement: int = _stored.PLACEMENT_VERSION
    transform_seed: int = 0
    #: An epoch that began under an earlier release, and so keeps that release's order.
    old_epoch: int | None = None

    @property
    def is_within_pass(self) -> bool:
        return self.patches > 0 and not self.is_finished

    @property
    def has_old_order(self) -> bool:
        return self.epoch == self.old_epoch

    @property
    def topic(self) -> str:
        """The name under which ranks publish their seeds for this loader."""
        return f"{self.dataset}/{self.order}"

    def epoch_of(self, shard: Shard) -> Epoch:
        return Epoch(self.epoch, self.seed, shard, self.window)

    def adapt(self, order: Order) -> Order:
        return as_in_version_1(order) if self.has_old_order else order

    def remaining_chunks(self, order: Order, shard: Shard) -> Iterator[Chunk]:
        """The rest of the pass. At the start of a pass, this records the order's checksum."""
        chunks = order.chunks(self.epoch_of(shard), self.patches)
        first = list(itertools.islice(chunks, 1))
        if first and not self.patches and not order.is_stateful:
            self.indexes = order_checksum(first[0])
        return itertools.chain(first, chunks)

    def resumed_as(self, fresh: "LoaderState") -> "LoaderState":
        """This loaded state if it is for the pass that starts with `fresh`, or else `fresh`."""
        if (self.epoch, self.sampler_epoch) != (fresh.epoch, fresh.sampler_epoch):
            return fresh
        if self.order != fresh.order and self.is_within_pass:
            raise InvalidArgumentError(
                f"the state is from a pass with {self.order}, not {fresh.order}"
            )
        return dataclasses.replace(self, dataset=fresh.dataset)

    def as_dict(self) -> dict[str, Any]:
        return {"version": _stored.LOADER_STATE_VERSION, **dataclasses.asdict(self)}


@dataclass
class PassProgress:
    state: LoaderState
    #: The pass is finished once `state.patches` reaches this number. None if that is unknown.
    length: int | None = None
    batches: int = 0
    is_open: bool = True

    def count(self, patches: int) -> None:
        self.batches += 1
        self.state.patches += patches
        self.state.is_finished = self.length is not None and self.state.patches >= self.length


def _parse(saved: object) -> LoaderState:
    if not isinstance(saved, Mapping) or "version" not in saved:
        raise bad_value("pass what a PatchLoader's state_dict gave", saved)
    saved = _stored.migrate_loader_state(saved)
    kinds = typing.get_type_hints(LoaderState) | {"of_ranks": list}
    for name, kind in kinds.items():
        value: Any = saved.get(name, ...)
        if not isinstance(value, kind) or (name in ("patches", "rank") and saved[name] < 0):
            found = "missing" if value is ... else f"{safe_repr(value)}"
            raise InvalidArgumentError(f"the state is damaged: its {name} is {found}")
    if saved["rank"] >= saved["ranks"]:
        raise InvalidArgumentError(f"the state is damaged: its rank is {saved['rank']}")
    return LoaderState(**{name: saved[name] for name in kinds})


def _has_same_order(state: LoaderState, order: Order) -> bool:
    """Whether the rank that saved `state` would get the same order today. Any rank can tell."""
    if state.indexes is None or order.is_stateful or state.order != order.name:
        return True
    shards = dict.fromkeys([Shard(state.rank, state.ranks), UNSHARDED])
    firsts = (next(state.adapt(order).chunks(state.epoch_of(shard), 0), None) for shard in shards)
    return any(first and order_checksum(first) == state.indexes for first in firsts)


def load(
    saved: object, own: LoaderState, dataset: PatchSource, order: Order, is_sharded: bool
) -> LoaderState:
    """Validate a saved state, and adapt it to this rank. `own` is the loader's fresh state."""
    state = _parse(saved)
    is_own = state.rank == own.rank
    if state.is_within_pass and state.order not in (own.order, BySlideOrder.name):
        raise InvalidArgumentError(
            f"the state is from a loader with {state.order}, and this one has {own.order}: "
            "create the loader with the same order"
        )
    # Ranks that share a dataset must all start again, whichever of them saved the state.
    if state.is_within_pass and state.dataset != own.dataset and (is_own or is_sharded):
        _stored.update_checksum(state, dataset, own.dataset)
    if state.is_within_pass and state.has_old_order:
        _stored.restart_if_retiled(state, dataset._patches.slides)
    state.placement = own.placement
    if state.is_within_pass and state.dataset != own.dataset and is_own:
        raise InvalidArgumentError(
            "the state is from the middle of a pass over other patches: create the same "
            f"dataset, or start at that epoch with set_epoch({state.epoch})"
        )
    if state.is_within_pass and is_sharded and state.ranks != own.ranks:
        warn(
            f"the state is from a job of {state.ranks} ranks, and this job has {own.ranks}: "
            f"epoch {state.epoch} starts again"
        )
        return dataclasses.replace(state, patches=0, window=own.window, rank=own.rank)
    if state.is_within_pass and state.dataset == own.dataset and not _has_same_order(state, order):
        warn(
            "the state is from a pass in another order, as when a slide's tiles have changed: "
            f"epoch {state.epoch} starts again"
        )
        state.patches = 0
    if not is_own and state.is_within_pass and state.order == BySlideOrder.name:
        warn(f"the state of by_slide is from rank {state.rank}, so this rank starts again")
        state.patches = 0
    if not is_own:
        published = dict(enumerate(state.of_ranks)).get(own.rank)
        fresh = own.seed, own.window, own.transform_seed
        state.seed, state.window, state.transform_seed = published or fresh
        state.dataset = own.dataset
        state.rank = own.rank
        state.indexes = None
        if state.generator is not None and state.is_within_pass:
            warn("the state has only another rank's random sampler, so some patches may repeat")
        state.generator = None
    return state
