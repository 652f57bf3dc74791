"""Gives each call of a native transform the key from which it draws its random parameters."""

import random
import sys
from contextvars import ContextVar, Token

from .._sampling.permutation import derive_key


class SampleContext:
    """While a dataset calls its transform on a sample, native steps draw from that sample's key.

    Threads, workers and resuming then cannot change a draw, even of a native step that follows a
    Python one. `calls` is the number of native calls that the sample has had.
    """

    _token: Token["SampleContext | None"]

    def __init__(self, key: int | None, channels_first: bool = True, calls: int = 0) -> None:
        self.key = key
        #: The order of the sample's tensors.
        self.channels_first = channels_first
        self.calls = calls

    def __enter__(self) -> None:
        self._outer = _current.get()
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


_current: ContextVar[SampleContext | None] = ContextVar("sample", default=None)


def has_channels_first() -> bool:
    """Whether tensors are (channels, height, width), as they are unless their dataset says no."""
    context = _current.get()
    return context is None or context.channels_first


def next_key() -> int:
    """A 64-bit key: from the sample, or else from PyTorch's generator, or else from Python's."""
    context = _current.get()
    while context is not None and context.key is None:
        context = context._outer
    if context is not None and context.key is not None:
        context.calls += 1
        return context.key if context.calls == 1 else derive_key(context.key, context.calls)
    if torch := sys.modules.get("torch"):
        return int(torch.randint(2**63 - 1, (), device="cpu"))
    return random.getrandbits(64)
