"""The same augmentation in tilecache, torchvision and albumentations."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

os.environ |= {"NO_ALBUMENTATIONS_UPDATE": "1", "ALBUMENTATIONS_NO_TELEMETRY": "1"}

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
JITTER = (0.6, 1.4), (0.6, 1.4), (0.8, 1.2), (-0.1, 0.1)
THETA, KERNEL, SIGMA = 0.05, 9, (0.1, 2.0)
Scale = tuple[float, float]
#: Each view's side, and the least and the most of the patch's area that it shows.
RECIPES: dict[str, list[tuple[int, Scale]]] = {
    "supervised": [(224, (0.32, 1.0))],
    "multicrop": [(224, (0.32, 1.0))] * 2 + [(96, (0.05, 0.32))] * 8,
}
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)
_DENSITY = -np.log(np.maximum(np.arange(256, dtype=np.float32), 1) / 255)


def jitter_stains(pixels: NDArray[Any], **_: object) -> NDArray[Any]:
    """`HEDJitter` in OpenCV, for the libraries that have no such step."""
    import cv2

    scale, shift = 1 + np.random.uniform(-THETA, THETA, 3), np.random.uniform(-THETA, THETA, 3)
    matrix = np.vstack([np.linalg.inv(_STAINS) * scale @ _STAINS, shift @ _STAINS]).T
    light = cv2.exp(cv2.transform(cv2.LUT(pixels, _DENSITY), -matrix.astype(np.float32)))
    return cv2.convertScaleAbs(light, alpha=255)


def _view(library: Any, side: int, scale: Scale, stains: object) -> Any:
    import torch

    return library.Compose(
        [
            library.RandomResizedCrop(side, scale),
            library.RandomHorizontalFlip(),
            library.RandomVerticalFlip(),
            library.RandomApply([stains], 0.5),
            library.RandomApply([library.ColorJitter(*JITTER)], 0.8),
            library.RandomGrayscale(0.2),
            library.RandomApply([library.GaussianBlur(KERNEL, SIGMA)], 0.5),
            library.ToImage(),
            library.ToDtype(torch.float32, scale=True),
            library.Normalize(MEAN, STD),
        ]
    )


def native(recipe: str) -> Any:
    from tilecache import transforms

    stains = transforms.HEDJitter(THETA)
    return transforms.Views([_view(transforms, *view, stains) for view in RECIPES[recipe]])


def with_torchvision(side: int, scale: Scale) -> Callable[[NDArray[Any]], Any]:
    import torch
    from torchvision.transforms import v2

    stains = v2.Lambda(lambda image: Image.fromarray(jitter_stains(np.asarray(image))))
    view = _view(v2, side, scale, stains)
    return lambda pixels: view(Image.fromarray(pixels)).as_subclass(torch.Tensor)


def with_albumentations(side: int, scale: Scale) -> Callable[[NDArray[Any]], Any]:
    import albumentations
    import torch

    view = albumentations.Compose(
        [
            albumentations.RandomResizedCrop((side, side), scale),
            albumentations.HorizontalFlip(),
            albumentations.VerticalFlip(),
            albumentations.Lambda(image=jitter_stains, p=0.5),
            albumentations.ColorJitter(*JITTER, p=0.8),
            albumentations.ToGray(p=0.2),
            albumentations.GaussianBlur((KERNEL, KERNEL), SIGMA, p=0.5),
            albumentations.Normalize(MEAN, STD),
        ]
    )
    return lambda pixels: torch.from_numpy(view(image=pixels)["image"]).permute(2, 0, 1)
