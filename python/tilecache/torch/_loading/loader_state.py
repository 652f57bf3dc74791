"""Where a loader is, as plain data for a checkpoint."""

import dataclasses
import os
import typing
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ... import _stored
from ..._common.urls import redact, safe_repr
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from .._datasets.patch_dataset import PatchDataset

BY_SLIDE = "by_slide()"


@dataclass
class State:
    #: The kind of order, and a checksum of the patches.
    order: str
    dataset: int
    epoch: int
    seed: int
    window: int | None
    #: The rank that saved it, and how many there were.
    rank: int
    ranks: int
    #: Those that the pass has given, and whether they are all.
    patches: int = 0
    is_finished: bool = False
    #: A sampler's epoch, the generator that it drew from, and a checksum of its first indexes.
    sampler_epoch: int | None = None
    generator: str | None = None
    indexes: int | None = None
    #: Each rank's seed and window, since Lightning gives all ranks the state of the first.
    of_ranks: list[Any] = field(default_factory=list)
    placement: int = _stored.PLACEMENT_VERSION

    @property
    def is_within_pass(self) -> bool:
        return self.patches > 0 and not self.is_finished

    def plain(self) -> dict[str, Any]:
        return {"version": _stored.LOADER_STATE_VERSION, **dataclasses.asdict(self)}


@dataclass
class Pass:
    state: State
    #: Those of a whole pass that make batches, if that is known.
    length: int | None = None
    batches: int = 0
    is_open: bool = True

    def count(self, patches: int) -> None:
        self.batches += 1
        self.state.patches += patches
        self.state.is_finished = self.length is not None and self.state.patches >= self.length


def checksum(dataset: PatchDataset, *more: int) -> int:
    """It leaves out folders, as a job may go on with a copy of its slides."""
    slides = [(os.path.basename(redact(one.path)), one.dimensions) for one in dataset.slides]
    total = zlib.crc32(ascii([len(dataset), slides, *more]).encode())
    for values in (dataset.slide_index, dataset.locations):
        total = zlib.crc32(np.ascontiguousarray(values).data, total)
    return total


def _parse(plain: object) -> State:
    if not isinstance(plain, Mapping) or "version" not in plain:
        raise InvalidArgumentError(
            f"pass what a PatchLoader's state_dict gave, not {safe_repr(plain)}"
        )
    plain = _stored.migrate_loader_state(plain)
    kinds = typing.get_type_hints(State) | {"of_ranks": list}
    for name, kind in kinds.items():
        value: Any = plain.get(name, ...)
        if not isinstance(value, kind) or (name == "patches" and plain[name] < 0):
            found = "missing" if value is ... else f"{safe_repr(value)}"
            raise InvalidArgumentError(f"the state is damaged: its {name} is {found}")
    return State(**{name: plain[name] for name in kinds})


def load(plain: object, own: State, is_sharded: bool) -> State:
    """The state as this rank is to take it. `own` is that of the loader as it was made."""
    state = _parse(plain)
    is_own = state.rank == own.rank
    if state.is_within_pass and state.order not in (own.order, BY_SLIDE):
        raise InvalidArgumentError(
            f"the state is that of a loader with {state.order}, and this one has {own.order}: "
            "make it as that one was"
        )
    # Ranks that share a dataset must all start again, whichever of them saved the state.
    if state.is_within_pass and state.dataset != own.dataset and (is_own or is_sharded):
        _stored.restart_if_placed_differently(state, own.dataset)
    state.placement = own.placement
    if state.is_within_pass and state.dataset != own.dataset and is_own:
        raise InvalidArgumentError(
            "the state is from the middle of a pass over other patches: make the dataset as it "
            f"was, or start at that epoch with set_epoch({state.epoch})"
        )
    if state.is_within_pass and is_sharded and state.ranks != own.ranks:
        warn(
            f"the state is that of {state.ranks} ranks, and there are {own.ranks}: "
            f"epoch {state.epoch} starts again"
        )
        return dataclasses.replace(state, patches=0, window=own.window, rank=own.rank)
    if not is_own and state.is_within_pass and state.order == BY_SLIDE:
        warn(f"the state of by_slide is that of rank {state.rank}, so this rank starts again")
        state.patches = 0
    if not is_own:
        told = dict(enumerate(state.of_ranks)).get(own.rank)
        state.seed, state.window = told or (own.seed, own.window)
        state.dataset = own.dataset
        state.rank = own.rank
        state.indexes = None
        if state.generator is not None and state.is_within_pass:
            warn("the state has only another rank's random sampler, so some patches may repeat")
        state.generator = None
    return state
