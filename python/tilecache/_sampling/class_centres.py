"""Puts the centres of random patches in chosen classes of their masks.

Centres are proposed in a coarse map of each class, which takes little memory. The mask itself then
confirms each one, since the map is wrong near a class's outline.
"""

from typing import Any, NamedTuple

import numpy as np

from .._cohort.placement import Placing
from .._common.arguments import Array
from .._errors import InvalidArgumentError
from .._reading import tissue_mask
from .._reading.native_transform import parse_transform
from .._reading.outputs import OutputRequest
from .._reading.request import BatchRequest, ImageTable
from .._reading.slide import Slide
from .._reading.tissue_mask import PackedTissue, Tissue
from .spec import SampleSpec
from .table import PatchTable

# The longer side of a class's map, in pixels.
_MAP_SIDE = 2048
# A new region is tried with few proposals, and with many if most of those miss the class.
_TRIALS = 16, 4096


class ClassRegion(NamedTuple):
    """The map of the part of a slide's tissue that has one label."""

    label: int
    packed: PackedTissue
    #: The map's fraction of the slide's area.
    share: float

    @classmethod
    def of(cls, mask: Slide, tissue: Tissue | None, label: int) -> "ClassRegion":
        found = tissue_mask.from_label(mask, label, _MAP_SIDE)
        flags = found.array()
        if tissue is not None and flags.any():
            flags &= tissue.resized(found.width, found.height)
        return cls(label, PackedTissue.of(Tissue.of(flags)), np.count_nonzero(flags) / flags.size)

    def try_out(
        self, slide: Slide, mask: Slide, tissue: PackedTissue | None, placing: Placing
    ) -> tuple[Array, float]:
        """One location that is centred in the class, or none, and the class's true share."""
        options: dict[str, Any] = {"mpp": placing.mpp, **placing.options}
        options["mpp_tolerance"] = float(options.get("mpp_tolerance", 0))
        for count in _TRIALS:
            try:
                counts, seeds = np.array([count]), np.arange(count)
                drawn = placing.draw([slide], [tissue], counts, seeds, 1, [self.packed])
            except InvalidArgumentError:
                # The region has no room for a patch.
                return np.empty((0, 2), np.int64), 0
            request = BatchRequest(
                ImageTable([mask]), 0, drawn, placing.size, placing.level, **options
            )
            hits = drawn[_central_labels(request)[:, -1] == self.label]
            if 2 * len(hits) > count:
                return hits[:1], self.share
        return hits[:1], self.share * len(hits) / count


def _central_labels(request: BatchRequest) -> Array:
    """A row for each patch of a mask: four pixels if its sides are even, and one if they are odd.

    The last is the pixel `[height // 2, width // 2]`.
    """
    width, height = (2 - side % 2 for side in request.size)
    crop = parse_transform(f'[{{"name": "CenterCrop", "size": [{height}, {width}]}}]')
    [centres], _ = OutputRequest(request, crop).read(np.zeros(len(request), np.uint64))
    return centres.reshape(len(request), -1)


class ClassCentres(NamedTuple):
    """The classes of the sources of a random order, which are the rows of `table`.

    Each row's own location is known to be centred in its class.
    """

    regions: list[ClassRegion]
    table: PatchTable
    spec: SampleSpec

    def matches(self, sources: Array, locations: Array) -> Array:
        """For each of a patch's central pixels, whether its mask has the source's class there."""
        request = self.spec.request(self.table.lookup(sources, locations), -1)
        labels = np.array([self.regions[source].label for source in sources.tolist()])
        return np.asarray(_central_labels(request) == labels[:, None])
