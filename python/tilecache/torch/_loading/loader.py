"""The public `PatchLoader`."""

import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import torch
from torch.utils.data import BatchSampler, ConcatDataset, Sampler

from ..._common.arguments import bad_value, check_int, check_seed
from ..._common.launcher import ranks_on_machine
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from ..._reading.batches import check_batch_size
from ..._reading.slide import Slide
from ..._sampling.bag_order import BagOrder
from ..._sampling.block_order import Shuffle, check_window, default_window
from ..._sampling.order import BySlideOrder, Chunk, Order, share_length
from ..._sampling.permutation import derive_key
from ..._sampling.shard import Shard, own_shard
from ..._sampling.slide_rows import SlideRows, slides_of_rank
from ..._stored import Versioned
from .. import _accelerate
from .._datasets import items, subsets
from .._datasets.dataset_base import PatchSource, indexes_of
from .._datasets.patch_dataset import PatchDataset, has_custom_items
from .._datasets.transforms import warn_if_batch_channels_last, warn_if_channels_last
from . import bags, devices, loader_state, ranks, sampler_order
from .agreement import Agreement
from .batch_reader import BatchMaker, BatchReader
from .buffers import RecycledTensors
from .by_slide import SlideBatches
from .description import describe
from .loader_state import LoaderState, PassProgress
from .sampler_order import SamplerOrder
from .sharding import Sharding
from .slide_sampler import SlideSampler


def _wrong_dataset_error(dataset: object) -> InvalidArgumentError:
    advice = "to read some of its patches, use its subset(indexes), or pass them as the sampler"
    parts = dataset.datasets if isinstance(dataset, ConcatDataset) else []
    if parts and all(type(part) is PatchDataset for part in parts):
        differences = (subsets.first_difference(*pair) for pair in itertools.pairwise(parts))  # type: ignore[arg-type]
        difference = next(filter(None, differences), None)
        advice = f"its parts differ in {difference}" if difference else "add its parts with +"
    return InvalidArgumentError(
        f"PatchLoader takes a PatchDataset or RandomPatches, not {type(dataset).__name__}: {advice}"
    )


def _check_count(value: int, name: str) -> int:
    if check_int(value, name) < 0:
        raise InvalidArgumentError(f"{name} is negative: {value}")
    return int(value)


def _finite(order: Order) -> Order:
    if order.is_endless:
        raise TypeError("RandomPatches is endless: count the steps, as with itertools.islice")
    return order


