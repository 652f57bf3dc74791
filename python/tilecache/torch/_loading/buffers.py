"""Allocates the tensors that a pipeline writes its batches into."""

import collections
import contextlib
import functools
import math
import weakref
from typing import Any

import numpy as np
import torch

from ..._common.arguments import Array
from . import devices

# PyTorch's own alignment, which its vectorised kernels prefer.
_ALIGNMENT = 64
_MAX_IDLE_BUFFERS = 4


class RecycledTensors:
    """Reuses a tensor's memory once its storage is freed, which saves a fault for each page."""

    def __init__(self) -> None:
        #: Idle memory for each of a batch's tensors. Any thread may append, as it drops a tensor.
        self._idle: dict[int, collections.deque[Array]] = collections.defaultdict(
            lambda: collections.deque(maxlen=_MAX_IDLE_BUFFERS)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return RecycledTensors, ()

    def __call__(
        self, number: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> tuple[torch.Tensor, Array]:
        idle = self._idle[number]
        memory = _memory(idle, math.prod(shape) * dtype.itemsize)
        # The storage holds the only lasting reference to `array`, for all views of the tensor.
        array = memory.view(dtype).reshape(shape)
        weakref.finalize(array, idle.append, memory).atexit = False
        return torch.from_numpy(array), array


def _memory(idle: collections.deque[Array], size: int) -> Array:
    with contextlib.suppress(IndexError):
        for _ in range(_MAX_IDLE_BUFFERS):
            if len(memory := idle.popleft()) == size:
                return memory
            idle.append(memory)
    padded = np.empty(size + _ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % _ALIGNMENT :][:size]


@functools.cache
def _torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def pinned_tensor(
    device: torch.device | None, _: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[torch.Tensor, Array]:
    """Only PyTorch may reuse pinned memory, as a GPU may still be copying a dropped tensor."""
    with devices.as_current(device):
        tensor = torch.empty(shape, dtype=_torch_type(dtype), device="cpu", pin_memory=True)
    return tensor, tensor.numpy()
