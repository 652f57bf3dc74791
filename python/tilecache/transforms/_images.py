"""Runs a native transform on tensors, arrays and PIL images, and gives results of the same kind."""

import functools
import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._common.arguments import Array
from .._errors import InvalidArgumentError
from .._reading.native_transform import NativeTransform
from . import _draws

# The modes of PIL images that come back from an array as they went in.
_PIL_MODES = {"1", "L", "LA", "RGB", "RGBA", "I", "I;16", "F"}


@functools.lru_cache(64)
def _kind_of(cls: type) -> str | None:
    """Gives "array", "PIL", "tensor", or torchvision's kind of tensor, with no imports."""
    bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__}
    for tag in "Image", "Video", "Mask":
        if f"torchvision.{tag}" in bases:
            return tag
    if "torchvision.TVTensor" in bases or issubclass(cls, Mapping | list | tuple):
        raise _not_an_image(cls)
    plain = {"numpy.ndarray": "array", "torch.Tensor": "tensor", "PIL.Image": "PIL"}
    return next((kind for name, kind in plain.items() if name in bases), None)


def _not_an_image(cls: type) -> InvalidArgumentError:
    return InvalidArgumentError(
        "a transform takes an image, and then any masks, as tensors, arrays or PIL images, "
        f"not {cls.__name__}"
    )


def _is_untagged_mask(value: Any, kind: str | None) -> bool:
    """Whether an input after the first one is a mask, although its class does not say so."""
    return bool(value.mode != "RGB" if kind == "PIL" else kind in ("array", "tensor"))


def _views_of_array(
    transform: NativeTransform, pixels: Array, key: int, orders: tuple[bool, bool], is_mask: bool
) -> list[Array]:
    """`orders` tells whether the channels come first in `pixels`, and in the views."""
    if pixels.dtype.kind == "b":
        views = _views_of_array(transform, pixels.view(np.uint8), key, orders, is_mask)
        return [view.view(bool) if view.dtype == np.uint8 else view for view in views]
    if pixels.ndim == 3:
        return transform.apply(pixels, key, *orders, is_mask)
    if pixels.ndim == 2:
        views = transform.apply(pixels[None], key, True, True, is_mask)
        return views if orders == (False, True) else [view[0] for view in views]
    if not len(pixels):
        raise InvalidArgumentError("the batch of images is empty")
    # As in torchvision, all the images of a batch get the same parameters.
    images = (_views_of_array(transform, image, key, orders, is_mask) for image in pixels)
    return [np.stack(view) for view in zip(*images, strict=True)]


def _views(
    transform: NativeTransform, value: Any, key: int, follows_image: bool
) -> tuple[list[Any], tuple[int, ...] | None]:
    """The views of one input, and its height and width. A label passes through, with no size."""
    cls: type = type(value)
    kind = _kind_of(cls)
    if kind is None or (kind != "PIL" and value.ndim < 2):
        if not follows_image:
            raise _not_an_image(cls)
        return [value] * transform.view_count, None
    is_tensor = kind not in ("array", "PIL")
    is_mask = kind == "Mask" or (follows_image and _is_untagged_mask(value, kind))
    if is_tensor and not value.is_cpu:
        raise InvalidArgumentError(f"transforms run on the CPU, not on {value.device}")
    if kind == "PIL" and value.mode not in _PIL_MODES and not is_mask:
        raise InvalidArgumentError(f"the PIL image has mode {value.mode}: convert it to RGB")
    pixels = value.numpy() if is_tensor else np.asarray(value)
    is_first = is_tensor and _draws.has_channels_first(pixels.shape)
    to_first = is_first if is_tensor else transform.has_to_image
    views: list[Any] = _views_of_array(transform, pixels, key, (is_first, to_first), is_mask)

    if is_tensor or transform.has_to_image:
        from_numpy = (sys.modules.get("torch") or importlib.import_module("torch")).from_numpy
        views = [from_numpy(view) for view in views]
        if is_tensor and kind != "tensor":
            views = [view.as_subclass(cls) for view in views]
    elif kind == "PIL":
        if any(view.dtype != pixels.dtype for view in views):
            raise InvalidArgumentError("a PIL image cannot change its type: put ToImage() first")
        views = [sys.modules["PIL.Image"].fromarray(view) for view in views]
    return views, pixels.shape[-2:] if is_first or pixels.ndim == 2 else pixels.shape[-3:-1]


def apply(transform: NativeTransform, inputs: Sequence[Any]) -> list[Sequence[Any]]:
    """For each view, the transformed inputs: an image, and then any masks or labels."""
    key = _draws.next_key()
    views, size = _views(transform, inputs[0], key, False)
    columns = [views]
    for value in inputs[1:]:
        views, own = _views(transform, value, key, True)
        if own not in (None, size):
            raise InvalidArgumentError(f"an image and its mask need one size, not {size} and {own}")
        columns.append(views)
    return list(zip(*columns, strict=True))


def tag_masks(step: object, inputs: Sequence[Any]) -> Sequence[Any]:
    """Mark an image and its masks for torchvision, which would skip the masks or recolour them."""
    if len(inputs) == 1 or not type(step).__module__.startswith("torchvision.transforms.v2"):
        return inputs
    tags, plain = sys.modules["torchvision.tv_tensors"], sys.modules["torch"].Tensor

    def tag(at: int, value: Any) -> Any:
        if type(value) is plain and value.ndim >= 2:
            return value.as_subclass(tags.Mask if at else tags.Image)
        is_pil = isinstance(value, sys.modules["PIL.Image"].Image)
        return tags.Mask(value) if at and is_pil and _is_untagged_mask(value, "PIL") else value

    return [tag(at, value) for at, value in enumerate(inputs)]
