"""The public `Volume`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._common.arguments import Array, check_size, int_vector
from .batches import read_batch
from .image import Image
from .slicing import read_slice


class Volume(Image):
    """A 3D scan, indexed (i, j, k) as nibabel does. A fourth axis becomes the channels."""

    axes = 3

    def _describe(self, info: _native.ImageInfo) -> None:
        self.spatial_shape: tuple[int, ...] = tuple(info.size)
        #: (channels, i, j, k), which is also the axis order of every read.
        self.shape: tuple[int, ...] = (self.channels, *self.spatial_shape)
        self.affine: Array = np.array(info.affine).reshape(4, 4)
        spacing = np.linalg.norm(self.affine[:3, :3], axis=0)
        self.spacing: tuple[float, ...] = tuple(spacing.tolist())

    def read(
        self,
        origin: ArrayLike,
        size: ArrayLike,
        *,
        out: Array | None = None,
        fill: float | None = None,
    ) -> Array:
        """Read a (channels, i, j, k) box. Outside the volume the value is `fill`, or zero."""
        out = self._output(self._patch_shape(check_size(size, 3)), out)
        read_batch(self, [int_vector(origin, 3, "origin")], size, out=out[None], fill=fill)
        return out

    def __getitem__(self, key: Any) -> Any:
        """Index the volume like a NumPy array of `shape`, reading only the bricks needed."""
        return read_slice(self, self.shape, key)

    def __repr__(self) -> str:
        return f"<tilecache.Volume {self.path!r}: {self.shape} {self.dtype}>"
