"""Picks the centre of a crop by label, without listing all the voxels of each class.

MONAI lists each class's voxels, and draws a random index into the list. Here a table counts those
voxels per block, so the same index finds the same voxel after reading only one block.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data.meta_tensor import MetaTensor
from monai.transforms.croppad.dictionary import RandCropByLabelClassesd, RandCropByPosNegLabeld
from monai.transforms.utils import map_binary_to_indices, map_classes_to_indices

from .._common.arguments import Array

# A block is a run of consecutive voxels in C order.
_BLOCK_VOXELS = 8192
_VOXELS_PER_STEP = 128 * _BLOCK_VOXELS

Item = Mapping[Any, Any]


@dataclass(frozen=True)
class ClassRule:
    """The settings of a crop that decide each voxel's class.

    The field names and their order are part of the keys of stored counts, so they must not change.
    """

    is_binary: bool
    label_key: Hashable
    image_key: Hashable
    threshold: float
    classes: int | None

    @staticmethod
    def of(crop: object) -> "ClassRule | None":
        if not isinstance(crop, RandCropByPosNegLabeld | RandCropByLabelClassesd):
            return None
        return ClassRule(
            isinstance(crop, RandCropByPosNegLabeld),
            crop.label_key,
            crop.image_key,
            crop.cropper.image_threshold,
            getattr(crop.cropper, "num_classes", None),
        )

    def _indexes(self, item: Item, start: int, stop: int) -> list[Array]:
        """For each class, the indexes of its voxels in `start:stop`, relative to `start`."""
        label = _flat_slice(item.get(self.label_key), start, stop)
        image = _flat_slice(item.get(self.image_key), start, stop)
        if self.is_binary:
            return list(map(np.asarray, map_binary_to_indices(label, image, self.threshold)))
        found = map_classes_to_indices(label, self.classes, image, self.threshold)
        return list(map(np.asarray, found))

    def count(self, item: Item) -> Array | None:
        """Cumulative voxel counts: a row per class, and a column per block boundary.

        Returns None if the label and the image do not match, and leaves that error to MONAI.
        """
        label = item.get(self.label_key)
        image = item.get(self.image_key, label)
        if not all(isinstance(each, np.ndarray | torch.Tensor) for each in (label, image)):
            return None
        shape = item[self.label_key].shape[1:]
        if image.shape[1:] != shape or not (voxels := math.prod(shape)):
            return None
        counts = []
        for start in range(0, voxels, _VOXELS_PER_STEP):
            stop = min(start + _VOXELS_PER_STEP, voxels)
            blocks = -(-(stop - start) // _BLOCK_VOXELS)
            found = self._indexes(item, start, stop)
            counts.append([np.bincount(each // _BLOCK_VOXELS, minlength=blocks) for each in found])
        return np.pad(np.hstack(counts), [(0, 0), (1, 0)]).cumsum(axis=1)

    def class_voxels(
        self, item: Item, counts: Array, max_length: int | None
    ) -> list["ClassVoxels"]:
        def of_class(number: int) -> ClassVoxels:
            def in_block(start: int) -> Array:
                return self._indexes(item, start, start + _BLOCK_VOXELS)[number]

            return ClassVoxels(counts[number], in_block, max_length)

        return list(map(of_class, range(len(counts))))


def _flat_slice(values: Any, start: int, stop: int) -> Any:
    if isinstance(values, MetaTensor):
        values = values.as_tensor()
    return None if values is None else values.reshape(len(values), -1)[:, start:stop]


class ClassVoxels:
    """A lazy substitute for MONAI's list of one class's voxel indexes.

    A list longer than `max_length` is subsampled evenly, as by MONAI's `max_samples_per_class`.
    """

    def __init__(
        self, cumulative: Array, in_block: Callable[[int], Array], max_length: int | None
    ) -> None:
        self._cumulative = cumulative
        self._in_block = in_block
        self._total = int(cumulative[-1])
        self._length = min(self._total, max_length or self._total)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rank: int) -> int:
        if self._length < self._total:
            rank = int(np.round(np.linspace(0, self._total - 1, self._length)[rank]))
        block = int(np.searchsorted(self._cumulative, rank, "right")) - 1
        start = block * _BLOCK_VOXELS
        return start + int(self._in_block(start)[rank - self._cumulative[block]])
