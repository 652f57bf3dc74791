"""Recognises the transform and the encoder that made a file's features."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from ..._common.arguments import Array
from ..._prepared.fingerprint import Fingerprint, OpaqueError
from ...transforms._compose import native_json
from .._datasets.transforms import is_albumentations

# The batch's size may change a feature by this fraction of its largest value, and by a smaller
# fraction of the largest feature.
_TOLERANCE = 1e-3
_SHARED_TOLERANCE = 1e-6
# A table of methods in an order that depends on the hash seed, and the last call's parameters.
_ALBUMENTATIONS_SCRATCH = {"_key2func", "params"}

# A callable may change as it runs, as when it counts its calls. This maps its digest after an
# extraction to the one before, so that it is still recognised.
_earlier_digests: dict[str, str] = {}


class _PortableFingerprint(Fingerprint):
    """Leaves out what differs between the processes of a job, such as each rank's GPU."""

    def _parts(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return super()._parts(value.detach().cpu())
        if is_albumentations(value) and callable(value) and not isinstance(value, type):
            names = sorted(vars(value).keys() - _ALBUMENTATIONS_SCRATCH)
            return type(value), {name: vars(value)[name] for name in names}
        return () if isinstance(value, torch.device) else super()._parts(value)


class _ModuleFinder(Fingerprint):
    def __init__(self, value: object) -> None:
        self.modules: list[torch.nn.Module] = []
        with suppress(OpaqueError):
            super().__init__(value)

    def _parts(self, value: Any) -> Any:
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
        elif not isinstance(value, torch.Tensor | np.ndarray):
            # An opaque object must not hide the modules that follow it.
            with suppress(Exception):
                return super()._parts(value)
        return ()


def modules_in(function: object) -> list[torch.nn.Module]:
    """The models that a callable is or holds, also in its closure and the globals that it reads."""
    return _ModuleFinder(function).modules


def _digest(function: object) -> str:
    try:
        digest = native_json(function) or _PortableFingerprint(function).digest
    except OpaqueError:
        return ""
    return _earlier_digests.get(digest, digest)


class Identity:
    def __init__(self, function: object) -> None:
        self._function = function
        #: Covers the callable's code and data, or is "" if those cannot be inspected.
        self.digest = _digest(function)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.digest and (after := _digest(self._function)):
                _earlier_digests[after] = self.digest


def are_same(first: Array, second: Array) -> bool:
    """Whether two sets of features differ by no more than rounding."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    own, other = first.astype(float), second.astype(float)
    largest = np.abs(np.nan_to_num(own, posinf=0, neginf=0)).max(axis=0)
    margin = _TOLERANCE * largest + _SHARED_TOLERANCE * largest.max(initial=0)
    return bool(np.isclose(own, other, 0, margin, equal_nan=True).all())
