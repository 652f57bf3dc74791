"""A subject whose images stay in their files."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torchio as tio

from .._arguments import Array
from .._cache import Cache, default_cache
from .._errors import InvalidArgumentError


class CachedImage:
    """An image of one file, of a file for each channel, or of a tensor."""

    def __init__(self, image: tio.Image, cache: Cache | None) -> None:
        self.tensor: torch.Tensor | None = image.data if image._loaded else None
        paths = [] if image._loaded else image._as_path_list()
        self.volumes = [(cache or default_cache()).open_volume(path) for path in paths]
        parts: list[Any] = self.volumes or [image]
        #: The shape and the affine of each file.
        self.spaces = [(tuple(part.spatial_shape), part.affine) for part in parts]

    def read(self, origin: Array, size: Sequence[int], fill: float | None = None) -> Array:
        if self.tensor is None:
            parts = [volume.read(origin, size, fill=fill) for volume in self.volumes]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        whole = self.tensor.numpy()
        out = np.full((len(whole), *size), fill or 0, whole.dtype)
        start = np.clip(origin, 0, whole.shape[1:])
        stop = np.clip(origin + size, start, whole.shape[1:])
        out[(..., *map(slice, start - origin, stop - origin))] = whole[
            (..., *map(slice, start, stop))
        ]
        return out


class CachedSubject:
    def __init__(self, subject: tio.Subject, size: Sequence[int], cache: Cache | None) -> None:
        if not isinstance(subject, tio.Subject):
            raise InvalidArgumentError(f"expected a tio.Subject, not {type(subject).__name__}")
        self.subject = subject
        self.size = size
        images = subject.get_images_dict(intensity_only=False)
        self.images = {name: CachedImage(image, cache) for name, image in images.items()}
        self.name = str(subject.get_first_image().path or "a subject")
        first = next(iter(self.images))
        self.spatial_shape, affine = self.images[first].spaces[0]
        for name, image in self.images.items():
            for own_shape, own_affine in image.spaces:
                if own_shape != self.spatial_shape or not np.allclose(
                    own_affine, affine, atol=1e-3
                ):
                    raise InvalidArgumentError(
                        f"{self.name!r}: the images {first!r} and {name!r} differ in shape or "
                        "affine: resample them to one grid, and save them"
                    )

    def check_fits(self, shape: Sequence[int]) -> None:
        if np.greater(self.size, shape).any():
            raise InvalidArgumentError(
                f"{self.name!r}: a patch of {tuple(self.size)} is larger than its {tuple(shape)}"
            )

    def patch(self, origin: Array, fill: float | None = None) -> tio.Subject:
        # Tensors are about to be replaced, so they need no copy.
        kept = {id(image.tensor): image.tensor for image in self.images.values()}
        patch = copy.deepcopy(self.subject, kept)
        for name, image in self.images.items():
            affine = image.spaces[0][1].copy()
            affine[:3, 3] += affine[:3, :3] @ origin
            patch[name].set_data(image.read(origin, self.size, fill))
            patch[name].affine = affine
        patch[tio.LOCATION] = torch.as_tensor(np.concatenate([origin, origin + self.size]))
        patch.update_attributes()
        return patch
