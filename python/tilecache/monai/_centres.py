"""The voxels that a crop by labels may be centred on, without ever listing them.

MONAI lists each class's voxels, and draws a number below the list's length. Here a table counts
them by blocks, so that the same number finds the same voxel by looking at one block.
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

# In voxels, as they follow each other in C order.
_BLOCK = 8192
_COUNTED_TOGETHER = 128 * _BLOCK

Item = Mapping[Any, Any]


@dataclass(frozen=True)
class Rule:
    """What a crop has that decides each voxel's class."""

    is_binary: bool
    label_key: Hashable
    image_key: Hashable
    threshold: float
    classes: int | None

    @staticmethod
    def of(crop: object) -> "Rule | None":
        if not isinstance(crop, RandCropByPosNegLabeld | RandCropByLabelClassesd):
            return None
        return Rule(
            isinstance(crop, RandCropByPosNegLabeld),
            crop.label_key,
            crop.image_key,
            crop.cropper.image_threshold,
            getattr(crop.cropper, "num_classes", None),
        )

    def _indexes(self, item: Item, start: int, stop: int) -> list[Array]:
        """Those of each class's voxels between the two, counted from `start`."""
        label, image = (
            _flat(item.get(key), start, stop) for key in (self.label_key, self.image_key)
        )
        if self.is_binary:
            return list(map(np.asarray, map_binary_to_indices(label, image, self.threshold)))
        found = map_classes_to_indices(label, self.classes, image, self.threshold)
        return list(map(np.asarray, found))

    def count(self, item: Item) -> Array | None:
        """For each class, its voxels before each block, and last in all.

        None if the label and the image do not fit each other, which is then MONAI's to say.
        """
        label = item.get(self.label_key)
        image = item.get(self.image_key, label)
        if not all(isinstance(each, np.ndarray | torch.Tensor) for each in (label, image)):
            return None
        shape = item[self.label_key].shape[1:]
        if image.shape[1:] != shape or not (voxels := math.prod(shape)):
            return None
        counts = []
        for start in range(0, voxels, _COUNTED_TOGETHER):
            stop = min(start + _COUNTED_TOGETHER, voxels)
            blocks = -(-(stop - start) // _BLOCK)
            found = self._indexes(item, start, stop)
            counts.append([np.bincount(each // _BLOCK, minlength=blocks) for each in found])
        return np.pad(np.hstack(counts), [(0, 0), (1, 0)]).cumsum(axis=1)

    def members(self, item: Item, counts: Array, most: int | None) -> list["Members"]:
        def of_class(number: int) -> Members:
            def in_block(start: int) -> Array:
                return self._indexes(item, start, start + _BLOCK)[number]

            return Members(counts[number], in_block, most)

        return list(map(of_class, range(len(counts))))


def _flat(values: Any, start: int, stop: int) -> Any:
    if isinstance(values, MetaTensor):
        values = values.as_tensor()
    return None if values is None else values.reshape(len(values), -1)[:, start:stop]


class Members:
    """Stands for MONAI's list of one class's voxels. With `most`, for so many spread evenly."""

    def __init__(self, before: Array, in_block: Callable[[int], Array], most: int | None) -> None:
        self._before = before
        self._in_block = in_block
        self._total = int(before[-1])
        self._length = min(self._total, most or self._total)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rank: int) -> int:
        if self._length < self._total:
            rank = int(np.round(np.linspace(0, self._total - 1, self._length)[rank]))
        block = int(np.searchsorted(self._before, rank, "right")) - 1
        return block * _BLOCK + int(self._in_block(block * _BLOCK)[rank - self._before[block]])
