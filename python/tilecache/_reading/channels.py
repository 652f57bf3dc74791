"""The `channels=` argument."""

from collections.abc import Iterable, Mapping, Set
from operator import index
from typing import Any

import numpy as np

from .. import _native
from .._common.arguments import bad_value

#: One channel's name or number, or several in the order in which reads return them.
Channels = str | int | Iterable[str | int]

_RULE = "channels must be a list of names, or of numbers from 0"


def parse(channels: Channels | None) -> list[str | int] | None:
    """Validate the argument, and return it as a list that can be read more than once."""
    if channels is None:
        return None
    given: Any = channels.tolist() if hasattr(channels, "tolist") else channels
    if isinstance(given, Set | Mapping | bytes):
        raise bad_value(_RULE, channels)
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not listed or not all(map(_is_channel, listed)):
        raise bad_value(_RULE, listed)
    return [str(each) if isinstance(each, str) else index(each) for each in listed]


def _is_channel(value: object) -> bool:
    if isinstance(value, str):
        return "\0" not in value
    is_number = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_number and int(value) in range(2**31)  # type: ignore[call-overload]


def to_native(channels: list[str | int]) -> tuple[object, int]:
    """The (array, count) pair of arguments that passes channels to a C function."""
    entries = [
        _native.Channel(each.encode(errors="replace"), 0)
        if isinstance(each, str)
        else _native.Channel(None, each)
        for each in channels
    ]
    return (_native.Channel * len(entries))(*entries), len(entries)
