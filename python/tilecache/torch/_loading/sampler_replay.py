"""Makes a user's sampler repeat the order of an interrupted pass."""

import base64
import copy
import itertools
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from .loader_state import LoaderState
from .slide_sampler import SlideSampler

_CHECKED_INDEXES = 1024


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


def restore(sampler: object, state: LoaderState) -> None:
    """Restore a sampler's epoch and generator from a loaded state."""
    if state.sampler_epoch is not None and hasattr(sampler, "set_epoch"):
        sampler.set_epoch(state.sampler_epoch)
    generator = _own_generator(sampler)
    if generator is not None and state.generator is not None:
        _restore_state(generator, state.generator)


def order(sampler: Iterable[int], state: LoaderState) -> Iterator[int]:
    """Replay the order of `state`. For a new pass, record in `state` what a replay will need."""
    if isinstance(sampler, SlideSampler) and sampler.window != state.window:
        sampler = copy.copy(sampler)
        sampler._window = state.window
    generator = _own_generator(sampler) or torch.default_generator
    present = _encode_state(generator)
    if state.generator is not None:
        _restore_state(generator, state.generator)
    indexes = iter(sampler)
    first = list(itertools.islice(indexes, _CHECKED_INDEXES))
    if state.generator is not None and generator is torch.default_generator:
        _restore_state(generator, present)
    elif state.generator is None and _encode_state(generator) != present:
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
