"""Turns the pixels that were read for a dataset's samples into its items, or into one batch."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._errors import InvalidArgumentError
from ..._native.threads import check_cancelled
from ..._reading.request import PatchErrors
from ..._sampling.order import Chunk
from ..._sampling.table import Samples
from . import transforms
from .dataset_base import DatasetBase
from .transforms import PerPatchTransforms


class ReadSamples(NamedTuple):
    samples: Samples
    #: For each output, such as the patch and the mask, one tensor of all the samples.
    pixels: list[torch.Tensor]
    errors: PatchErrors
    #: The layout that the items should have. `pixels` are as in the dataset's spec for it.
    channels_first: bool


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
    pixels: list[torch.Tensor] = []
    errors: PatchErrors = {}
    for request in dataset._spec(channels_first).requests(samples, chunk.is_dense):
        out = request.output(len(request))
        errors = request.read(out) | errors
        pixels.append(torch.from_numpy(out))
    return ReadSamples(samples, pixels, errors, channels_first)


def is_untransformed(dataset: DatasetBase) -> bool:
    return dataset.transform is None and dataset._output == "tensor"


def _transformed(dataset: DatasetBase, read: ReadSamples) -> Sequence[Sequence[Any]]:
    """Transform each sample. Each result is a sequence of the patch and any mask."""
    rows = list(zip(*read.pixels, strict=True))
    if is_untransformed(dataset):
        return rows
    chosen: list[Any] = [dataset.transform] * len(rows)
    if isinstance(dataset.transform, PerPatchTransforms) and read.samples.transform is not None:
        chosen = [dataset.transform.transforms[at] for at in read.samples.transform]
    was_read_first = dataset._spec(read.channels_first).channels_first
    results = []
    for transform, row in zip(chosen, rows, strict=True):
        check_cancelled()
        if transforms.is_albumentations(transform):
            last = [part.permute(1, 2, 0) for part in row] if was_read_first else row
            results.append(transforms.apply_albumentations(transform, last, read.channels_first))
        else:
            results.append(transforms.apply(transform, row, dataset._output))
    return results


def _extra_columns(dataset: DatasetBase, read: ReadSamples) -> list[Any]:
    """The labels, errors and locations of the samples, as far as the dataset gives them."""
    samples = read.samples
    columns: list[Any] = []
    if samples.labels is not None:
        # A view would keep the labels of other batches, and `torch.save` would store them.
        columns.append(torch.from_numpy(samples.labels.copy()))
    if dataset._options["on_error"] == "fill":
        columns.append(tuple(str(read.errors.get(at, "")) for at in range(len(samples.slide))))
    if dataset._with_locations:
        columns.append(torch.from_numpy(np.column_stack([samples.slide, samples.locations])))
    return columns


def as_items(dataset: DatasetBase, read: ReadSamples) -> list[Any]:
    rows = zip(_transformed(dataset, read), *_extra_columns(dataset, read), strict=True)
    items = [(*tensors, *extras) for tensors, *extras in rows]
    return [item if len(item) > 1 else item[0] for item in items]


def as_batch(dataset: DatasetBase, read: ReadSamples) -> Any:
    """The collated items. Untransformed pixels are not copied."""
    is_final = is_untransformed(dataset)
    pixels = read.pixels if is_final else transforms.collate(_transformed(dataset, read))
    columns = pixels + _extra_columns(dataset, read)
    return columns if len(columns) > 1 else columns[0]
