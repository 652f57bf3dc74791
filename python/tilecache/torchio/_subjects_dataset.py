"""Whole subjects: a replacement for `tio.SubjectsDataset`."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch
import torchio as tio

from .._common.paths import PathLike
from .._common.progress import progress_bar
from .._errors import OUTAGES, TileCacheError
from .._reading.cache import Cache, default_cache
from .._reading.volume import Volume
from .._stored import Versioned
from ._preprocess import images_of, prepare_subjects
from ._subject import (
    CachedImage,
    OpenedSubject,
    PreparedImage,
    has_own_reader,
    is_read_by_itk,
    unmap_freed_blocks,
)
from ._transforms import Transform

#: NIfTI's codes for integers of 32 and 64 bits.
_WIDE_INTEGERS = "8", "768", "1024", "1280"


def _equals_itk(volume: Volume) -> bool:
    """Whether ITK would give a file's voxels the same shape and values, judging by its header."""
    reader: Any = sitk.ImageFileReader()  # type: ignore[no-untyped-call]
    reader.SetFileName(volume.path)
    reader.ReadImageInformation()
    voxel = sitk.GetArrayFromImage(sitk.Image([1] * 3, reader.GetPixelID()))  # type: ignore[no-untyped-call]
    found = (reader.GetNumberOfComponents(), *reader.GetSize()), voxel.dtype
    # ITK rounds an integer to float32 before it scales it, which changes those above 24 bits.
    is_rounded = volume.dtype.kind == "f" and reader.GetMetaData("datatype") in _WIDE_INTEGERS
    is_same = found == ((1, *volume.spatial_shape), volume.dtype)
    return is_same and volume.channels == 1 and not is_rounded


def _open_file(image: tio.Image, cache: Cache | None) -> CachedImage | None:
    """None for an image that TorchIO must load itself, to give its results or its error."""
    if image._loaded or has_own_reader(image) or image.check_nans or image._is_multipath():
        return None
    [path] = image._as_path_list()
    if not path.name.lower().endswith((".nii", ".nii.gz", ".npy")):
        return None
    try:
        volume = (cache or default_cache()).open_volume(path)
        is_same = not is_read_by_itk(volume) or _equals_itk(volume)
    except OUTAGES:
        raise
    except (TileCacheError, RuntimeError):
        return None
    return CachedImage(image, cache) if is_same else None


def _copy_of(opened: OpenedSubject, voxels: dict[str, Any]) -> tio.Subject:
    """A copy of a subject, in which the images of `voxels` are loaded."""
    subject = copy.deepcopy(opened.subject)
    for name, values in voxels.items():
        source, image = opened.images[name], images_of(subject)[name]
        image.set_data(source.to_data(values))
        image.affine = source.spaces[0][1].copy()
    return subject


class _MappedSubjects(Sequence[tio.Subject]):
    """Subjects whose stored images are mapped from their files, and take no memory until read."""

    def __init__(self, opened: list[OpenedSubject]) -> None:
        self._opened = opened

    def __len__(self) -> int:
        return len(self._opened)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _MappedSubjects(self._opened[index])
        opened = self._opened[index]
        if not opened.entries:
            return opened.subject
        opened.check()
        stored = {name: it for name, it in opened.images.items() if isinstance(it, PreparedImage)}
        return _copy_of(opened, {name: image.mapped() for name, image in stored.items()})


class SubjectsDataset(Versioned, tio.SubjectsDataset):
    """A replacement for `tio.SubjectsDataset` that keeps no voxels in any process between items.

    Tensors are written to disk until the job ends, so the caller may drop `subjects`. They and
    NIfTI files are read through the cache, and TorchIO loads any other file. `preprocess`,
    `cache_dir`, `num_workers` and `cache` are as in `PatchDataset`.
    """

    def __init__(
        self,
        subjects: Sequence[tio.Subject],
        transform: Transform | None = None,
        load_getitem: bool = True,
        *,
        preprocess: Transform | None = None,
        cache_dir: PathLike | None = None,
        num_workers: int | None = 1,
        cache: Cache | None = None,
    ) -> None:
        super().__init__(subjects, transform, load_getitem)
        self._opened: list[OpenedSubject] = []
        with progress_bar("opening subjects", len(subjects)) as progress:
            for prepared in prepare_subjects(list(subjects), preprocess, cache_dir, num_workers):
                opened = OpenedSubject.of(prepared, cache)
                for name, image in images_of(opened.subject).items():
                    if cached := _open_file(image, cache):
                        opened.images[name] = cached
                self._opened.append(opened)
                progress.update()
        self._subjects = _MappedSubjects(self._opened)

    def _load(self, opened: OpenedSubject) -> tio.Subject:
        opened.check()
        voxels = {
            name: image.read(np.zeros(3, int), image.spaces[0][0])
            for name, image in opened.images.items()
            if self.load_getitem or isinstance(image, PreparedImage)
        }
        subject = _copy_of(opened, voxels)
        if self.load_getitem:
            subject.load()
        return subject

    def __getitem__(self, index: int) -> tio.Subject:
        try:
            opened = self._opened[int(index)]
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"an index must be an integer, not {type(index).__name__}") from error
        if torch.utils.data.get_worker_info():
            unmap_freed_blocks()
        transform = self._transform
        if type(transform) is tio.Compose:
            # The subject is a copy already, so the Compose need not make another.
            transform = copy.copy(transform)
            transform.copy = False
        return self._load(opened) if transform is None else transform(self._load(opened))
