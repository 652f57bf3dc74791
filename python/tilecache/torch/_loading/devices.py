"""Copies batches to pinned memory and to a device."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import torch

from ..._common.urls import safe_repr
from ..._errors import InvalidArgumentError
from ..._native.threads import run_ahead

Device = torch.device | str | int


def check(given: Device) -> torch.device:
    try:
        device = torch.device(given)
    except (RuntimeError, TypeError):
        raise InvalidArgumentError(f"{safe_repr(given)} is no device, such as 'cuda:0'") from None
    gpus = torch.cuda.device_count() if device.type == "cuda" else None
    if gpus is not None and (device.index or 0) >= gpus:
        raise InvalidArgumentError(f"the device is {str(device)!r}, and PyTorch finds {gpus} GPUs")
    return device


def with_index(device: torch.device | None) -> torch.device | None:
    """Give a bare "cuda" the current GPU's index, as each thread has its own current GPU."""
    if device is not None and device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def as_current(device: torch.device | None) -> contextlib.AbstractContextManager[Any]:
    """Make `device` current. Pinning initialises the current GPU, which may be another rank's."""
    is_gpu = device is not None and device.type == "cuda"
    return torch.cuda.device(device) if is_gpu else contextlib.nullcontext()


def _map_tensors(batch: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    if torch.is_tensor(batch):
        return change(batch)
    if isinstance(batch, Mapping):
        return {name: _map_tensors(part, change) for name, part in batch.items()}
    if isinstance(batch, list | tuple):
        parts = [_map_tensors(part, change) for part in batch]
        return getattr(batch, "_make", type(batch))(parts)
    return batch


def pinned(batch: Any, device: torch.device | None) -> Any:
    with as_current(device):
        return _map_tensors(batch, lambda each: each.pin_memory() if each.is_cpu else each)


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """PyTorch caches freed GPU memory by stream, so a new stream for each pass would hoard it."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def to_device(batches: Iterator[Any], device: torch.device) -> Generator[Any, None, None]:
    """Move batches to `device`. A GPU copy runs on a side stream, one batch ahead of its use."""
    if device.type != "cuda":
        yield from (_map_tensors(batch, lambda each: each.to(device)) for batch in batches)
        return
    side = _copy_stream(device)

    def send(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:
            # A transform thread's kernels may still be writing the tensor.
            side.wait_stream(torch.cuda.default_stream(tensor.device))
        return tensor.to(device, non_blocking=True)

    def start(batch: Any) -> tuple[Any, torch.cuda.Event]:
        with torch.cuda.stream(side):
            copy = _map_tensors(batch, send)
        return copy, side.record_event()

    def finish(batch: Any, copied: torch.cuda.Event) -> Any:
        consumer = torch.cuda.current_stream(device)
        consumer.wait_event(copied)
        # Stop the side stream from reusing the batch's memory while the user's kernels read it.
        _map_tensors(batch, lambda each: each.record_stream(consumer))
        return batch

    for batch, copied in run_ahead(map(start, batches), 1):
        yield finish(batch, copied)
