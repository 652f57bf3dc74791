"""Decides whether a value is only plain data and framework code, and so has no hidden inputs."""

import datetime
import enum
import re
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import PurePath
from types import FunctionType, MethodType

import numpy as np
import torch

_SCALARS = (
    *(type(None), int, float, complex, str, bytes, range, slice, type(...), re.Pattern),
    *(PurePath, enum.Enum, datetime.date, datetime.time, datetime.timedelta),
    *(np.generic, np.dtype, torch.dtype, torch.device, torch.Size),
    # MONAI's transforms keep their tracing flag in a thread-local.
    threading.local,
)
_CONTAINERS = list, tuple, set, frozenset, dict, OrderedDict


def module_of(value: object) -> str:
    """The module that defines a function or a class, or an object's class."""
    if isinstance(value, FunctionType):
        # Use the globals, as `functools.wraps` copies `__module__` from another function.
        return str(value.__globals__.get("__name__"))
    return (value if isinstance(value, type) else type(value)).__module__


def has_known_inputs(value: object, is_trusted: Callable[[object], bool]) -> bool:
    """`is_trusted` judges each object, class and function in `value` that is not plain data."""
    pending = [value]
    seen = {}
    while pending:
        value = pending.pop()
        if isinstance(value, _SCALARS) or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, MethodType):
            pending += value.__self__, value.__func__
        elif isinstance(value, np.ndarray):
            pending += value.flat if value.dtype.hasobject else ()
        elif isinstance(value, type) and issubclass(value, _SCALARS):
            pass
        elif type(value) in (*_CONTAINERS, torch.Tensor, torch.nn.Parameter) or is_trusted(value):
            pending += _members(value)
        else:
            return False
    return True


def _members(value: object) -> list[object]:
    if isinstance(value, type | FunctionType):
        return []
    members = [*getattr(value, "__dict__", {}).values()]
    members += value if isinstance(value, _CONTAINERS) else ()
    return members + [*dict.values(value)] if isinstance(value, dict) else members
