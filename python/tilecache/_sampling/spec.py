"""What is read for each sample."""

from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from .._reading.request import BatchRequest, ImageTable
from .table import Samples


class Output(NamedTuple):
    """One array of each sample, such as its patch or its mask."""

    #: The image to read for each slide.
    images: ImageTable
    size: tuple[int, ...]
    fill: ArrayLike | None


class SampleSpec(NamedTuple):
    outputs: list[Output]
    channels_first: bool
    #: The other keywords of `BatchRequest`.
    options: dict[str, Any]

    def requests(self, samples: Samples, in_blocks: bool = False) -> list[BatchRequest]:
        """A request for each output of the samples."""
        options = {"channels_first": self.channels_first, "in_blocks": in_blocks, **self.options}
        options |= {"level": samples.level, "mpp": samples.mpp}
        return [
            BatchRequest(images, samples.slide, samples.locations, size, fill=fill, **options)
            for images, size, fill in self.outputs
        ]
