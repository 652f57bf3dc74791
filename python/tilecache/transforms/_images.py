"""Runs a native transform on tensors, arrays and PIL images, and gives results of the same kind."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._common.arguments import Array
from .._errors import InvalidArgumentError
from .._reading.native_transform import NativeTransform
from . import _draws


def _is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a package that the caller has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _torchvision_kind(value: object) -> str | None:
    is_tagged = _is_instance(value, "torchvision.tv_tensors", "TVTensor")
    return type(value).__name__ if is_tagged else None


def is_image(value: Any) -> bool:
    """Whether a transform changes `value`. Labels, such as numbers and strings, pass through."""
    if isinstance(value, np.ndarray) or _is_instance(value, "torch", "Tensor"):
        return bool(value.ndim >= 2)
    return _is_instance(value, "PIL.Image", "Image")


class _Image:
    """An input as an array whose last three axes are the image's."""

    def __init__(self, value: Any, is_first_input: bool) -> None:
        self._value = value
        self.is_tensor = _is_instance(value, "torch", "Tensor")
        kind = _torchvision_kind(value) if self.is_tensor else None
        if kind in ("BoundingBoxes", "KeyPoints"):
            raise InvalidArgumentError(f"transforms take images and masks, not {kind}")
        if self.is_tensor and not value.is_cpu:
            raise InvalidArgumentError(f"transforms run on the CPU, not on {value.device}")
        self.is_mask = kind == "Mask" or (kind is None and not is_first_input)
        if getattr(value, "palette", None) and not self.is_mask:
            raise InvalidArgumentError("the PIL image has a palette: convert it to RGB")
        self._array: Array = value.numpy() if self.is_tensor else np.asarray(value)
        self.is_first = self.is_tensor and _draws.has_channels_first()
        pixels = self._array.view(np.uint8) if self._array.dtype.kind == "b" else self._array
        if pixels.ndim == 2:
            pixels = pixels[None] if self.is_first else pixels[..., None]
        self.pixels = pixels
        self.size = pixels.shape[-2:] if self.is_first else pixels.shape[-3:-1]

    def views(self, transform: NativeTransform, key: int) -> list[Any]:
        to_tensor = transform.has_to_image and not self.is_tensor
        kinds = {"is_first": self.is_first, "to_first": self.is_first or to_tensor}

        def apply(pixels: Array) -> list[Array]:
            if pixels.ndim == 3:
                return transform.apply(pixels, key, is_mask=self.is_mask, **kinds)
            if not len(pixels):
                raise InvalidArgumentError("the batch of images is empty")
            # As in torchvision, all the images of a batch get the same parameters.
            return [np.stack(view) for view in zip(*map(apply, pixels), strict=True)]

        return [self._restore(view, to_tensor) for view in apply(self.pixels)]

    def _restore(self, view: Array, to_tensor: bool) -> Any:
        if self._array.dtype.kind == "b" and view.dtype == np.uint8:
            view = view.view(bool)
        if self._array.ndim == 2 and not to_tensor:
            view = view[0] if self.is_first else view[..., 0]
        if self.is_tensor or to_tensor:
            import torch

            tensor = torch.from_numpy(view)
            return (
                tensor.as_subclass(type(self._value)) if _torchvision_kind(self._value) else tensor
            )
        if isinstance(self._value, np.ndarray):
            return view
        if view.dtype != self._array.dtype:
            raise InvalidArgumentError("a PIL image cannot change its type: put ToImage() first")
        return sys.modules["PIL.Image"].fromarray(view)


def apply(transform: NativeTransform, inputs: Sequence[Any]) -> list[Sequence[Any]]:
    """For each view, the transformed inputs: an image, and then any masks or labels."""
    for at, value in enumerate(inputs):
        if isinstance(value, Mapping | list | tuple) or not (at or is_image(value)):
            raise InvalidArgumentError(
                "a transform takes an image, and then any masks, as tensors, arrays or PIL images, "
                f"not {type(value).__name__}"
            )
    images = {at: _Image(value, at == 0) for at, value in enumerate(inputs) if is_image(value)}
    if len(sizes := {image.size for image in images.values()}) > 1:
        raise InvalidArgumentError(f"an image and its masks need one size, not {sorted(sizes)}")
    key = _draws.next_key()
    columns = [
        images[at].views(transform, key) if at in images else [value] * transform.view_count
        for at, value in enumerate(inputs)
    ]
    return list(zip(*columns, strict=True))


def tag_masks(step: object, inputs: Sequence[Any]) -> Sequence[Any]:
    """Mark plain tensors as an image and its masks for torchvision, which would skip the masks."""
    if len(inputs) == 1 or not type(step).__module__.startswith("torchvision.transforms.v2"):
        return inputs
    tags, plain = sys.modules["torchvision.tv_tensors"], sys.modules["torch"].Tensor
    return [
        value.as_subclass(tags.Mask if at else tags.Image)
        if type(value) is plain and is_image(value)
        else value
        for at, value in enumerate(inputs)
    ]
