"""Batches without worker processes."""

import itertools
import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from .._arguments import Array
from .._batches import check_batch_size, stream, window_of
from .._errors import InvalidArgumentError
from .._request import Errors, Request
from ._dataset import PatchDataset


class PatchLoader:
    """The batches that a DataLoader would give, read straight into tensors while the next decode.

    With `shuffle`, the order follows from `seed` and the epoch, which counts up by itself unless
    `set_epoch` is called. Without a seed, one is drawn from PyTorch's generator. `channels_first`
    overrides the dataset's. A transform runs in this process, so heavy ones belong on the GPU.
    """

    def __init__(
        self,
        dataset: PatchDataset,
        batch_size: int = 64,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        sampler: Iterable[int] | None = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        channels_first: bool | None = None,
    ) -> None:
        if not isinstance(dataset, PatchDataset):
            raise InvalidArgumentError(
                f"PatchLoader takes a PatchDataset, not {type(dataset).__name__}: "
                "to read some of its patches, pass their indexes as the sampler"
            )
        if shuffle and sampler is not None:
            raise InvalidArgumentError("give shuffle or a sampler, not both")
        if pin_memory and not torch.cuda.is_available():
            warnings.warn("pin_memory has no effect: there is no GPU", stacklevel=2)
            pin_memory = False
        self.dataset = dataset
        self.batch_size = check_batch_size(batch_size)
        self.shuffle = shuffle
        self.seed = int(torch.randint(2**62, ())) if seed is None and shuffle else seed or 0
        self.sampler = sampler
        self.drop_last = drop_last
        self.pin_memory = pin_memory
        self.channels_first = dataset.channels_first if channels_first is None else channels_first
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order, and the sampler's if it has `set_epoch`."""
        self.epoch = epoch
        if set_epoch := getattr(self.sampler, "set_epoch", None):
            set_epoch(epoch)

    def __len__(self) -> int:
        source: Any = self.dataset if self.sampler is None else self.sampler
        full, rest = divmod(len(source), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        order: Iterable[int] = range(len(self.dataset)) if self.sampler is None else self.sampler
        if self.shuffle:
            generator = np.random.default_rng([self.seed % 2**64, self.epoch])
            order = generator.permutation(len(self.dataset))
        self.epoch += 1
        return self._batches(iter(order))

    def _batches(self, order: Iterator[int]) -> Iterator[Any]:
        size = self.batch_size
        while len(indexes := np.fromiter(itertools.islice(order, window_of(size)), np.int64)):
            if self.drop_last:
                indexes = indexes[: len(indexes) // size * size]
            with ExitStack() as stack:
                requests = self.dataset._requests(indexes, self.channels_first)
                streams = [stack.enter_context(closing(self._tensors(each))) for each in requests]
                for first in range(0, len(indexes), size):
                    yield self._batch(indexes[first : first + size], list(map(next, streams)))

    def _tensors(self, request: Request) -> Generator[tuple[torch.Tensor, Errors], None, None]:
        dtype = torch.from_numpy(np.empty(0, request.first.dtype)).dtype
        # The tensor itself is handed on: PyTorch reuses pinned memory only after its copies end.
        made: list[torch.Tensor] = []

        def allocate(count: int) -> Array:
            made.append(torch.empty(count, *request.shape, dtype=dtype, pin_memory=self.pin_memory))
            return made[-1].numpy()

        with closing(stream(request, self.batch_size, allocate)) as batches:
            for batch in batches:
                yield made.pop(), batch.errors

    def _batch(self, indexes: Array, parts: list[tuple[torch.Tensor, Errors]]) -> Any:
        pixels = [tensor for tensor, _ in parts]
        if self.dataset.transform is not None:
            pixels = list(default_collate(self.dataset._transformed(pixels)))
            if self.pin_memory:
                pixels = [part.pin_memory() if torch.is_tensor(part) else part for part in pixels]
        columns = pixels + self.dataset._extras(indexes, [errors for _, errors in parts])
        return columns if len(columns) > 1 else columns[0]
