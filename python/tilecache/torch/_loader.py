"""Batches without worker processes."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch
from torch.utils.data import Sampler, default_collate

from .._arguments import Array, index
from .._batches import check_batch_size, stream, window_of
from .._errors import InvalidArgumentError
from .._request import Errors, Request
from .._warn import warn
from . import _blocks, _device
from ._ahead import on_threads, refuse_fork
from ._dataset import InBlocks, PatchDataset
from ._ranks import ALONE, Place, ranks_on_machine
from ._sharding import Sharding
from ._transform import warn_if_channels_last

#: What is left to do in Python for one batch.
Task = Callable[[], Any]


def _plain(index: int) -> int:
    """NumPy's and PyTorch's numbers become Python's, and an index of blocks stays one."""
    return index if isinstance(index, InBlocks) else int(index)


class _Shuffle(Sampler[int]):
    """A shuffling loader's `sampler`, through which Lightning chooses the epoch."""

    def __init__(self, loader: "PatchLoader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return self._loader._count()

    def __iter__(self) -> Iterator[int]:
        return map(_plain, self._loader._order())


class PatchLoader:
    """The batches that a DataLoader would give, read straight into tensors by threads of their own.

    With `shuffle`, the order follows from `seed` and the epoch, which counts up by itself unless
    `set_epoch` is called. Without a seed, one is drawn from PyTorch's generator. `shuffle="blocks"`
    keeps neighbouring patches within a `window` of the arena's bytes, so that each chunk is decoded
    about once. `channels_first` overrides the dataset's.

    A transform runs on the calling thread, or on so many `transform_threads`. With `device`, the
    batches' tensors are there.

    With `shard`, each rank of a job gets an equal share of the patches. By default it does if the
    loader shuffles and all ranks have the same dataset; else there is a warning.
    """

    #: Lightning expects this of whatever has a `sampler`.
    batch_sampler = None
    # For pickles that lack them.
    device: torch.device | None = None
    transform_threads = 0
    _window: int | None = None

    def __init__(
        self,
        dataset: PatchDataset,
        batch_size: int = 64,
        *,
        shuffle: _blocks.Shuffle = False,
        seed: int | None = None,
        sampler: Iterable[int] | None = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        channels_first: bool | None = None,
        shard: bool | None = None,
        window: int | str | None = None,
        device: _device.Device | None = None,
        transform_threads: int = 0,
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
        self.transform_threads = index(transform_threads, "number of transform threads")
        if self.transform_threads < 0:
            raise InvalidArgumentError(f"transform_threads is negative: {transform_threads}")
        self.device = None if device is None else _device.check(device)
        self._window = _blocks.check(dataset, shuffle, window)
        self.dataset = dataset
        self.batch_size = check_batch_size(batch_size)
        self.shuffle = shuffle
        self.seed = int(torch.randint(2**62, ())) if seed is None and shuffle else seed or 0
        self.sampler = _Shuffle(self) if shuffle else sampler
        self.drop_last = drop_last
        self.pin_memory = pin_memory or (self.device is not None and self.device.type == "cuda")
        self.channels_first = dataset.channels_first if channels_first is None else channels_first
        self.epoch = 0
        self._sharding = Sharding(shard)
        if self._is_subclassed() and self.channels_first != dataset.channels_first:
            raise InvalidArgumentError(
                f"{type(dataset).__name__} makes its own items: give channels_first to the dataset"
            )
        if dataset.channels_first:
            warn_if_channels_last(dataset.transform, self.channels_first)

    @property
    def window(self) -> int | None:
        """The bytes of the arena that blocks are shuffled in."""
        if self.shuffle != "blocks" or self._window is not None:
            return self._window
        return _blocks.default_window(self.dataset, ranks_on_machine())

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
        return self._sharding.place(self.dataset, self._given_sampler(), bool(self.shuffle))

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
        # Ranks may differ in their seed, and in the passes that they have made. Neither may make
        # their shares overlap, so those are fixed.
        if (window := self.window) is not None:
            if place != ALONE:
                own = _blocks.share(self.dataset, own, [0], place.rank, place.length(len(own)))
            return _blocks.shuffled(self.dataset, own, [self.seed, self.epoch], window)
        if place != ALONE:
            own = place.share(np.random.default_rng(0).permutation(own))
        return np.random.default_rng([self.seed % 2**64, self.epoch]).permutation(own)

    def __len__(self) -> int:
        full, rest = divmod(self._count(), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        # A generator, since a resuming Lightning sets the epoch only after it has called `iter`.
        order = iter(self._order())
        self.epoch += 1
        device = _device.current(self.device)
        with ExitStack() as stack:
            tasks = stack.enter_context(closing(self._tasks(order, device)))
            batches = (task() for task in tasks)
            if self.transform_threads:
                batches = stack.enter_context(closing(on_threads(tasks, self.transform_threads)))
            yield from batches if device is None else _device.moved(batches, device)

    def _tasks(
        self, order: Iterator[int], device: torch.device | None
    ) -> Generator[Task, None, None]:
        size = self.batch_size
        while indexes := list(itertools.islice(order, window_of(size))):
            if self.drop_last:
                del indexes[len(indexes) // size * size :]
            if self._is_subclassed():
                indexes = list(map(_plain, indexes))
                for first in range(0, len(indexes), size):
                    yield functools.partial(self._collated, indexes, first, device)
            else:
                yield from self._read(indexes, device)

    def _collated(self, indexes: list[int], first: int, device: torch.device | None) -> Any:
        end = first + self.batch_size
        items = self.dataset.__getitems__(indexes[first:end])
        self.dataset._prefetch(indexes[end : end + self.batch_size])
        batch = default_collate(items)
        return _device.pinned(batch, device) if self.pin_memory else batch

    def _read(self, indexes: list[int], device: torch.device | None) -> Iterator[Task]:
        size = self.batch_size
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(self._tensors(request, device)))
                for request in self.dataset._requests(indexes, self.channels_first)
            ]
            for first in range(0, len(indexes), size):
                own = np.array(indexes[first : first + size], np.int64)
                yield functools.partial(self._batch, own, list(map(next, streams)), device)

    def _tensors(
        self, request: Request, device: torch.device | None
    ) -> Generator[tuple[torch.Tensor, Errors], None, None]:
        dtype = torch.from_numpy(np.empty(0, request.first.dtype)).dtype
        pins = self.pin_memory and self.dataset.transform is None
        # The tensor itself is handed on: PyTorch reuses pinned memory only after its copies end.
        made: collections.deque[torch.Tensor] = collections.deque()

        def allocate(count: int) -> Array:
            shape = count, *request.shape
            with _device.using(device):
                made.append(torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pins))
            return made[-1].numpy()

        process = os.getpid()
        with closing(stream(request, self.batch_size, allocate)) as batches:
            for batch in batches:
                yield made.popleft(), batch.errors
                # A child does not get its own copy of pinned memory.
                if pins:
                    refuse_fork(process, "pinned memory")

    def _batch(
        self, indexes: Array, parts: list[tuple[torch.Tensor, Errors]], device: torch.device | None
    ) -> Any:
        pixels = [tensor for tensor, _ in parts]
        if self.dataset.transform is not None:
            pixels = list(default_collate(self.dataset._transformed(pixels)))
        columns = pixels + self.dataset._extras(indexes, [errors for _, errors in parts])
        if self.pin_memory:
            columns = _device.pinned(columns, device)
        return columns if len(columns) > 1 else columns[0]
