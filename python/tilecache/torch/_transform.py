"""Calls a dataset's transform."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._errors import InvalidArgumentError
from .._warn import warn


@functools.cache
def tensor_types() -> tuple[type[torch.Tensor], type[torch.Tensor]]:
    """What torchvision knows an image and a mask by. It leaves a second plain tensor as it is."""
    try:
        from torchvision.tv_tensors import Image, Mask
    except (ImportError, RuntimeError):
        # It is missing, older than its v2 transforms, or built for another PyTorch.
        return torch.Tensor, torch.Tensor
    return Image, Mask


def warn_if_channels_last(transform: object, channels_first: bool) -> None:
    if not channels_first and type(transform).__module__.startswith("torchvision."):
        warn("torchvision's transforms take (channels, height, width), and channels_first is false")


def apply(transform: Callable[..., Any], row: tuple[torch.Tensor, ...]) -> Sequence[Any]:
    """`row` is a patch, and perhaps its mask."""
    if len(row) == 1:
        return [transform(row[0])]
    kinds = tensor_types()
    result = transform(row[0].as_subclass(kinds[0]), row[1].as_subclass(kinds[1]))
    if not isinstance(result, tuple | list):
        found = "Tensor" if torch.is_tensor(result) else type(result).__name__
        raise InvalidArgumentError(
            f"with masks, the transform must return (patch, mask), not a {found}"
        )
    return [part.as_subclass(torch.Tensor) if type(part) in kinds else part for part in result]
