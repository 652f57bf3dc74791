"""A digest of an item or a transform: the same in every process, and another after any change."""

import copyreg
import enum
import hashlib
import io
import logging
import os
import random
import threading
from collections.abc import Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch

from . import code_parts
from .array_files import bits_of

_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(...))
# What transforms hold for their own workings. It differs by process, and decides no result.
_INCIDENTAL = (
    logging.Logger,
    io.TextIOWrapper,
    np.random.RandomState,
    np.random.Generator,
    random.Random,
    threading.local,
    type(threading.Lock()),
    type(threading.RLock()),
)
# Where MONAI's classes note down their last call.
_SCRATCH = {
    "NibabelReader": {"filenames"},
    "PydicomReader": {"filenames", "has_series"},
    "SavitzkyGolaySmooth": {"img_t"},
}


class OpaqueError(Exception):
    """An object does not tell what it consists of."""


class Fingerprint:
    """Walks all that a value holds: attributes, code, closures and the globals that code reads."""

    def __init__(self, value: object) -> None:
        #: Every object that was met, by its digest.
        self.objects: dict[str, Any] = {}
        #: Every string and path among them, as it may name a file.
        self.texts: set[str] = set()
        #: Those of them that were given as paths.
        self.paths: set[str] = set()
        # Holding the objects keeps their ids from being used again.
        self._seen: dict[int, tuple[str, Any]] = {}
        # The objects that lead to the present one, and the place of each among them.
        self._above: dict[int, int] = {}
        try:
            self.digest = self._digest(value)
        except Exception as error:
            raise OpaqueError(str(error)) from error

    def _digest(self, value: object) -> str:
        if isinstance(value, str | PurePath):
            self.texts.add(os.fspath(value))
        if isinstance(value, PurePath):
            self.paths.add(os.fspath(value))
        if isinstance(value, np.ndarray) and value.dtype.kind == "U":
            self.texts.update(value.ravel().tolist())
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) in self._above:
            return f"{len(self._above) - self._above[id(value)]} above"
        if id(value) not in self._seen:
            self._above[id(value)] = len(self._above)
            digest = hashlib.sha256(type(value).__name__.encode())
            for part in self._parts(value):
                digest.update(b"\0" + self._digest(part).encode())
            del self._above[id(value)]
            self._seen[id(value)] = digest.hexdigest(), value
            self.objects[digest.hexdigest()] = value
        return self._seen[id(value)][0]

    def _parts(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return value
        if type(value) in (dict, MappingProxyType):
            return [part for pair in value.items() for part in pair]
        if type(value) in (set, frozenset):
            return sorted(map(self._digest, value))
        if isinstance(value, _INCIDENTAL):
            return ()
        if isinstance(value, torch.Tensor):
            numbers = bits_of(value.detach().cpu())
            return type(value), value.dtype, value.device, numbers, vars(value)
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            return str(value.dtype), value.shape, hashlib.sha256(data).digest()
        if isinstance(value, enum.Enum):
            return type(value).__qualname__, value.name, value.value
        if isinstance(value, type):
            return code_parts.class_parts(value)
        if isinstance(value, ModuleType):
            return code_parts.module_parts(value)
        if isinstance(value, FunctionType):
            return code_parts.function_parts(value)
        if isinstance(value, CodeType):
            return code_parts.code_parts(value)
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        if isinstance(value, property):
            return value.fget, value.fset
        if type(value).__module__.startswith("monai.") and type(value).__name__ in _SCRATCH:
            kept = vars(value).keys() - _SCRATCH[type(value).__name__]
            return type(value), {name: vars(value)[name] for name in sorted(kept)}
        return _reduced(value)


def _reduced(value: Any) -> list[Any]:
    """What pickling would ask of it. Nothing is pickled."""
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return [parts, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in parts]
