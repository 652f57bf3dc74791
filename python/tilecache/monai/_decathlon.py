"""A replacement for MONAI's DecathlonDataset."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from monai.apps import datasets
from monai.transforms.io.dictionary import LoadImaged

from .._common.arguments import Array
from .._common.paths import PathLike
from .._reading.cache import Cache
from ._dataset import CacheDataset


class DecathlonDataset(CacheDataset):
    """A `CacheDataset` of one section of a task of the Medical Segmentation Decathlon.

    MONAI's own class downloads the task, if asked to, and splits its files into the sections.
    The arguments are MONAI's, and those that concern caching are as in `CacheDataset`.
    """

    def __init__(
        self,
        root_dir: PathLike,
        task: str,
        section: str,
        transform: Sequence[Callable[..., Any]] | Callable[..., Any] = (),
        download: bool = False,
        seed: int = 0,
        val_frac: float = 0.2,
        cache_num: int = sys.maxsize,
        cache_rate: float = 1.0,
        num_workers: int | None = 1,
        progress: bool = True,
        copy_cache: bool = True,
        as_contiguous: bool = True,
        runtime_cache: bool = False,
        *,
        cache_dir: PathLike | None = None,
        cache: Cache | None = None,
    ) -> None:
        task_arguments = os.fsdecode(root_dir), task, section, (), download, seed, val_frac
        files = datasets.DecathlonDataset(*task_arguments, cache_rate=0, progress=progress)
        self.section, self.val_frac = section, val_frac
        self.indices = files.get_indices()
        self._properties = files.get_properties()
        super().__init__(
            files.data,
            LoadImaged(["image", "label"]) if transform == () else transform,
            cache_num,
            cache_rate,
            cache_dir=cache_dir,
            num_workers=num_workers,
            progress=progress,
            cache=cache,
        )

    def get_indices(self) -> Array:
        """The indexes of this section's items among the task's training files."""
        return self.indices

    def get_properties(self, keys: Sequence[str] | str | None = None) -> dict[str, Any]:
        """These properties from the task's dataset.json, or all of them."""
        chosen = self._properties if keys is None else [keys] if isinstance(keys, str) else keys
        return {key: self._properties[key] for key in chosen}
