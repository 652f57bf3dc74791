"""Batches without worker processes."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch
from torch.utils.data import Sampler, default_collate

from .._arguments import Array
from .._batches import check_batch_size, stream, window_of
from .._errors import InvalidArgumentError
from .._request import Errors, Request
from .._warn import warn
from ._dataset import PatchDataset
from ._ranks import ALONE, Place
from ._sharding import Sharding
from ._transform import warn_if_channels_last


def _pinned(batch: Any) -> Any:
    if isinstance(batch, list):
        return [_pinned(part) for part in batch]
    if isinstance(batch, Mapping):
        return {name: _pinned(part) for name, part in batch.items()}
    return batch.pin_memory() if torch.is_tensor(batch) else batch


class _Shuffle(Sampler[int]):
    """A shuffling loader's `sampler`, through which Lightning chooses the epoch."""

    def __init__(self, loader: "PatchLoader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return self._loader._count()

    def __iter__(self) -> Iterator[int]:
        return map(int, self._loader._order())


class PatchLoader:
    """The batches that a DataLoader would give, read straight into tensors while the next decode.

    With `shuffle`, the order follows from `seed` and the epoch, which counts up by itself unless
    `set_epoch` is called. Without a seed, one is drawn from PyTorch's generator. `channels_first`
    overrides the dataset's. A transform runs in this process, so heavy ones belong on the GPU.

    With `shard`, each rank of a job gets an equal share of the patches. By default it does if the
    loader shuffles and all ranks have the same dataset; else there is a warning.
    """

    #: Lightning expects this of whatever has a `sampler`.
    batch_sampler = None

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
        shard: bool | None = None,
    ) -> None:
        if not isinstance(dataset, PatchDataset):
            raise InvalidArgumentError(
                f"PatchLoader takes a PatchDataset, not {type(dataset).__name__}: "
                "to read some of its patches, pass their indexes as the sampler"
            )
        if shuffle and sampler is not None:
            raise InvalidArgumentError("give shuffle or a sampler, not both")
        if pin_memory and not torch.cuda.is_available():
            warn("pin_memory has no effect: there is no GPU")
            pin_memory = False
        self.dataset = dataset
        self.batch_size = check_batch_size(batch_size)
        self.shuffle = shuffle
        self.seed = int(torch.randint(2**62, ())) if seed is None and shuffle else seed or 0
        self.sampler = _Shuffle(self) if shuffle else sampler
        self.drop_last = drop_last
        self.pin_memory = pin_memory
        self.channels_first = dataset.channels_first if channels_first is None else channels_first
        self.epoch = 0
        self._sharding = Sharding(shard)
        if self._is_subclassed() and self.channels_first != dataset.channels_first:
            raise InvalidArgumentError(
                f"{type(dataset).__name__} makes its own items: give channels_first to the dataset"
            )
        if dataset.channels_first:
            warn_if_channels_last(dataset.transform, self.channels_first)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order, and the sampler's if it has `set_epoch`."""
        self.epoch = epoch
        if set_epoch := getattr(self._given_sampler(), "set_epoch", None):
            set_epoch(epoch)

    def _given_sampler(self) -> Iterable[int] | None:
        is_own = isinstance(self.sampler, _Shuffle) and self.sampler._loader is self
        return None if is_own else self.sampler

    def _is_subclassed(self) -> bool:
        return type(self.dataset).__getitems__ is not PatchDataset.__getitems__

    def _place(self) -> Place:
        return self._sharding.place(self.dataset, self._given_sampler(), self.shuffle)

    def _count(self) -> int:
        sampler: Any = self._given_sampler()
        return self._place().length(len(self.dataset if sampler is None else sampler))

    def _order(self) -> Iterable[int]:
        place = self._place()
        sampler = self._given_sampler()
        if not self.shuffle:
            order = range(len(self.dataset)) if sampler is None else sampler
            return order if place == ALONE else place.share(np.fromiter(order, np.int64))
        own = np.arange(len(self.dataset))
        if place != ALONE:
            # Ranks may differ in their seed, and in the passes that they have made. Neither may
            # make their shares overlap, so those are fixed.
            own = place.share(np.random.default_rng(0).permutation(own))
        return np.random.default_rng([self.seed % 2**64, self.epoch]).permutation(own)

    def __len__(self) -> int:
        full, rest = divmod(self._count(), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        # A generator, since a resuming Lightning sets the epoch only after it has called `iter`.
        order = iter(self._order())
        self.epoch += 1
        read = self._collated_batches if self._is_subclassed() else self._batches
        size = self.batch_size
        while len(indexes := np.fromiter(itertools.islice(order, window_of(size)), np.int64)):
            yield from read(indexes[: len(indexes) // size * size] if self.drop_last else indexes)

    def _collated_batches(self, indexes: Array) -> Iterator[Any]:
        size = self.batch_size
        for first in range(0, len(indexes), size):
            items = self.dataset.__getitems__(indexes[first : first + size].tolist())
            self.dataset._prefetch(indexes[first + size : first + 2 * size].tolist())
            batch = default_collate(items)
            yield _pinned(batch) if self.pin_memory else batch

    def _batches(self, indexes: Array) -> Iterator[Any]:
        size = self.batch_size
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
                pixels = _pinned(pixels)
        columns = pixels + self.dataset._extras(indexes, [errors for _, errors in parts])
        return columns if len(columns) > 1 else columns[0]
