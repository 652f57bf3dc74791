"""Draws patch locations from a label map or a probability map, without holding it in memory."""

import numpy as np
import torchio as tio

from .._common.arguments import Array
from .._errors import InvalidArgumentError
from ._subject import CachedSubject

_BLOCK_SHAPE = np.array([32, 32, 48])


class Weights:
    """A map's total weight in each block of possible patch centres.

    A draw picks a block by these totals, reads that block, and then picks one of its voxels.
    """

    def __init__(self, subject: CachedSubject, sampler: tio.WeightedSampler) -> None:
        chosen = sampler.get_probability_map_image(subject.subject)
        name = next(name for name in subject.images if subject.subject[name] is chosen)
        self._image = subject.images[name]
        self._is_label = isinstance(sampler, tio.LabelSampler)
        self._labels: dict[int, float] | None = getattr(sampler, "label_probabilities_dict", None)
        self._centre = np.array(subject.size) // 2
        self._origins = np.subtract(subject.spatial_shape, subject.size) + 1
        self._blocks = tuple(-(-self._origins // _BLOCK_SHAPE))

        blocks = range(np.prod(self._blocks))
        sums = np.array([[term.sum() for term in self._terms(block)[1]] for block in blocks], float)
        totals = sums.sum(axis=0)
        shares = np.array(list(self._labels.values()) if self._labels else [1.0])
        self._scales = shares / np.where(totals > 0, totals, np.inf)
        self._cumulative = np.cumsum(sums @ self._scales)
        if not self._cumulative[-1] > 0:
            raise InvalidArgumentError(
                f"{subject.name!r}: its probability map is empty wherever a patch can be centred"
            )

    def _terms(self, block: int) -> tuple[Array, list[Array]]:
        """The origin of a block's first patch, and the block's weights for each label."""
        # Blocks are numbered with i varying fastest, which is the order of a NIfTI file.
        start = np.multiply(np.unravel_index(block, self._blocks, order="F"), _BLOCK_SHAPE)
        size = np.minimum(_BLOCK_SHAPE, self._origins - start).tolist()
        values = self._image.read(start + self._centre, size)
        if self._labels:
            one_hot = len(values) > 1
            return start, [values[at] if one_hot else values[0] == at for at in self._labels]
        if not self._is_label and not (values >= 0).all():
            raise InvalidArgumentError("the probability map has negative values or NaN")
        return start, [values[0] > 0 if self._is_label else values[0]]

    def draw(self, generator: np.random.Generator) -> Array:
        def pick(cumulative: Array) -> int:
            return int(np.searchsorted(cumulative, generator.random() * cumulative[-1], "right"))

        start, terms = self._terms(pick(self._cumulative))
        weights = np.tensordot(self._scales, terms, 1)
        return np.asarray(start + np.unravel_index(pick(weights.cumsum()), weights.shape))
