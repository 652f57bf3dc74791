"""The order of a user's sampler, which repeats an interrupted pass and moves on after each pass."""

import base64
import copy
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler, SequentialSampler

from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from ..._sampling.order import CHUNK_ROWS, Chunk, Epoch, Order
from ..._sampling.shard import Shard
from .._datasets.dataset_base import chunk_of
from .loader_state import CHECKED_SAMPLES, LoaderState, order_checksum
from .slide_sampler import SlideSampler


def set_epoch(sampler: Any, epoch: int) -> None:
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)


def epoch_of(sampler: object) -> int | None:
    epoch = getattr(sampler, "epoch", None)
    return int(epoch) if isinstance(epoch, int | np.integer) else None


def _own_generator(sampler: object) -> torch.Generator | None:
    generator = getattr(sampler, "generator", None)
    return generator if isinstance(generator, torch.Generator) else None


def _encode_state(generator: torch.Generator) -> str:
    return base64.b64encode(zlib.compress(generator.get_state().numpy().tobytes())).decode()


def _restore_state(generator: torch.Generator, saved: str) -> None:
    try:
        data = bytearray(zlib.decompress(base64.b64decode(saved)))
        generator.set_state(torch.frombuffer(data, dtype=torch.uint8))
    except (ValueError, RuntimeError, zlib.error) as error:
        raise InvalidArgumentError(f"the state's generator is damaged: {error}") from None


def generator_state(sampler: object) -> str | None:
    """The state of the sampler's own generator, if any. Users save PyTorch's global one."""
    generator = _own_generator(sampler)
    return None if generator is None else _encode_state(generator)


def _epoch_in(state: LoaderState) -> int:
    return state.epoch if state.sampler_epoch is None else state.sampler_epoch


def restore(sampler: object, state: LoaderState) -> None:
    """Restore a sampler's epoch and generator from a loaded state."""
    set_epoch(sampler, _epoch_in(state) + state.is_finished)
    generator = _own_generator(sampler)
    if generator is not None and state.generator is not None:
        _restore_state(generator, state.generator)


def advance(sampler: object, state: LoaderState) -> None:
    """Tell the sampler the next epoch when the pass of `state` ends, unless the user has.

    Telling it at the start of the next pass would override the user's own `sampler.set_epoch`.
    """
    if epoch_of(sampler) == state.sampler_epoch:
        set_epoch(sampler, _epoch_in(state) + 1)


def _share(indexes: Iterator[int], shard: Shard, pads: bool) -> Iterator[int]:
    """Every `shard.ranks`th index. If the last turn is incomplete, padding starts over."""
    first: list[int] = []
    while turn := list(itertools.islice(indexes, shard.ranks)):
        first = first or turn
        if shard.rank < len(turn):
            yield turn[shard.rank]
        elif pads:
            yield first[(shard.rank - len(turn)) % len(first)]


class SamplerOrder(Order):
    """Iterating records in `state` what a replay will need, or replays what it has recorded."""

    name = "a sampler"
    why_not_shard = "its sampler is no DistributedSampler"
    is_stateful = True

    def __init__(self, sampler: Iterable[int], state: LoaderState | None) -> None:
        self._sampler = sampler
        self._state = state
        self.is_per_rank = isinstance(sampler, DistributedSampler)
        # A fixed list is taken to be for evaluation, and any other sampler for training.
        self.pads = not isinstance(
            sampler, Sequence | np.ndarray | torch.Tensor | SequentialSampler
        )
        with suppress(TypeError):
            self.count = len(sampler)  # type: ignore[arg-type]

    def chunks(self, epoch: Epoch, start: int) -> Iterator[Chunk]:
        sampler, state = self._sampler, self._state
        assert state is not None
        if isinstance(sampler, SlideSampler):
            # The loader sets the epoch from here on, so the sampler has nothing to warn of.
            sampler._has_epoch = True
            is_old = sampler._has_old_order or state.has_old_order
            if (sampler.window, sampler._has_old_order) != (state.window, is_old):
                sampler = copy.copy(sampler)
                sampler._window, sampler._has_old_order = state.window, is_old
        indexes = _replayed(sampler, state)
        if (
            isinstance(sampler, SlideSampler)
            and type(sampler).__iter__ is SlideSampler.__iter__
            and start
        ):
            yield from sampler._chunks(start)
            return
        if not self.is_per_rank and epoch.shard.ranks > 1:
            indexes = _share(indexes, epoch.shard, self.pads)
        indexes = itertools.islice(indexes, start, None)
        while part := list(itertools.islice(indexes, CHUNK_ROWS)):
            yield chunk_of(part)


def _replayed(sampler: Iterable[int], state: LoaderState) -> Iterator[int]:
    generator = _own_generator(sampler) or torch.default_generator
    present = _encode_state(generator)
    if state.generator is not None:
        _restore_state(generator, state.generator)
    indexes = iter(sampler)
    first = list(itertools.islice(indexes, CHECKED_SAMPLES))
    if state.generator is not None and generator is torch.default_generator:
        _restore_state(generator, present)
    elif state.generator is None and _encode_state(generator) != present:
        state.generator = present

    checksum = order_checksum(chunk_of(first))
    if state.indexes not in (None, checksum):
        warn(
            "the sampler gives another order than when the state was saved, so this epoch repeats "
            "some patches and misses others: have its order follow from `set_epoch` or a "
            "torch.Generator in its `generator`"
        )
    state.indexes = checksum
    return itertools.chain(first, indexes)
