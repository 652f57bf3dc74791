"""Turns the pixels that were read for a dataset's samples into its items, or into one batch."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._common.arguments import Array
from ..._errors import InvalidArgumentError
from ..._native.threads import check_cancelled
from ..._reading.outputs import OutputRequest
from ..._reading.request import PatchErrors
from ..._sampling.order import Chunk
from ..._sampling.permutation import derive_key, random_integers
from ..._sampling.shard import own_shard
from ..._sampling.spec import SampleSpec
from ..._sampling.table import Samples
from ...transforms._compose import Stages
from ...transforms._draws import SampleContext, next_key
from . import context, transforms
from .dataset_base import DatasetBase
from .transforms import PerPatchTransforms


class ReadSamples(NamedTuple):
    samples: Samples
    #: For each view of each output, such as the patch and the mask, one tensor of all the samples.
    pixels: list[torch.Tensor]
    errors: PatchErrors
    #: The layout that the items should have. `pixels` are as in the dataset's spec for it.
    channels_first: bool
    #: The transform whose native steps `pixels` have had, and each sample's key for its draws.
    stages: Stages
    keys: Array | None

    def part(self, rows: slice) -> "ReadSamples":
        own = range(len(self.samples.slide))[rows]
        return self._replace(
            samples=self.samples.part(rows),
            pixels=[view[rows] for view in self.pixels],
            errors={at - own.start: error for at, error in self.errors.items() if at in own},
            keys=None if self.keys is None else self.keys[rows],
        )


def output_requests(
    spec: SampleSpec, stages: Stages, samples: Samples, is_dense: bool, keys: Array | None
) -> list[OutputRequest]:
    offsets: Array | float = 0
    if stages.native and keys is not None and any(it.context_mpp for it in spec.outputs):
        slides, size, *_ = spec.outputs[0]
        offsets = stages.native.centres(keys, slides.images[0], size)[:, 0]
    return [OutputRequest(it, stages.native) for it in spec.requests(samples, is_dense, offsets)]


def prefetch(dataset: DatasetBase, chunk: Chunk) -> None:
    """Start decoding samples that will be read soon. Reading them reports any error."""
    if dataset._has_own_indexes:
        return
    with suppress(IndexError, InvalidArgumentError):
        samples = dataset._table.lookup(chunk.rows, chunk.locations)
        for request in dataset._spec(dataset.channels_first).requests(samples, chunk.is_dense):
            request.prefetch()


def read(dataset: DatasetBase, chunk: Chunk, channels_first: bool) -> ReadSamples:
    """Read samples on this thread."""
    samples = dataset._table.lookup(chunk.rows, chunk.locations)
    stages, keys = dataset._stages(), chunk.keys
    if keys is None and stages.native:
        # Ranks often seed PyTorch alike.
        key = derive_key(next_key(), own_shard().rank)
        keys = random_integers(np.arange(len(chunk.rows)), key)
    pixels: list[torch.Tensor] = []
    errors: PatchErrors = {}
    spec = dataset._spec(channels_first)
    for output in output_requests(spec, stages, samples, chunk.is_dense, keys):
        views, failed = output.read(keys)
        pixels += map(torch.from_numpy, views)
        errors = failed | errors
    return ReadSamples(samples, pixels, errors, channels_first, stages, keys)


def is_native(dataset: DatasetBase, stages: Stages) -> bool:
    """Whether the pixels that are read are final, with no transform left for Python."""
    return dataset._output == "tensor" and not stages.needs_python


def _by_view(parts: Sequence[torch.Tensor], stages: Stages) -> list[Sequence[torch.Tensor]]:
    """Regroup the views of the patch and of any mask, as the (patch, mask) of each view."""
    count = len(stages.python)
    return [parts[view::count] for view in range(count)]


def _nested(dataset: DatasetBase, stages: Stages, parts: Sequence[torch.Tensor]) -> Sequence[Any]:
    """The patch and any mask. Views make each of them a list, and context makes the patch one."""
    if count := len(dataset._context_mpp):
        return [list(parts[: count + 1]), *parts[count + 1 :]]
    return stages.join(_by_view(parts, stages))


def transformed(dataset: DatasetBase, read: ReadSamples) -> Sequence[Sequence[Any]]:
    """Finish each sample's transform. Each result is a sequence of the patch and any mask."""
    stages = read.stages
    rows = list(zip(*read.pixels, strict=True))
    if is_native(dataset, stages):
        return [_nested(dataset, stages, row) for row in rows]
    chosen: list[Any] = [stages.python if stages.native else [dataset.transform]] * len(rows)
    if isinstance(dataset.transform, PerPatchTransforms) and read.samples.transform is not None:
        chosen = [[dataset.transform.transforms[at]] for at in read.samples.transform]
    was_read_first = dataset._spec(read.channels_first).channels_first

    def finish(transform: Any, view: Sequence[torch.Tensor]) -> Sequence[Any]:
        if not transforms.is_albumentations(transform):
            return transforms.apply(transform, view, dataset._output)
        last = [part.permute(1, 2, 0) for part in view] if was_read_first else view
        return transforms.apply_albumentations(transform, last, read.channels_first)

    results = []
    are_last = dataset._output == "tensor" and not read.channels_first
    last_sizes = {part.shape[-1] for part in read.pixels} if are_last else set()
    keys = [None] * len(rows) if read.keys is None else read.keys.tolist()
    for steps, row, key in zip(chosen, rows, keys, strict=True):
        check_cancelled()
        with SampleContext(key, int(stages.native is not None), last_sizes):
            if dataset._context_mpp:
                patches, *masks = _nested(dataset, stages, row)
                results.append(context.apply_alike(finish, steps[0], patches, masks))
            else:
                results.append(stages.join(list(map(finish, steps, _by_view(row, stages)))))
    return results


def _extra_columns(dataset: DatasetBase, read: ReadSamples) -> list[Any]:
    """The labels, errors and locations of the samples, as far as the dataset gives them."""
    samples = read.samples
    columns: list[Any] = []
    if samples.labels is not None:
        # A view would keep the labels of other batches, and `torch.save` would store them.
        columns.append(torch.from_numpy(samples.labels.copy()))
    if dataset._fills_errors:
        columns.append(tuple(str(read.errors.get(at, "")) for at in range(len(samples.slide))))
    if dataset._with_locations:
        columns.append(torch.from_numpy(np.column_stack([samples.slide, samples.locations])))
    return columns


def as_items(dataset: DatasetBase, read: ReadSamples) -> list[Any]:
    rows = zip(transformed(dataset, read), *_extra_columns(dataset, read), strict=True)
    return [unwrapped((*tensors, *extras)) for tensors, *extras in rows]


def as_columns(dataset: DatasetBase, read: ReadSamples) -> list[Any]:
    """Each part of the items, collated. Pixels that need no Python step are not copied."""
    if is_native(dataset, read.stages):
        pixels = _nested(dataset, read.stages, read.pixels)
    else:
        pixels = transforms.collate(transformed(dataset, read))
    return [*pixels, *_extra_columns(dataset, read)]


def unwrapped(parts: Sequence[Any]) -> Any:
    """An item or a batch of these parts. A patch alone is not in a tuple or a list."""
    return parts if len(parts) > 1 else parts[0]