class _LoaderSampler(Sampler[int]):
    """Presents a loader's order as a sampler, through which Lightning sets the epoch."""

    def __init__(self, loader: "PatchLoader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        running = self._loader._pass
        if running and running.is_open and running.length is None and running.batches == 1:
            # For a loader without a length, Lightning fetches one batch before it sets the epoch,
            # and stays one batch ahead.
            self._loader._held_batches = 1
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return self._loader._patch_count()

    def __iter__(self) -> Iterator[int]:
        state = self._loader._fresh_state()
        order = _finite(self._loader._order(state))
        chunks = order.chunks(state.epoch_of(self._loader._agreed_shard(order)), 0)
        return itertools.chain.from_iterable(map(indexes_of, chunks))


class PatchLoader(Versioned):
    """A replacement for DataLoader that needs no worker processes.

    Native threads read ahead, straight into each batch's tensors. The batches are those that a
    DataLoader would give, and `batch_size`, `sampler`, `drop_last`, `pin_memory` and `collate_fn`
    mean the same.

    - `shuffle`: True for a random order. "blocks" shuffles too, but reads neighbouring patches
      close together in time, so that each chunk is decoded about once. `window` is how much of the
      arena that may use, in bytes or as in "2GiB".
    - `seed`: with the epoch, determines the order and the workers' random numbers. By default it is
      drawn from PyTorch's generator. Each pass starts the next epoch, unless `set_epoch` is called.
    - `bag`: an epoch has one item for each slide, with this many of its patches, drawn afresh, and
      its label. A slide with fewer repeats its patches evenly. `batch_size` then counts bags.
    - `shard`: whether each rank of a job reads only its share of the patches. By default it does if
      the loader shuffles. The ranks must then have the same dataset.
    - `device`: where the batches' tensors are delivered.
    - `num_workers` or `transform_threads`: the number of processes or threads that run the
      dataset's transform and `collate_fn`. With neither, the calling thread runs them.
    - `batch_transform`: called with each whole batch once it is on `device`, and returns the batch.
    - `channels_first`: overrides the dataset's setting.
    """

    def __init__(
        self,
        dataset: PatchSource,
        batch_size: int = 64,
        *,
        shuffle: Shuffle = False,
        seed: int | None = None,
        sampler: Iterable[int] | None = None,
        bag: int | None = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        channels_first: bool | None = None,
        shard: bool | None = None,
        window: int | str | None = None,
        device: devices.Device | None = None,
        transform_threads: int = 0,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        batch_transform: Callable[[Any], Any] | None = None,
    ) -> None:
        if not isinstance(dataset, PatchSource):
            raise _wrong_dataset_error(dataset)
        self.dataset: Any = dataset
        self.shuffle = shuffle
        self._window = check_window(shuffle, window)
        self.bag = None if bag is None else bags.check(bag, self._patches, shuffle, sampler)
        order = self._own_order()
        if sampler is not None and order.is_endless:
            raise InvalidArgumentError("RandomPatches draws its own patches: leave out the sampler")
        if shuffle and sampler is not None:
            raise InvalidArgumentError("give shuffle or a sampler, not both")
        self.sampler = _LoaderSampler(self) if shuffle else sampler
        self.batch_size = check_batch_size(batch_size)
        check_batch_size(self._batch_samples)
        self.drop_last = drop_last

        self.transform_threads = _check_count(transform_threads, "transform_threads")
        self.num_workers = _check_count(num_workers, "num_workers")
        if self.transform_threads and self.num_workers:
            raise InvalidArgumentError("give num_workers or transform_threads, not both")
        for name, function in ("collate_fn", collate_fn), ("batch_transform", batch_transform):
            if function is not None and not callable(function):
                raise bad_value(f"{name} must be callable", function)
        self.collate_fn = collate_fn
        self.batch_transform = batch_transform
        self.device = None if device is None else devices.check(device)
        if pin_memory and not torch.cuda.is_available():
            warn("pin_memory has no effect: there is no GPU")
            pin_memory = False
        self.pin_memory = pin_memory or (self.device is not None and self.device.type == "cuda")
        patches = self._patches
        self.channels_first = patches.channels_first if channels_first is None else channels_first
        if has_custom_items(patches) and self.channels_first != patches.channels_first:
            raise InvalidArgumentError(
                f"{type(dataset).__name__} makes its own items: give channels_first to the dataset"
            )
        if (
            self.transform_threads
            and patches._context_mpp
            and not items.is_native(patches, patches._stages())
        ):
            raise InvalidArgumentError(
                "threads share their random numbers, so they cannot give context patches the "
                "draws of their patch: pass num_workers in place of transform_threads"
            )
        if patches.channels_first and patches._output == "tensor":
            warn_if_channels_last(patches.transform, self.channels_first)
        warn_if_batch_channels_last(batch_transform, self.channels_first)

        is_drawn = seed is None
        self._transform_seed = int(
            torch.randint(2**62, (), device="cpu") if is_drawn else check_seed(seed)
        )
        # An endless dataset has a seed of its own, which alone decides its patches by default.
        self.seed = 0 if is_drawn and order.is_endless else self._transform_seed
        self.epoch = 0
        #: The epoch that a state or pickle of an earlier release resumed, which keeps its order.
        self._old_epoch: int | None = None
        #: The pass that is running, was left early or was loaded. A loaded one has 0 `batches`.
        self._pass: PassProgress | None = None
        #: The number of batches that the caller has fetched in advance, and not yet trained on.
        self._held_batches = 0
        #: The dataset's checksum, computed on first use.
        self._checksum: int | None = None
        self._buffers = RecycledTensors()
        self._sharding = Sharding(shard)
        if shard:
            # One rank can then look at a batch while the others are busy elsewhere.
            self._announce(self._order())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Accelerate's `prepare` promises to shard a loader. It returns this one as it is, and only
        # asks for its class.
        if _accelerate.is_preparing() and not self._order().is_per_rank:
            self._sharding.request_by_default()
        return type(self)

    @property
    def _patches(self) -> PatchDataset:
        return self.dataset._patches  # type: ignore[no-any-return]

    @property
    def _batch_samples(self) -> int:
        """The number of patches in a full batch."""
        return self.batch_size * (self.bag or 1)

    @property
    def window(self) -> int | None:
        """The window of `shuffle="blocks"` in bytes of the arena, or None for another order."""
        if self.shuffle != "blocks" or self._window is not None:
            return self._window
        return default_window(self._patches._table, self._patches._spec(True), ranks_on_machine())

    @property
    def batch_sampler(self) -> BatchSampler:
        """A sampler through which Lightning sets the loader's epoch, whatever `sampler` is."""
        return BatchSampler(_LoaderSampler(self), self._batch_samples, bool(self.drop_last))

    def _user_sampler(self) -> Iterable[int] | None:
        is_own = isinstance(self.sampler, _LoaderSampler) and self.sampler._loader is self
        return None if is_own else self.sampler

    # The order, and this rank's share of it

    def _own_order(self) -> Order:
        if self.bag is None:
            return self.dataset._order(self.shuffle)  # type: ignore[no-any-return]
        return BagOrder(self.dataset._bags(), self.bag, bool(self.shuffle))

    def _order(self, state: LoaderState | None = None) -> Order:
        """The order for the pass of `state`. Without one, the order only describes itself."""
        sampler = self._user_sampler()
        order = self._own_order() if sampler is None else SamplerOrder(sampler, state)
        return order if state is None else state.adapt(order)

    def _announce(self, order: Order) -> Agreement | None:
        patches, name = self._patches, order.name
        return self._sharding.announce(order, lambda: describe(patches, name))

    def _shard(self, order: Order) -> Shard:
        if order.is_per_rank and not order.is_endless and self._sharding.is_requested:
            raise InvalidArgumentError("the sampler shards already: leave out shard=True")
        return self._sharding.shard(order)

    def _agreed_shard(self, order: Order) -> Shard:
        """This rank's shard, once all ranks are known to have the same patches."""
        if agreement := self._announce(order):
            agreement.wait()
        return self._shard(order)

    def _patch_count(self) -> int:
        order = _finite(self._order())
        self._announce(order)
        if (count := share_length(order, self._shard(order))) is None:
            raise TypeError("the loader's sampler has no length")
        return count

    def __len__(self) -> int:
        full, rest = divmod(self._patch_count(), self._batch_samples)
        return full + (rest > 0 and not self.drop_last)

    # The position

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next pass, and pass it on to a sampler that has `set_epoch`."""
        self.epoch = epoch
        if self._pass and not (self._pass.is_open and self._pass.state.epoch == epoch):
            self._pass = None
        sampler_order.set_epoch(self._user_sampler(), epoch)

    def state_dict(self) -> dict[str, Any]:
        """The loader's position, as JSON-compatible data for `load_state_dict`."""
        if self._pass is None:
            state = self._fresh_state()
        else:
            state = dataclasses.replace(self._pass.state)
            state.patches -= min(self._held_batches, self._pass.batches) * self._batch_samples
        if not state.is_within_pass:
            state.generator = sampler_order.generator_state(self._user_sampler())
        state.of_ranks = ranks.published(state.topic)
        return state.as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume at the batch after the last one that was yielded before `state_dict`.

        The loader needs the same patches and kind of order as the one that was saved. If
        `set_epoch` then selects another epoch, that epoch starts from its beginning.
        """
        order = self._order()
        is_sharded = self._sharding.may_shard and not order.is_endless
        loaded = loader_state.load(state, self._fresh_state(), self.dataset, order, is_sharded)
        self.seed, self._transform_seed = loaded.seed, loaded.transform_seed
        self.epoch = loaded.epoch + loaded.is_finished
        self._old_epoch = loaded.old_epoch
        sampler_order.restore(self._user_sampler(), loaded)
        self._pass = PassProgress(loaded) if loaded.patches else None

    def _fresh_state(self) -> LoaderState:
        """The state at the start of the next pass."""
        sampler = self._user_sampler()
        if self._checksum is None:
            self._checksum = self.dataset._checksum()
        return LoaderState(
            self._order().name,
            self._checksum,
            int(self.epoch),
            int(self.seed),
            sampler.window if isinstance(sampler, SlideSampler) else self.window,
            *own_shard(),
            sampler_epoch=sampler_order.epoch_of(sampler),
            transform_seed=self._transform_seed,
            old_epoch=self._old_epoch,
        )

    @contextmanager
    def _running_pass(self, order: str | None = None) -> Iterator[PassProgress]:
        """Resume the loaded pass if its epoch is the next one, or else start a new pass."""
        state = self._fresh_state()
        state.order = order or state.order
        if self._pass and self._pass.is_open and not self._pass.batches:
            state = self._pass.state.resumed_as(state)
        ranks.publish(state.topic, [state.seed, state.window, state.transform_seed])
        self._pass = progress = PassProgress(state)
        self.epoch += 1
        try:
            yield progress
        finally:
            progress.is_open = False
            if self._pass is progress and self.epoch == state.epoch + 1:
                sampler_order.advance(self._user_sampler(), state)
        if self._pass is progress:
            self._pass = None

    # Batches

    def _reader(self, keys_by_location: bool = False) -> BatchReader:
        return BatchReader(
            BatchMaker(self._patches, self.channels_first, self.collate_fn, self.bag),
            self._batch_samples,
            bool(self.drop_last),
            self.pin_memory,
            devices.with_index(self.device),
            self.transform_threads,
            self.num_workers,
            self.batch_transform,
            self._buffers,
            keys_by_location,
        )

    def _batches(
        self, chunks: Iterator[Chunk], state: LoaderState, start: int
    ) -> Generator[Any, None, None]:
        return self._reader().batches(
            chunks, derive_key(state.transform_seed, state.epoch, state.rank), start
        )

    def __iter__(self) -> Iterator[Any]:
        # This must be a generator: a resuming Lightning calls `iter` before it sets the epoch.
        shard = self._agreed_shard(self._order())
        with self._running_pass() as progress:
            state = progress.state
            if state.is_finished:
                return
            order = self._order(state)
            if (length := share_length(order, shard)) is not None:
                progress.length = length - (self._batch_samples - 1 if self.drop_last else 0)
            chunks = state.remaining_chunks(order, shard)
            with closing(self._batches(chunks, state, state.patches)) as batches:
                for batch in batches:
                    progress.count(self._batch_samples)
                    self._pass = progress
                    yield batch

    def by_slide(self) -> Iterator[tuple[Slide, Iterator[Any]]]:
        """Yield each slide that has patches, with an iterator over the batches of those patches.

        Reading runs ahead into the next slide, and the caller may skip batches or whole slides.
        With `shard=True`, each rank gets whole slides.
        """
        if self.bag is not None:
            raise InvalidArgumentError("by_slide gives all of a slide's patches: leave out bag")
        if self._order().is_endless or self._patches._has_own_indexes:
            raise InvalidArgumentError("by_slide needs a PatchDataset with one item per patch")
        if self.sampler is not None or self.drop_last:
            raise InvalidArgumentError(
                "by_slide gives all patches in order: leave out shuffle, sampler and drop_last. "
                "For some of them, use the dataset's subset(indexes)"
            )
        return self._by_slide()

    def _by_slide(self) -> Iterator[tuple[Slide, Iterator[Any]]]:
        shard = self._agreed_shard(self._order())
        slide = self._patches._distinct_slide()
        order = BySlideOrder(SlideRows(slide, slides_of_rank(slide, shard)))
        with self._running_pass(BySlideOrder.name) as progress:
            state = progress.state
            progress.length = order.count
            parts = SlideBatches(
                lambda start: self._batches(
                    order.chunks(state.epoch_of(shard), start), state, start
                ),
                self.batch_size,
                lambda reached: progress.count(reached - state.patches),
            )
            with closing(parts):
                yield from parts.slides(self._patches.slides, order.listed, state.patches)
