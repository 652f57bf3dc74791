"""Cuts patches from a subject whose voxels stay in their files."""

import copy
import ctypes
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torchio as tio
from torchio.data.io import read_affine, read_image

from .._common.arguments import Array
from .._common.warn import warn
from .._errors import InvalidArgumentError, UnsupportedFormatError
from .._prepared import Entry, StoredArray
from .._reading.batches import read_batch
from .._reading.cache import Cache, default_cache
from .._reading.volume import Volume
from .._stored import Versioned
from ._preprocess import PreparedSubject, images_of

_M_MMAP_THRESHOLD = -3


@functools.cache
def unmap_freed_blocks() -> None:
    """Stop a worker's heap from growing by a batch at a time, up to almost a gigabyte.

    glibc does not reuse the aligned blocks into which TorchIO's loader stacks patches. With a fixed
    mmap threshold, it maps each large block separately, and unmaps it when it is freed.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**20)


def is_read_by_itk(volume: Volume) -> bool:
    """ITK cannot read NumPy's files, and chooses its reader by a file's name."""
    return not volume.path.lower().endswith(".npy")


def _affine(volume: Volume) -> Array:
    """The affine that TorchIO gets from ITK, which may not be nibabel's."""
    return read_affine(volume.path) if is_read_by_itk(volume) else volume.affine


def has_own_reader(image: tio.Image) -> bool:
    methods = "read_and_check", "load"
    overrides = any(getattr(type(image), name) is not getattr(tio.Image, name) for name in methods)
    return overrides or image.reader is not read_image


def _open(path: Path, cache: Cache) -> Volume:
    try:
        return cache.open_volume(path)
    except UnsupportedFormatError as error:
        raise UnsupportedFormatError(
            f"{error}. With `cache_dir=`, TorchIO loads it once, and that is cached"
        ) from None


def _read(volumes: Sequence[Volume], origin: Array, size: Sequence[int]) -> Iterator[Array]:
    """Read a box from each volume. Those of one pixel type share a call, to decode in parallel."""
    by_kind = defaultdict(list)
    for volume in volumes:
        by_kind[volume.dtype, volume.channels].append(volume)
    boxes = {
        kind: iter(read_batch(each, [origin] * len(each), size)) for kind, each in by_kind.items()
    }
    for volume in volumes:
        values = next(boxes[volume.dtype, volume.channels])
        if values.dtype.kind == "f" and is_read_by_itk(volume):
            # ITK, and so TorchIO, reads NaN and infinity as 0.
            values[~np.isfinite(values)] = 0
        yield values


class CachedImage:
    """An image that is backed by one file, by one file per channel, or by a tensor."""

    def __init__(self, image: tio.Image, cache: Cache | None) -> None:
        if not image._loaded and has_own_reader(image):
            warn(
                "an image with its own `reader` is loaded whole and kept in memory: to have it "
                "cached, give a `cache_dir`"
            )
            image = copy.deepcopy(image)
            image.load()
        self.tensor: torch.Tensor | None = image.data if image._loaded else None
        paths = [] if image._loaded else image._as_path_list()
        self.volumes = [_open(path, cache or default_cache()) for path in paths]
        #: The shape and the affine of each file.
        self.spaces = [(volume.spatial_shape, _affine(volume)) for volume in self.volumes]
        if image._loaded:
            self.spaces = [(tuple(image.spatial_shape), image.affine)]

    def read(self, origin: Array, size: Sequence[int]) -> Array:
        """Read a box, which must lie inside the image."""
        return self.join(_read(self.volumes, origin, size), origin, size)

    def join(self, boxes: Iterator[Array], origin: Array, size: Sequence[int]) -> Array:
        """Assemble the image's box, taking one array from `boxes` for each of its volumes."""
        if self.tensor is None:
            parts = [next(boxes) for _ in self.volumes]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        return self.tensor[(slice(None), *map(slice, origin, origin + size))].numpy().copy()

    def to_data(self, values: Array) -> Array | torch.Tensor:
        """What `tio.Image.set_data` takes for a box of this image."""
        return values


