"""Takes batches to pinned memory, and to a device."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import torch

from ..._common.urls import safe_repr
from ..._errors import InvalidArgumentError
from .pipelining import ahead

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


def current(device: torch.device | None) -> torch.device | None:
    """Other threads have another current GPU, so they must be told its number."""
    if device is not None and device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def using(device: torch.device | None) -> contextlib.AbstractContextManager[Any]:
    """Pinning memory sets up the current GPU, which may be another rank's."""
    is_gpu = device is not None and device.type == "cuda"
    return torch.cuda.device(device) if is_gpu else contextlib.nullcontext()


def _each_tensor(batch: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    if torch.is_tensor(batch):
        return change(batch)
    if isinstance(batch, Mapping):
        return {name: _each_tensor(part, change) for name, part in batch.items()}
    if isinstance(batch, list | tuple):
        parts = [_each_tensor(part, change) for part in batch]
        return getattr(batch, "_make", type(batch))(parts)
    return batch


def pinned(batch: Any, device: torch.device | None) -> Any:
    with using(device):
        return _each_tensor(batch, lambda each: each.pin_memory() if each.is_cpu else each)


def moved(batches: Iterator[Any], device: torch.device) -> Generator[Any, None, None]:
    """To a GPU, each is copied on a stream of its own while the one before it is used."""
    if device.type != "cuda":
        yield from (_each_tensor(batch, lambda each: each.to(device)) for batch in batches)
        return
    side = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def send(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:
            # A transform's thread may still be making it.
            side.wait_stream(torch.cuda.default_stream(tensor.device))
        return tensor.to(device, non_blocking=True)

    def start(batch: Any) -> tuple[Any, torch.cuda.Event]:
        with torch.cuda.stream(side):
            copy = _each_tensor(batch, send)
        return copy, side.record_event()

    def finish(batch: Any, copied: torch.cuda.Event) -> Any:
        user = torch.cuda.current_stream(device)
        user.wait_event(copied)
        # Else the side stream could reuse its memory while the user's kernels still read it.
        _each_tensor(batch, lambda each: each.record_stream(user))
        return batch

    for batch, copied in ahead(map(start, batches), 1):
        yield finish(batch, copied)
