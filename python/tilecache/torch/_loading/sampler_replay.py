"""Has a user's sampler give the order of an earlier pass again."""

import base64
import copy
import itertools
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from .loader_state import State
from .slide_sampler import SlideSampler

_CHECKED_INDEXES = 1024


def epoch_of(sampler: object) -> int | None:
    epoch = getattr(sampler, "epoch", None)
    return int(epoch) if isinstance(epoch, int | np.integer) else None


def _own_generator(sampler: object) -> torch.Generator | None:
    generator = getattr(sampler, "generator", None)
    return generator if isinstance(generator, torch.Generator) else None


def _saved(generator: torch.Generator) -> str:
    return base64.b64encode(zlib.compress(generator.get_state().numpy().tobytes())).decode()


def _restore(generator: torch.Generator, saved: str) -> None:
    try:
        data = bytearray(zlib.decompress(base64.b64decode(saved)))
        generator.set_state(torch.frombuffer(data, dtype=torch.uint8))
    except (ValueError, RuntimeError, zlib.error) as error:
        raise InvalidArgumentError(f"the state's generator is damaged: {error}") from None


def between_passes(sampler: object) -> str | None:
    """What the next pass will draw from. PyTorch's global generator is the user's to save."""
    generator = _own_generator(sampler)
    return None if generator is None else _saved(generator)


def prepare(sampler: object, state: State) -> None:
    """Puts a sampler back as it was."""
    if state.sampler_epoch is not None and hasattr(sampler, "set_epoch"):
        sampler.set_epoch(state.sampler_epoch)
    generator = _own_generator(sampler)
    if generator is not None and state.generator is not None:
        _restore(generator, state.generator)


def order(sampler: Iterable[int], state: State) -> Iterator[int]:
    """The order that `state` began. For a new pass, it notes there what a replay will need."""
    if isinstance(sampler, SlideSampler) and sampler.window != state.window:
        sampler = copy.copy(sampler)
        sampler._window = state.window
    generator = _own_generator(sampler) or torch.default_generator
    present = _saved(generator)
    if state.generator is not None:
        _restore(generator, state.generator)
    indexes = iter(sampler)
    first = list(itertools.islice(indexes, _CHECKED_INDEXES))
    if state.generator is not None and generator is torch.default_generator:
        _restore(generator, present)
    elif state.generator is None and _saved(generator) != present:
        state.generator = present

    checksum = zlib.crc32(ascii([int(index) for index in first]).encode())
    if state.indexes not in (None, checksum):
        warn(
            "the sampler gives another order than when the state was saved, so this epoch repeats "
            "some patches and misses others: have its order follow from `set_epoch` or a "
            "torch.Generator in its `generator`"
        )
    state.indexes = checksum
    return itertools.chain(first, indexes)