class PreparedImage(CachedImage):
    """An image whose voxels are in a prepared volume."""

    def __init__(self, image: tio.Image, array: StoredArray, cache: Cache | None) -> None:
        self.tensor = None
        self.volumes = [array.open(cache or default_cache())]
        self.spaces = [(self.volumes[0].spatial_shape, image.affine)]
        self._dtype: np.dtype[Any] = array.values.dtype
        #: The tensor's dtype, which NumPy may lack. None if it follows from `_dtype`.
        self._tensor_dtype: torch.dtype | None = image.data.dtype

    def join(self, boxes: Iterator[Array], origin: Array, size: Sequence[int]) -> Array:
        return next(boxes).view(self._dtype)

    def to_data(self, values: Array) -> Array | torch.Tensor:
        return torch.from_numpy(values).view(self._tensor_dtype) if self._tensor_dtype else values

    def mapped(self) -> Array:
        """All voxels, mapped from their file copy-on-write."""
        values: Array = np.load(self.volumes[0].path, "c", allow_pickle=False)
        return values.view(self._dtype)


class OpenedSubject(NamedTuple):
    """A subject without the voxels of `images`, and the entries of those that are stored."""

    subject: tio.Subject
    images: dict[str, CachedImage]
    entries: list[Entry]

    @classmethod
    def of(cls, prepared: PreparedSubject, cache: Cache | None) -> "OpenedSubject":
        """Open the stored images."""
        subject, arrays, entries = prepared
        given = images_of(subject)
        images = {name: PreparedImage(given[name], arrays[name], cache) for name in arrays}
        for name in arrays:
            # PyTorch cannot unpickle a tensor of some dtypes, such as uint16.
            given[name].set_data(torch.empty(0, 0, 0, 0))
        return cls(subject, dict(images), entries)

    def check(self) -> None:
        """Raise if a stored image was removed or damaged."""
        for entry in self.entries:
            entry.check()


class CachedSubject(Versioned):
    """A subject from which patches of one size are cut. Its images must share one grid."""

    def __init__(self, opened: OpenedSubject, size: Sequence[int], cache: Cache | None) -> None:
        subject, cached, self._entries = opened
        self.subject = subject
        self.size = size
        images = images_of(subject)
        self.images = {
            name: cached.get(name) or CachedImage(images[name], cache) for name in images
        }
        self.name = str(subject.get_first_image().path or "a subject")
        first = next(iter(self.images))
        self.spatial_shape, affine = self.images[first].spaces[0]

        def described(name: str, shape: Sequence[int]) -> str:
            paths = images[name]._as_path_list() if images[name].path else []
            return f"{', '.join(repr(str(path)) for path in paths) or repr(name)} is {shape}"

        for name, image in self.images.items():
            for shape, own_affine in image.spaces:
                has_shape = shape == self.spatial_shape
                if not has_shape or not np.allclose(own_affine, affine, atol=1e-3):
                    raise InvalidArgumentError(
                        f"the images {first!r} and {name!r} differ in "
                        f"{'affine' if has_shape else 'shape'}: "
                        f"{described(first, self.spatial_shape)}, and {described(name, shape)}. "
                        f"`preprocess=tio.Resample({first!r})` puts them on one grid"
                    )

    def check_fits(self, shape: Sequence[int]) -> None:
        if np.greater(self.size, shape).any():
            raise InvalidArgumentError(
                f"{self.name!r}: a patch of {tuple(self.size)} is larger than its {tuple(shape)}"
            )

    def patch(
        self, location: Array, border: Array | int = 0, fill: float | None = None
    ) -> tio.Subject:
        """Cut the patch at `location`, in the coordinates of the volume padded by `border`."""
        if torch.utils.data.get_worker_info():
            unmap_freed_blocks()
        for entry in self._entries:
            entry.check()
        origin = location - border
        start, stop = np.maximum(origin, 0), np.minimum(origin + self.size, self.spatial_shape)
        padding: Array = np.stack([start - origin, origin + self.size - stop], axis=1)[::-1].ravel()
        # The images' tensors are about to be replaced, so `deepcopy` need not copy them.
        shared = {id(image.tensor): image.tensor for image in self.images.values()}
        patch = copy.deepcopy(self.subject, shared)
        size = (stop - start).tolist()
        volumes = [each for image in self.images.values() for each in image.volumes]
        boxes = _read(volumes, start, size)
        for name, image in self.images.items():
            affine = image.spaces[0][1].copy()
            affine[:3, 3] += affine[:3, :3] @ origin
            target = patch.get_image(name)
            target.set_data(image.to_data(image.join(boxes, start, size)))
            if padding.any():
                target.set_data(torch.nn.functional.pad(target.data, padding.tolist(), value=fill))
            target.affine = affine
        patch[tio.LOCATION] = torch.as_tensor(np.concatenate([location, location + self.size]))
        patch.update_attributes()
        return patch
