"""Native augmentation, with the names, arguments and probabilities of torchvision's transforms v2.

    from tilecache import transforms as T

    augment = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.HEDJitter(0.05)])

As a dataset's `transform`, the steps run in the library's threads while it reads. They can also be
called on a tensor of (channels, height, width), an array of (height, width, channels) or a PIL
image, each with or without a mask. This package needs no PyTorch.
"""

from typing import TYPE_CHECKING

from ._compose import Compose, RandomApply, Views
from ._steps import (
    CenterCrop,
    ColorJitter,
    GaussianBlur,
    HEDJitter,
    InterpolationMode,
    Normalize,
    RandomCrop,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotate90,
    RandomSolarize,
    RandomVerticalFlip,
    Resize,
    ToDtype,
    ToImage,
    ToTensor,
)

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "GaussianBlur",
    "HEDJitter",
    "InterpolationMode",
    "Normalize",
    "RandomApply",
    "RandomCrop",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotate90",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToTensor",
    "Views",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        advice = "a Compose also takes any other callable, such as a step of torchvision's"
        raise AttributeError(f"tilecache.transforms has no {name}: {advice}")
