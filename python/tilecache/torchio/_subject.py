"""A subject whose images stay in their files."""

import copy
import ctypes
import functools
from collections.abc import Sequence

import numpy as np
import torch
import torchio as tio
from torchio.data.io import read_affine, read_image

from .._arguments import Array
from .._cache import Cache, default_cache
from .._errors import InvalidArgumentError
from .._volume import Volume
from .._warn import warn

_M_MMAP_THRESHOLD = -3


@functools.cache
def _unmap_freed_blocks() -> None:
    """Stops a worker's heap from growing by a batch at a time, up to most of a gigabyte.

    glibc does not reuse the aligned blocks that TorchIO's loader stacks patches into. With a fixed
    threshold it maps each large block by itself, and gives it back.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**20)


def _affine(volume: Volume) -> Array:
    """TorchIO's, which is ITK's where that differs from nibabel's. It does not read .npy."""
    return volume.affine if volume.format == "npy" else read_affine(volume.path)


def _has_own_reader(image: tio.Image) -> bool:
    methods = "read_and_check", "load"
    overrides = any(getattr(type(image), name) is not getattr(tio.Image, name) for name in methods)
    return overrides or image.reader is not read_image


def _read(volume: Volume, origin: Array, size: Sequence[int]) -> Array:
    values = volume.read(origin, size)
    if values.dtype.kind == "f" and volume.format != "npy":
        # As ITK reads them.
        values[~np.isfinite(values)] = 0
    return values


class CachedImage:
    """An image of one file, of a file for each channel, or of a tensor."""

    def __init__(self, image: tio.Image, cache: Cache | None) -> None:
        if not image._loaded and _has_own_reader(image):
            warn(
                "an image with its own `reader` is loaded whole and kept in memory: to have it "
                "cached, save what the reader gives as NIfTI"
            )
            image = copy.deepcopy(image)
            image.load()
        self.tensor: torch.Tensor | None = image.data if image._loaded else None
        paths = [] if image._loaded else image._as_path_list()
        self.volumes = [(cache or default_cache()).open_volume(path) for path in paths]
        #: The shape and the affine of each file.
        self.spaces = [(volume.spatial_shape, _affine(volume)) for volume in self.volumes]
        if image._loaded:
            self.spaces = [(tuple(image.spatial_shape), image.affine)]

    def read(self, origin: Array, size: Sequence[int]) -> Array:
        """A box that lies inside the image."""
        if self.tensor is None:
            parts = [_read(volume, origin, size) for volume in self.volumes]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        return self.tensor[(slice(None), *map(slice, origin, origin + size))].numpy().copy()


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

    def patch(
        self, location: Array, border: Array | int = 0, fill: float | None = None
    ) -> tio.Subject:
        """`location` is in the volume as padded by `border`."""
        if torch.utils.data.get_worker_info():
            _unmap_freed_blocks()
        origin = location - border
        start, stop = np.maximum(origin, 0), np.minimum(origin + self.size, self.spatial_shape)
        padding: Array = np.stack([start - origin, origin + self.size - stop], axis=1)[::-1].ravel()
        # Tensors are about to be replaced, so they need no copy.
        kept = {id(image.tensor): image.tensor for image in self.images.values()}
        patch = copy.deepcopy(self.subject, kept)
        for name, image in self.images.items():
            affine = image.spaces[0][1].copy()
            affine[:3, 3] += affine[:3, :3] @ origin
            target = patch.get_image(name)
            target.set_data(image.read(start, (stop - start).tolist()))
            if padding.any():
                target.set_data(torch.nn.functional.pad(target.data, padding.tolist(), value=fill))
            target.affine = affine
        patch[tio.LOCATION] = torch.as_tensor(np.concatenate([location, location + self.size]))
        patch.update_attributes()
        return patch
