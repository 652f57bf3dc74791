"""Calls a dataset's transform."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._errors import InvalidArgumentError


@functools.cache
def mask_type() -> type[torch.Tensor]:
    """What torchvision's transforms know a mask by. They leave a second plain tensor as it is."""
    try:
        from torchvision.tv_tensors import Mask
    except (ImportError, RuntimeError):
        # It is missing, older than these transforms, or built for another PyTorch.
        return torch.Tensor
    kind: type[torch.Tensor] = Mask
    return kind


def apply(transform: Callable[..., Any], row: tuple[torch.Tensor, ...]) -> Sequence[Any]:
    """`row` is a patch, and perhaps its mask."""
    if len(row) == 1:
        return [transform(row[0])]
    kind = mask_type()
    result = transform(row[0], row[1].as_subclass(kind))
    if not isinstance(result, tuple | list):
        raise InvalidArgumentError(
            f"with masks, the transform must return (patch, mask), not a {type(result).__name__}"
        )
    return [part.as_subclass(torch.Tensor) if type(part) is kind else part for part in result]
