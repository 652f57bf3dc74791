"""What is read for each sample."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._common.arguments import Array
from .._reading.request import BatchRequest, ImageTable
from .table import Samples


class Output(NamedTuple):
    """One array of each sample, such as its patch or its mask."""

    #: The image to read for each slide.
    images: ImageTable
    size: tuple[int, ...]
    fill: ArrayLike | None
    #: For a context patch, its own resolution. Its centre is that of the sample's patch.
    context_mpp: float | None = None
    #: The plane to read, from the images that have several.
    plane: int = 0


class SampleSpec(NamedTuple):
    #: The patch, then any context patches, and then any mask.
    outputs: list[Output]
    channels_first: bool
    #: The other keywords of `BatchRequest`.
    options: dict[str, Any]

    def request(self, samples: Samples, output: int = 0, **overrides: Any) -> BatchRequest:
        """The request for one output. That of a context patch is not yet centred."""
        images, size, fill, context_mpp, plane = self.outputs[output]
        options = {"channels_first": self.channels_first, "fill": fill, **self.options, **overrides}
        if plane:
            options["plane"] = np.where(images.has_planes[samples.slide], plane, 0)
        scale: dict[str, Any] = {"level": samples.level, "mpp": samples.mpp}
        scale = scale if context_mpp is None else {"mpp": context_mpp}
        return BatchRequest(images, samples.slide, samples.locations, size, **scale, **options)

    def requests(
        self, samples: Samples, in_blocks: bool = False, crop_offsets: Array | float = 0
    ) -> list[BatchRequest]:
        """A request for each output of the samples.

        `crop_offsets` is how far a transform will move the centre of each sample's outputs, in
        their own pixels. Context patches are placed so that their centres then meet the patch's.
        """
        found = [self.request(samples, at, in_blocks=in_blocks) for at in range(len(self.outputs))]
        contexts = [
            it for it, output in zip(found, self.outputs, strict=True) if output.context_mpp
        ]
        if contexts:
            centre, extents = (
                0.5 + np.divide(crop_offsets, self.outputs[0].size),
                found[0].extents(),
            )
            for request in contexts:
                request.move(centre * (extents - request.extents()))
        return found
