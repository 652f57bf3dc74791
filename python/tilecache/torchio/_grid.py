"""A grid of patches, for inference."""

import itertools
import numbers
from types import SimpleNamespace

import numpy as np
import torchio as tio
from numpy.typing import ArrayLike
from torch.utils.data import Dataset

from .._common.arguments import Array, bad_value, check_size, int_vector
from .._common.paths import PathLike
from .._errors import InvalidArgumentError
from .._reading.cache import Cache
from .._stored import Versioned
from ._preprocess import prepare_subjects
from ._subject import CachedSubject, OpenedSubject
from ._transforms import Transform


class GridSampler(Versioned, Dataset[tio.Subject]):
    """A replacement for `tio.GridSampler`, whose patches `tio.GridAggregator` reassembles.

    If `padding_mode` is a number, the volume is padded with that value by half the overlap.
    `transform`, `preprocess`, `cache_dir` and `cache` are as in `PatchDataset`.
    """

    def __init__(
        self,
        subject: tio.Subject,
        patch_size: ArrayLike,
        patch_overlap: ArrayLike = 0,
        padding_mode: float | None = None,
        *,
        transform: Transform | None = None,
        preprocess: Transform | None = None,
        cache_dir: PathLike | None = None,
        cache: Cache | None = None,
    ) -> None:
        self.patch_size = size = np.array(check_size(patch_size, 3))
        overlap = [patch_overlap] * 3 if np.isscalar(patch_overlap) else patch_overlap
        self.patch_overlap = overlap = np.array(int_vector(overlap, 3, "overlap"))
        if ((overlap < 0) | (overlap >= size) | (overlap % 2 == 1)).any():
            raise InvalidArgumentError(
                f"the overlap must be even and less than the patch size, not {overlap.tolist()}"
            )
        if not isinstance(padding_mode, numbers.Real | None):
            raise bad_value("padding_mode must be a number", padding_mode)
        self.padding_mode = padding_mode
        self.transform = transform
        [prepared] = prepare_subjects([subject], preprocess, cache_dir)
        self._subject = CachedSubject(OpenedSubject.of(prepared, cache), size.tolist(), cache)
        self._border = overlap // 2 * (padding_mode is not None)
        shape = (self._subject.spatial_shape + 2 * self._border).tolist()
        self._subject.check_fits(shape)
        # `tio.GridAggregator` reads only the shape of a sampler's subject.
        self.subject = SimpleNamespace(spatial_shape=tuple(shape))
        steps = zip(shape - size, size - overlap, strict=True)
        origins = np.array([*itertools.product(*([*range(0, end, by), end] for end, by in steps))])
        self.locations = np.hstack([origins, origins + size])

    @property
    def affine(self) -> Array:
        """The affine of the aggregator's output, which is the subject's after `preprocess`."""
        return next(iter(self._subject.images.values())).spaces[0][1].copy()

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, index: int) -> tio.Subject:
        patch = self._subject.patch(self.locations[index, :3], self._border, self.padding_mode)
        return self.transform(patch) if self.transform else patch
