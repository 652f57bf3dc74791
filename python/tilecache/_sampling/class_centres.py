"""Puts the centres of random patches in chosen classes of their masks.

Centres are proposed in a coarse map of each class, which takes little memory. The mask itself then
confirms each one, since the map is wrong near a class's outline.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._common.arguments import Array
from .._errors import InvalidArgumentError
from .._reading.native_transform import parse_transform
from .._reading.outputs import OutputRequest
from .._reading.slide import Slide
from .._reading.tissue_mask import PackedTissue, Tissue
from .spec import SampleSpec
from .table import PatchTable

# The longer side of a class's map, in pixels.
_MAP_SIDE = 2048


class ClassRegion(NamedTuple):
    """The part of a slide's tissue that has one label."""

    label: int
    packed: PackedTissue
    #: The region's fraction of the slide's area.
    share: float


def class_regions(
    mask: Slide, tissue: Tissue | None, labels: Iterable[int]
) -> Iterator[ClassRegion]:
    """The region of each of the labels that occurs in the tissue."""
    if mask.channels != 1:
        raise InvalidArgumentError(
            f"{mask.path!r} has {mask.channels} channels: class_weights needs one channel of labels"
        )
    coarse = mask.thumbnail(_MAP_SIDE)[..., 0]
    is_tissue = True if tissue is None else tissue.resized(*coarse.shape[::-1])
    for label in labels:
        flags = (coarse == label) & is_tissue
        if count := np.count_nonzero(flags):
            yield ClassRegion(label, PackedTissue.of(Tissue.of(flags)), count / flags.size)


class ClassCentres(NamedTuple):
    """The classes of the sources of a random order, which are the rows of `table`."""

    regions: list[ClassRegion]
    table: PatchTable
    spec: SampleSpec

    def matches(self, sources: Array, locations: Array) -> Array:
        """For each of a patch's central pixels, whether its mask has the source's class there.

        A patch has four central pixels if its sides are even, and one if they are odd.
        """
        width, height = (2 - side % 2 for side in self.spec.outputs[-1].size)
        crop = parse_transform(f'[{{"name": "CenterCrop", "size": [{height}, {width}]}}]')
        request = self.spec.request(self.table.lookup(sources, locations), -1)
        [centres], _ = OutputRequest(request, crop).read(np.zeros(len(sources), np.uint64))
        labels = np.array([self.regions[source].label for source in sources.tolist()])
        return np.asarray(centres.reshape(len(sources), -1) == labels[:, None])
