"""A loader's position, as plain data for a checkpoint."""

import dataclasses
import os
import typing
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ... import _stored
from ..._common.arguments import bad_value
from ..._common.urls import redact, safe_repr
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from .._datasets.patch_dataset import PatchDataset

BY_SLIDE = "by_slide()"


@dataclass
class LoaderState:
    """The field names are the keys of `PatchLoader.state_dict`, so they must not change."""

    #: The kind of order, and the `checksum` of the dataset.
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
    #: A sampler's epoch, its generator's state, and a checksum of its first indexes.
    sampler_epoch: int | None = None
    generator: str | None = None
    indexes: int | None = None
    #: Each rank's seed and window, as Lightning gives rank 0's state to all ranks.
    of_ranks: list[Any] = field(default_factory=list)
    placement: int = _stored.PLACEMENT_VERSION

    @property
    def is_within_pass(self) -> bool:
        return self.patches > 0 and not self.is_finished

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


def checksum(dataset: PatchDataset, *seeds: int) -> int:
    """Identify a dataset's patches. Folders are ignored, as a job may resume with copied slides."""
    slides = [(os.path.basename(redact(one.path)), one.dimensions) for one in dataset.slides]
    total = zlib.crc32(ascii([len(dataset), slides, *seeds]).encode())
    for values in (dataset.slide_index, dataset.locations):
        total = zlib.crc32(np.ascontiguousarray(values).data, total)
    return total


def _parse(saved: object) -> LoaderState:
    if not isinstance(saved, Mapping) or "version" not in saved:
        raise bad_value("pass what a PatchLoader's state_dict gave", saved)
    saved = _stored.migrate_loader_state(saved)
    kinds = typing.get_type_hints(LoaderState) | {"of_ranks": list}
    for name, kind in kinds.items():
        value: Any = saved.get(name, ...)
        if not isinstance(value, kind) or (name == "patches" and saved[name] < 0):
            found = "missing" if value is ... else f"{safe_repr(value)}"
            raise InvalidArgumentError(f"the state is damaged: its {name} is {found}")
    return LoaderState(**{name: saved[name] for name in kinds})


def load(saved: object, own: LoaderState, is_sharded: bool) -> LoaderState:
    """Validate a saved state, and adapt it to this rank. `own` is the loader's fresh state."""
    state = _parse(saved)
    is_own = state.rank == own.rank
    if state.is_within_pass and state.order not in (own.order, BY_SLIDE):
        raise InvalidArgumentError(
            f"the state is from a loader with {state.order}, and this one has {own.order}: "
            "create the loader with the same order"
        )
    # Ranks that share a dataset must all start again, whichever of them saved the state.
    if state.is_within_pass and state.dataset != own.dataset and (is_own or is_sharded):
        _stored.restart_if_placed_differently(state, own.dataset)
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
    if not is_own and state.is_within_pass and state.order == BY_SLIDE:
        warn(f"the state of by_slide is from rank {state.rank}, so this rank starts again")
        state.patches = 0
    if not is_own:
        published = dict(enumerate(state.of_ranks)).get(own.rank)
        state.seed, state.window = published or (own.seed, own.window)
        state.dataset = own.dataset
        state.rank = own.rank
        state.indexes = None
        if state.generator is not None and state.is_within_pass:
            warn("the state has only another rank's random sampler, so some patches may repeat")
        state.generator = None
    return state
