"""Gives each call of a native transform the key from which it draws its random parameters."""

import random
import sys
from collections.abc import Container
from contextvars import ContextVar

from .._sampling.permutation import derive_key


class SampleContext:
    """While a dataset calls its transform on a sample, native steps draw from that sample's key.

    Threads, workers and resuming then cannot change a draw, even of a native step that follows a
    Python one. `calls` is the number of native calls that the sample has had. If the sample's
    tensors have their channels last, `last_sizes` has their numbers of channels.
    """

    def __init__(self, key: int | None, calls: int = 0, last_sizes: Container[int] = ()) -> None:
        self._key = key
        self._calls = calls
        self.last_sizes = last_sizes
        #: The key of each call, by the number that the process's generator gave at that call.
        self._keys: dict[int, int] = {}

    def __enter__(self) -> None:
        self._outer = _current.get()
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def key_for(self, drawn: int) -> int:
        """Programs rewind the generator to give a mask its image's draws, so that repeats a key."""
        if self._key is None:
            return self._outer.key_for(drawn) if self._outer else drawn
        if drawn not in self._keys:
            self._calls += 1
            self._keys[drawn] = (
                self._key if self._calls == 1 else derive_key(self._key, self._calls)
            )
        return self._keys[drawn]


_current: ContextVar[SampleContext | None] = ContextVar("sample", default=None)


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """A tensor has its channels first, unless it is still as a channels-last dataset gave it."""
    context = _current.get()
    return context is None or shape[-1] not in context.last_sizes


def next_key() -> int:
    """A 64-bit key: from the sample, or else from PyTorch's generator, or else from Python's."""
    torch, context = sys.modules.get("torch"), _current.get()
    drawn = int(torch.randint(2**63 - 1, (), device="cpu")) if torch else random.getrandbits(64)
    return context.key_for(drawn) if context else drawn
