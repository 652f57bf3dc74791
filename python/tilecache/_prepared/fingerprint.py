"""A digest of an item or a transform, which is equal in every process until the value changes."""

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
from .array_files import as_numpy

_LITERALS = (type(None), bool, int, float, complex, str, bytes, type(...))
# Objects that transforms hold for internal use. Their state differs by process, and does not affect
# the results of fixed transforms.
_IGNORED_TYPES = (
    logging.Logger,
    io.TextIOWrapper,
    np.random.RandomState,
    np.random.Generator,
    random.Random,
    threading.local,
    type(threading.Lock()),
    type(threading.RLock()),
)
# The attributes in which some of MONAI's classes record their last call.
_SCRATCH_ATTRIBUTES = {
    "NibabelReader": {"filenames"},
    "PydicomReader": {"filenames", "has_series"},
    "SavitzkyGolaySmooth": {"img_t"},
}


class OpaqueError(Exception):
    """An object's state cannot be inspected, as with a generator."""


class Fingerprint:
    """Hashes all that a value holds: attributes, code, closures and the globals that code reads."""

    def __init__(self, value: object) -> None:
        #: Every object in the value, by its digest.
        self.objects: dict[str, Any] = {}
        #: Every string and path in the value. Any of them may name a file.
        self.texts: set[str] = set()
        #: The subset of `texts` that were `Path` objects.
        self.paths: set[str] = set()
        # Maps an id to its digest and its object. Holding the object prevents reuse of the id.
        self._seen: dict[int, tuple[str, Any]] = {}
        # Maps the id of each object that is being walked to its depth, to detect cycles.
        self._ancestors: dict[int, int] = {}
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
        if type(value) in _LITERALS:
            return repr(value)
        if id(value) in self._ancestors:
            return f"{len(self._ancestors) - self._ancestors[id(value)]} above"
        if id(value) not in self._seen:
            self._ancestors[id(value)] = len(self._ancestors)
            digest = hashlib.sha256(type(value).__name__.encode())
            for part in self._parts(value):
                digest.update(b"\0" + self._digest(part).encode())
            del self._ancestors[id(value)]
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
        if isinstance(value, _IGNORED_TYPES):
            return ()
        if isinstance(value, torch.Tensor):
            numbers = as_numpy(value.detach().cpu())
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
        scratch = _SCRATCH_ATTRIBUTES.get(type(value).__name__)
        if scratch and type(value).__module__.startswith("monai."):
            names = vars(value).keys() - scratch
            return type(value), {name: vars(value)[name] for name in sorted(names)}
        return _reduced(value)


def _reduced(value: Any) -> list[Any]:
    """The parts from which `pickle` would rebuild the value. Nothing is actually pickled."""
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return [parts, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in parts]
