"""The public `PatchLoader`."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, ConcatDataset, Sampler

from ..._common.arguments import check_int
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from ..._reading.batches import check_batch_size
from ..._reading.slide import Slide
from ..._stored import Versioned
from .._datasets import subsets
from .._datasets.patch_dataset import PatchDataset
from .._datasets.patch_table import DenseIndex
from .._datasets.random_patches import RandomPatches
from .._datasets.transforms import warn_if_channels_last
from .._shard import UNSHARDED, Shard, own_shard
from . import batch_reader, block_shuffle, devices, loader_state, ranks, sampler_replay
from .batch_reader import BatchGroup, BatchReader
from .by_slide import SlideBatches
from .loader_state import LoaderState, PassProgress
from .ranks import ranks_on_machine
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
        return map(batch_reader.python_index, self._loader._order(self._loader._fresh_state()))


class PatchLoader(Versioned):
    """A replacement for DataLoader that needs no worker processes.

    Native threads read ahead, straight into each batch's tensors. The batches are those that a
    DataLoader would give, and `batch_size`, `sampler`, `drop_last` and `pin_memory` mean the same.

    - `shuffle`: True for a random order. "blocks" shuffles too, but reads neighbouring patches
      close together in time, so that each chunk is decoded about once. `window` is how much of the
      arena that may use, in bytes or as in "2GiB".
    - `seed`: with the epoch, determines the order. By default, a shuffling loader draws it from
      PyTorch's generator. Each pass starts the next epoch, unless `set_epoch` is called.
    - `shard`: whether each rank of a job reads only an equal share of the patches. By default it
      does if the loader shuffles and all ranks have the same dataset. Otherwise each rank reads
      every patch, with a warning.
    - `device`: where the batches' tensors are delivered.
    - `transform_threads`: the number of threads that run the dataset's transform. With 0, the
      calling thread runs it.
    - `channels_first`: overrides the dataset's setting.
    """

    def __init__(
        self,
        dataset: PatchDataset | RandomPatches,
        batch_size: int = 64,
        *,
        shuffle: block_shuffle.Shuffle = False,
        seed: int | None = None,
        sampler: Iterable[int] | None = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        channels_first: bool | None = None,
        shard: bool | None = None,
        window: int | str | None = None,
        device: devices.Device | None = None,
        transform_threads: int = 0,
    ) -> None:
        if not isinstance(dataset, PatchDataset | RandomPatches):
            raise _wrong_dataset_error(dataset)
        is_endless = isinstance(dataset, RandomPatches)
        if is_endless and sampler is not None:
            raise InvalidArgumentError("RandomPatches draws its own patches: leave out the sampler")
        if shuffle and sampler is not None:
            raise InvalidArgumentError("give shuffle or a sampler, not both")
        if pin_memory and not torch.cuda.is_available():
            warn("pin_memory has no effect: there is no GPU")
            pin_memory = False
        self.transform_threads = check_int(transform_threads, "number of transform threads")
        if self.transform_threads < 0:
            raise InvalidArgumentError(f"transform_threads is negative: {transform_threads}")
        self.device = None if device is None else devices.check(device)
        self.dataset = dataset
        patches = self._patches
        self._window = block_shuffle.check_window(None if is_endless else patches, shuffle, window)
        self.batch_size = check_batch_size(batch_size)
        self.shuffle = shuffle
        draws_seed = seed is None and shuffle and not is_endless
        self.seed = int(torch.randint(2**62, ())) if draws_seed else seed or 0
        self.sampler = _LoaderSampler(self) if shuffle else sampler
        self.drop_last = drop_last
        self.pin_memory = pin_memory or (self.device is not None and self.device.type == "cuda")
        self.channels_first = patches.channels_first if channels_first is None else channels_first
        self.epoch = 0
        self._sharding = Sharding(shard)
        #: The pass that is running, was left early or was loaded. A loaded one has 0 `batches`.
        self._pass: PassProgress | None = None
        #: The number of batches that the caller has fetched in advance, and not yet trained on.
        self._held_batches = 0
        #: The dataset's checksum, computed on first use.
        self._checksum: int | None = None
        if batch_reader.has_custom_items(patches) and self.channels_first != patches.channels_first:
            raise InvalidArgumentError(
                f"{type(dataset).__name__} makes its own items: give channels_first to the dataset"
            )
        if is_endless and type(dataset).__iter__ is not RandomPatches.__iter__:  # type: ignore[union-attr]
            raise InvalidArgumentError(
                f"{type(dataset).__name__} makes its own items: use a transform, or a DataLoader"
            )
        if patches.channels_first and patches._output == "tensor":
            warn_if_channels_last(patches.transform, self.channels_first)

    @property
    def _patches(self) -> PatchDataset:
        """The dataset or, for `RandomPatches`, its `PatchDataset` of sample patches."""
        return self.dataset._pairs if isinstance(self.dataset, RandomPatches) else self.dataset

    @property
    def window(self) -> int | None:
        """The window of `shuffle="blocks"` in bytes of the arena, or None for another order."""
        if self.shuffle != "blocks" or self._window is not None:
            return self._window
        return block_shuffle.default_window(self._patches, ranks_on_machine())

    @property
    def batch_sampler(self) -> BatchSampler:
        """A sampler through which Lightning sets the loader's epoch, whatever `sampler` is."""
        return BatchSampler(_LoaderSampler(self), self.batch_size, bool(self.drop_last))

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next pass, and pass it on to a sampler that has `set_epoch`."""
        self.epoch = epoch
        if self._pass and not (self._pass.is_open and self._pass.state.epoch == epoch):
            self._pass = None
        if set_epoch := getattr(self._user_sampler(), "set_epoch", None):
            set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The loader's position, as JSON-compatible data for `load_state_dict`."""
        if self._pass is None:
            state = self._fresh_state()
        else:
            state = dataclasses.replace(self._pass.state)
            state.patches -= min(self._held_batches, self._pass.batches) * self.batch_size
        if not state.is_within_pass:
            state.generator = sampler_replay.generator_state(self._user_sampler())
        state.of_ranks = ranks.published(self._ranks_topic(state))
        return state.as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume at the batch after the last one that was yielded before `state_dict`.

        The loader needs the same patches and kind of order as the one that was saved. If
        `set_epoch` then selects another epoch, that epoch starts from its beginning.
        """
        is_sharded = self._sharding.may_shard and not isinstance(self.dataset, RandomPatches)
        loaded = loader_state.load(state, self._fresh_state(), is_sharded)
        self.seed = loaded.seed
        self.epoch = loaded.epoch + loaded.is_finished
        sampler_replay.restore(self._user_sampler(), loaded)
        self._pass = PassProgress(loaded) if loaded.patches else None

    def _fresh_state(self) -> LoaderState:
        """The state at the start of the next pass."""
        sampler = self._user_sampler()
        order = f"shuffle={self.shuffle if self.shuffle == 'blocks' else bool(self.shuffle)!r}"
        seeds = []
        if isinstance(self.dataset, RandomPatches):
            order = "random blocks" if self.shuffle == "blocks" else "random patches"
            seeds = [self.dataset.seed]
        if self._checksum is None:
            self._checksum = loader_state.checksum(self._patches, *seeds)
        return LoaderState(
            order if sampler is None else "a sampler",
            self._checksum,
            int(self.epoch),
            int(self.seed),
            sampler.window if isinstance(sampler, SlideSampler) else self.window,
            *own_shard(),
            sampler_epoch=sampler_replay.epoch_of(sampler),
        )

    @staticmethod
    def _ranks_topic(state: LoaderState) -> str:
        return f"{state.dataset}/{state.order}"

    def _begin_pass(self, order: str | None = None) -> PassProgress:
        """Resume the loaded pass if its epoch is the next one, or else start a new pass."""
        state = self._fresh_state()
        state.order = order or state.order
        if self._pass and self._pass.is_open and not self._pass.batches:
            loaded = self._pass.state
            if (loaded.epoch, loaded.sampler_epoch) == (state.epoch, state.sampler_epoch):
                if loaded.order != state.order and loaded.is_within_pass:
                    raise InvalidArgumentError(
                        f"the state is from a pass with {loaded.order}, not {state.order}"
                    )
                state = dataclasses.replace(loaded)
        ranks.publish(self._ranks_topic(state), [state.seed, state.window])
        self._pass = PassProgress(state)
        self.epoch += 1
        return self._pass

    def _end_pass(self, progress: PassProgress, is_complete: bool) -> None:
        progress.is_open = False
        if is_complete and self._pass is progress:
            self._pass = None

    def _user_sampler(self) -> Iterable[int] | None:
        is_own = isinstance(self.sampler, _LoaderSampler) and self.sampler._loader is self
        return None if is_own else self.sampler

    def _shard(self) -> Shard:
        if isinstance(self.dataset, RandomPatches):
            raise TypeError("RandomPatches is endless: count the steps, as with itertools.islice")
        return self._sharding.shard(self.dataset, self._user_sampler(), bool(self.shuffle))

    def _patch_count(self) -> int:
        sampler: Any = self._user_sampler()
        return self._shard().length(len(self._patches if sampler is None else sampler))

    def _order(self, state: LoaderState) -> Iterable[int]:
        shard = self._shard()
        dataset = self._patches
        sampler = self._user_sampler()
        if not self.shuffle:
            order = range(len(dataset)) if sampler is None else sampler_replay.order(sampler, state)
            return order if shard == UNSHARDED else shard.share(np.fromiter(order, np.int64))
        own = np.arange(len(dataset))
        # Shares use a fixed seed. Ranks may differ in their seed and their epoch, and neither may
        # make their shares overlap.
        if state.window is not None:
            if shard != UNSHARDED:
                own = block_shuffle.share(dataset, own, [0], shard.rank, shard.length(len(own)))
            return block_shuffle.shuffled(dataset, own, [state.seed, state.epoch], state.window)
        if shard != UNSHARDED:
            own = shard.share(np.random.default_rng(0).permutation(own))
        return np.random.default_rng([state.seed % 2**64, state.epoch]).permutation(own)

    def __len__(self) -> int:
        full, rest = divmod(self._patch_count(), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def _batch_groups(self, progress: PassProgress) -> Iterator[BatchGroup]:
        state = progress.state
        size = self.batch_size
        if isinstance(self.dataset, RandomPatches):
            kind = int if state.window is None else DenseIndex
            drawn = self.dataset._draw(state.epoch, size, state.seed, state.patches, state.window)
            for part in drawn:
                yield from batch_reader.batch_groups(part, map(kind, range(len(part))), size)
        elif not state.is_finished:
            # A sampler may have no length.
            with suppress(TypeError):
                progress.length = self._patch_count() - (size - 1 if self.drop_last else 0)
            order = itertools.islice(self._order(state), state.patches, None)
            yield from batch_reader.batch_groups(self.dataset, order, size, self.drop_last)

    def _reader(self) -> BatchReader:
        device = devices.with_index(self.device)
        return BatchReader(self.channels_first, self.pin_memory, device, self.transform_threads)

    def __iter__(self) -> Iterator[Any]:
        # This must be a generator: a resuming Lightning calls `iter` before it sets the epoch.
        progress = self._begin_pass()
        is_complete = False
        try:
            with closing(self._reader().batches(self._batch_groups(progress))) as batches:
                for batch in batches:
                    progress.count(self.batch_size)
                    self._pass = progress
                    yield batch
            is_complete = True
        finally:
            self._end_pass(progress, is_complete)

    def by_slide(self) -> Iterator[tuple[Slide, Iterator[Any]]]:
        """Yield each slide that has patches, with an iterator over the batches of those patches.

        Reading runs ahead into the next slide, and the caller may skip batches or whole slides.
        With `shard=True`, each rank gets whole slides.
        """
        dataset = self.dataset
        if isinstance(dataset, RandomPatches) or len(dataset) != len(dataset.locations):
            raise InvalidArgumentError("by_slide needs a PatchDataset with one item per patch")
        if self.sampler is not None or self.drop_last:
            raise InvalidArgumentError(
                "by_slide gives all patches in order: leave out shuffle, sampler and drop_last. "
                "For some of them, use the dataset's subset(indexes)"
            )
        return self._by_slide(dataset)

    def _by_slide(self, dataset: PatchDataset) -> Iterator[tuple[Slide, Iterator[Any]]]:
        progress = self._begin_pass(loader_state.BY_SLIDE)
        is_complete = False
        try:
            parts = SlideBatches(dataset, self._shard(), self.batch_size, self._reader())
            with closing(parts):
                progress.length = len(parts.order)
                yield from parts.slides(
                    progress.state.patches,
                    lambda reached: progress.count(reached - progress.state.patches),
                )
            is_complete = True
        finally:
            self._end_pass(progress, is_complete)
