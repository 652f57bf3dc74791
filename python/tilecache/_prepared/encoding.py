"""Encodes a prepared item as JSON and arrays. Unlike unpickling, decoding runs no stored code.

None, booleans, numbers, strings and lists are plain JSON. Any other value is `{name: parts}`, where
the name is that of a codec, or "array", "tensor" or "given".
"""

import base64
import copy
import enum
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from .._common.arguments import Array
from .._errors import InvalidArgumentError, TileCacheError
from .array_files import as_numpy
from .fingerprint import Fingerprint, OpaqueError

# An array with fewer than three axes is written into the JSON, up to this size.
_INLINE_BYTES = 4096
_TORCH_TYPES = {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)}


class NotStorableError(InvalidArgumentError):
    """A prepared item holds a value that only a pickle could store."""


class ValueCodec(NamedTuple):
    """Splits one type of value into storable parts, and joins the parts again."""

    matches: Callable[[Any], bool]
    split: Callable[[Any], Any]
    join: Callable[[Any], Any]


def _codec_for(
    kind: type, split: Callable[[Any], Any], join: Callable[[Any], Any] | None = None
) -> ValueCodec:
    return ValueCodec(lambda value: type(value) is kind, split, join or kind)


def _pairs(mapping: Mapping[Any, Any]) -> list[list[Any]]:
    return [list(pair) for pair in mapping.items()]


def _enum_name(member: enum.Enum) -> list[str]:
    return [type(member).__module__, type(member).__qualname__, member.name]


def _find_enum_member(name: Sequence[str]) -> Any:
    """Look up a member by module, class and name, without importing or calling anything."""
    kind: Any = sys.modules.get(name[0])
    for part in name[1].split("."):
        kind = getattr(kind, "__dict__", {}).get(part)
    return kind.__members__.get(name[2]) if isinstance(kind, enum.EnumMeta) else None


def _require_enum_member(name: Sequence[str]) -> Any:
    member = _find_enum_member(name)
    if member is None:
        raise TileCacheError(f"a prepared item holds {'.'.join(name)!r}: import its module first")
    return member


def _is_named_enum(value: object) -> bool:
    return isinstance(value, enum.Enum) and _find_enum_member(_enum_name(value)) is value


def _dtype(description: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = descr_to_dtype(description)
    if dtype.hasobject:
        raise ValueError("an array holds objects")
    return dtype


_BUILT_IN_CODECS = {
    "dict": _codec_for(dict, _pairs),
    "ordered_dict": _codec_for(OrderedDict, _pairs),
    "tuple": _codec_for(tuple, list),
    "set": _codec_for(set, list),
    "slice": _codec_for(slice, lambda it: [it.start, it.stop, it.step], lambda it: slice(*it)),
    "bytes": _codec_for(bytes, lambda it: base64.b64encode(it).decode(), base64.b64decode),
    "path": _codec_for(type(Path()), str),
    "enum": ValueCodec(_is_named_enum, _enum_name, _require_enum_member),
    "scalar": ValueCodec(lambda it: isinstance(it, np.generic), np.asarray, lambda it: it[()]),
    "dtype": ValueCodec(lambda it: isinstance(it, np.dtype), dtype_to_descr, _dtype),
    "scalar_type": ValueCodec(
        lambda it: isinstance(it, type) and issubclass(it, np.number | np.bool_),
        np.dtype,
        lambda it: it.type,
    ),
    "torch_size": _codec_for(torch.Size, list),
    "torch_dtype": _codec_for(torch.dtype, str, _TORCH_TYPES.__getitem__),
    "torch_device": _codec_for(torch.device, str),
}


class Encoder:
    """Encodes one item. `known` maps digests to the objects in the raw item and its transforms."""

    def __init__(self, codecs: Mapping[str, ValueCodec], known: Mapping[str, Any]) -> None:
        self._codecs = {**_BUILT_IN_CODECS, **codecs}
        self._known = known
        #: The arrays to save as 0.npy, 1.npy and so on.
        self.arrays: list[Array] = []
        #: The objects from `known` to which the encoded item refers, by their digests.
        self.given: dict[str, Any] = {}

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return list(map(self.encode, value))
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return {"array": self._array(value)}
        if type(value) is torch.Tensor and value.layout == torch.strided:
            numbers = self._array(as_numpy(value.detach().cpu()))
            return {"tensor": [numbers, str(value.dtype), str(value.device)]}
        for name, kind in self._codecs.items():
            if kind.matches(value):
                return {name: self.encode(kind.split(value))}
        return {"given": self._given(value)}

    def _array(self, values: Array) -> list[Any]:
        described = [self.encode(dtype_to_descr(values.dtype)), list(values.shape)]
        if values.size == 0 or (values.ndim < 3 and values.nbytes <= _INLINE_BYTES):
            return [*described, base64.b64encode(values.tobytes()).decode()]
        self.arrays.append(values)
        return [*described, len(self.arrays) - 1]

    def _given(self, value: object) -> str:
        """Refer to an input object by its digest. A later run has the same object to look up."""
        try:
            digest = Fingerprint(value).digest
            self.given[digest] = self._known[digest]
        except (OpaqueError, KeyError):
            raise NotStorableError(
                f"the transforms give a {type(value).__qualname__}, which only a pickle could "
                "store (numbers, strings, arrays, tensors, lists and dicts need none)"
            ) from None
        return digest


class Decoder:
    """Decodes one item.

    `read(file number, dtype, device)` returns a stored array, and the device to put its tensor on.
    """

    def __init__(
        self,
        codecs: Mapping[str, ValueCodec],
        given: Mapping[str, Any],
        read: Callable[[int, np.dtype[Any], str], tuple[Array, str]],
    ) -> None:
        self._codecs = {**_BUILT_IN_CODECS, **codecs}
        self._given = given
        self._read = read

    def decode(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return list(map(self.decode, tree))
        if not isinstance(tree, dict):
            return tree
        [(name, parts)] = tree.items()
        if name == "array":
            return self._array(parts, "cpu")[0]
        if name == "tensor":
            values, device = self._array(parts[0], parts[2])
            return torch.from_numpy(values).view(_TORCH_TYPES[parts[1]]).to(device)
        if name == "given":
            return copy.deepcopy(self._given[parts])
        return self._codecs[name].join(self.decode(parts))

    def _array(self, parts: list[Any], device: str) -> tuple[Array, str]:
        description, shape, data = parts
        dtype = _dtype(self.decode(description))
        if isinstance(data, str):
            return np.ndarray(shape, dtype, bytearray(base64.b64decode(data))), device
        return self._read(data, dtype, device)
