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
        #: Any thread may append, as it drops the last reference to a tensor.
        self._idle: collections.deque[Array] = collections.deque(maxlen=_MAX_IDLE_BUFFERS)

    def __reduce__(self) -> tuple[Any, ...]:
        return RecycledTensors, ()

    def _memory(self, size: int) -> Array:
        with contextlib.suppress(IndexError):
            for _ in range(_MAX_IDLE_BUFFERS):
                if len(memory := self._idle.popleft()) == size:
                    return memory
                self._idle.append(memory)
        padded = np.empty(size + _ALIGNMENT, np.uint8)
        return padded[-padded.ctypes.data % _ALIGNMENT :][:size]

    def __call__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[torch.Tensor, Array]:
        memory = self._memory(math.prod(shape) * dtype.itemsize)
        # The storage holds the only lasting reference to `array`, for all views of the tensor.
        array = memory.view(dtype).reshape(shape)
        weakref.finalize(array, self._idle.append, memory).atexit = False
        return torch.from_numpy(array), array


@functools.cache
def _torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def pinned_tensor(
    device: torch.device | None, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[torch.Tensor, Array]:
    """Only PyTorch may reuse pinned memory, as a GPU may still be copying a dropped tensor."""
    with devices.as_current(device):
        tensor = torch.empty(shape, dtype=_torch_type(dtype), device="cpu", pin_memory=True)
    return tensor, tensor.numpy()
