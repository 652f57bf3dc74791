"""Batches without worker processes."""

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
from .._datasets.patch_table import InBlocks
from .._datasets.random_patches import RandomPatches
from .._datasets.transforms import warn_if_channels_last
from .._shard import ALONE, Place, own_place
from . import batch_reader, block_shuffle, devices, loader_state, ranks, sampler_replay
from .batch_reader import Reader, Stretch
from .by_slide import BySlide
from .loader_state import Pass, State
from .ranks import ranks_on_machine
from .sharding import Sharding
from .slide_sampler import SlideSampler


def _refusal(dataset: object) -> InvalidArgumentError:
    advice = "to read some of its patches, use its subset(indexes), or pass them as the sampler"
    parts = dataset.datasets if isinstance(dataset, ConcatDataset) else []
    if parts and all(type(part) is PatchDataset for part in parts):
        differences = (subsets.difference(*pair) for pair in itertools.pairwise(parts))  # type: ignore[arg-type]
        difference = next(filter(None, differences), None)
        advice = f"its parts differ in {difference}" if difference else "add its parts with +"
    return InvalidArgumentError(
        f"PatchLoader takes a PatchDataset or RandomPatches, not {type(dataset).__name__}: {advice}"
    )


class _Shuffle(Sampler[int]):
    """A loader's order as a sampler, through which Lightning chooses the epoch."""

    def __init__(self, loader: "PatchLoader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        under_way = self._loader._pass
        if under_way and under_way.is_open and under_way.length is None and under_way.batches == 1:
            # If a loader has no length, Lightning has a batch in hand from before the epoch on.
            self._loader._held_batches = 1
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return self._loader._count()

    def __iter__(self) -> Iterator[int]:
        return map(batch_reader.plain, self._loader._order(self._loader._fresh_state()))


class PatchLoader(Versioned):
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
            raise _refusal(dataset)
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
        self._window = block_shuffle.check(None if is_endless else patches, shuffle, window)
        self.batch_size = check_batch_size(batch_size)
        self.shuffle = shuffle
        draws_seed = seed is None and shuffle and not is_endless
        self.seed = int(torch.randint(2**62, ())) if draws_seed else seed or 0
        self.sampler = _Shuffle(self) if shuffle else sampler
        self.drop_last = drop_last
        self.pin_memory = pin_memory or (self.device is not None and self.device.type == "cuda")
        self.channels_first = patches.channels_first if channels_first is None else channels_first
        self.epoch = 0
        self._sharding = Sharding(shard)
        #: The pass that is running, was left early or was loaded. A loaded one has 0 `batches`.
        self._pass: Pass | None = None
        #: The number of batches that the caller has fetched in advance, and not yet trained on.
        self._held_batches = 0
        #: The dataset's checksum, computed on first use.
        self._checksum: int | None = None
        if batch_reader.is_subclassed(patches) and self.channels_first != patches.channels_first:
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
        """The dataset, or one whose patches are like an endless one's."""
        return self.dataset._pairs if isinstance(self.dataset, RandomPatches) else self.dataset

    @property
    def window(self) -> int | None:
        """The bytes of the arena that blocks are shuffled in."""
        if self.shuffle != "blocks" or self._window is not None:
            return self._window
        return block_shuffle.default_window(self._patches, ranks_on_machine())

    @property
    def batch_sampler(self) -> BatchSampler:
        """Lightning sets the epoch through it, whatever the `sampler` is."""
        return BatchSampler(_Shuffle(self), self.batch_size, bool(self.drop_last))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order, and the sampler's if it has `set_epoch`."""
        self.epoch = epoch
        if self._pass and not (self._pass.is_open and self._pass.state.epoch == epoch):
            self._pass = None
        if set_epoch := getattr(self._given_sampler(), "set_epoch", None):
            set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the loader is, as plain data. With it, another goes on at the next batch."""
        if self._pass is None:
            state = self._fresh_state()
        else:
            state = dataclasses.replace(self._pass.state)
            state.patches -= min(self._held_batches, self._pass.batches) * self.batch_size
        if not state.is_within_pass:
            state.generator = sampler_replay.between_passes(self._given_sampler())
        state.of_ranks = ranks.heard(self._topic(state))
        return state.plain()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on where `state_dict` was called, unless another epoch is set."""
        is_sharded = self._sharding.may_shard and not isinstance(self.dataset, RandomPatches)
        loaded = loader_state.load(state, self._fresh_state(), is_sharded)
        self.seed = loaded.seed
        self.epoch = loaded.epoch + loaded.is_finished
        sampler_replay.prepare(self._given_sampler(), loaded)
        self._pass = Pass(loaded) if loaded.patches else None

    def _fresh_state(self) -> State:
        """That at the start of the next pass."""
        sampler = self._given_sampler()
        order = f"shuffle={self.shuffle if self.shuffle == 'blocks' else bool(self.shuffle)!r}"
        more = []
        if isinstance(self.dataset, RandomPatches):
            order = "random blocks" if self.shuffle == "blocks" else "random patches"
            more = [self.dataset.seed]
        if self._checksum is None:
            self._checksum = loader_state.checksum(self._patches, *more)
        return State(
            order if sampler is None else "a sampler",
            self._checksum,
            int(self.epoch),
            int(self.seed),
            sampler.window if isinstance(sampler, SlideSampler) else self.window,
            *own_place(),
            sampler_epoch=sampler_replay.epoch_of(sampler),
        )

    @staticmethod
    def _topic(state: State) -> str:
        return f"{state.dataset}/{state.order}"

    def _begin(self, order: str | None = None) -> Pass:
        """The pass that was loaded, if it is the one that is due, or else a new one."""
        state = self._fresh_state()
        state.order = order or state.order
        if self._pass and self._pass.is_open and not self._pass.batches:
            loaded = self._pass.state
            if (loaded.epoch, loaded.sampler_epoch) == (state.epoch, state.sampler_epoch):
                if loaded.order != state.order and loaded.is_within_pass:
                    raise InvalidArgumentError(
                        f"the state is that of a pass with {loaded.order}, not {state.order}"
                    )
                state = dataclasses.replace(loaded)
        ranks.tell(self._topic(state), [state.seed, state.window])
        self._pass = Pass(state)
        self.epoch += 1
        return self._pass

    def _end(self, ended: Pass, is_whole: bool) -> None:
        ended.is_open = False
        if is_whole and self._pass is ended:
            self._pass = None

    def _given_sampler(self) -> Iterable[int] | None:
        is_own = isinstance(self.sampler, _Shuffle) and self.sampler._loader is self
        return None if is_own else self.sampler

    def _place(self) -> Place:
        if isinstance(self.dataset, RandomPatches):
            raise TypeError("RandomPatches is endless: count the steps, as with itertools.islice")
        return self._sharding.place(self.dataset, self._given_sampler(), bool(self.shuffle))

    def _count(self) -> int:
        sampler: Any = self._given_sampler()
        return self._place().length(len(self._patches if sampler is None else sampler))

    def _order(self, state: State) -> Iterable[int]:
        place = self._place()
        dataset = self._patches
        sampler = self._given_sampler()
        if not self.shuffle:
            order = range(len(dataset)) if sampler is None else sampler_replay.order(sampler, state)
            return order if place == ALONE else place.share(np.fromiter(order, np.int64))
        own = np.arange(len(dataset))
        # Ranks may differ in their seed, and in the passes that they have made. Neither may make
        # their shares overlap, so those are fixed.
        if state.window is not None:
            if place != ALONE:
                own = block_shuffle.share(dataset, own, [0], place.rank, place.length(len(own)))
            return block_shuffle.shuffled(dataset, own, [state.seed, state.epoch], state.window)
        if place != ALONE:
            own = place.share(np.random.default_rng(0).permutation(own))
        return np.random.default_rng([state.seed % 2**64, state.epoch]).permutation(own)

    def __len__(self) -> int:
        full, rest = divmod(self._count(), self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def _stretches(self, begun: Pass) -> Iterator[Stretch]:
        state = begun.state
        size = self.batch_size
        if isinstance(self.dataset, RandomPatches):
            kind = int if state.window is None else InBlocks
            drawn = self.dataset._stretches(
                state.epoch, size, state.seed, state.patches, state.window
            )
            for part in drawn:
                yield from batch_reader.stretches(part, map(kind, range(len(part))), size)
        elif not state.is_finished:
            # A sampler may have no length.
            with suppress(TypeError):
                begun.length = self._count() - (size - 1 if self.drop_last else 0)
            order = itertools.islice(self._order(state), state.patches, None)
            yield from batch_reader.stretches(self.dataset, order, size, self.drop_last)

    def _reader(self) -> Reader:
        device = devices.current(self.device)
        return Reader(self.channels_first, self.pin_memory, device, self.transform_threads)

    def __iter__(self) -> Iterator[Any]:
        # A generator, since a resuming Lightning sets the epoch only after it has called `iter`.
        begun = self._begin()
        is_whole = False
        try:
            with closing(self._reader().batches(self._stretches(begun))) as batches:
                for batch in batches:
                    begun.count(self.batch_size)
                    self._pass = begun
                    yield batch
            is_whole = True
        finally:
            self._end(begun, is_whole)

    def by_slide(self) -> Iterator[tuple[Slide, Iterator[Any]]]:
        """Each slide that has patches, with an iterator of their batches.

        Reading runs ahead into the next slide. Batches that are not asked for are passed over.
        With `shard=True`, each rank gets whole slides.
        """
        if isinstance(self.dataset, RandomPatches) or len(self.dataset) != len(
            self.dataset.locations
        ):
            raise InvalidArgumentError("by_slide needs patches that are listed, as a grid's are")
        if self.sampler is not None or self.drop_last:
            raise InvalidArgumentError(
                "by_slide gives all patches in order: leave out shuffle, sampler and drop_last. "
                "For some of them, use the dataset's subset(indexes)"
            )
        return self._by_slide(self.dataset)

    def _by_slide(self, dataset: PatchDataset) -> Iterator[tuple[Slide, Iterator[Any]]]:
        begun = self._begin(loader_state.BY_SLIDE)
        is_whole = False
        try:
            with closing(BySlide(dataset, self._place(), self.batch_size, self._reader())) as parts:
                begun.length = len(parts.order)
                yield from parts.slides(
                    begun.state.patches, lambda reached: begun.count(reached - begun.state.patches)
                )
            is_whole = True
        finally:
            self._end(begun, is_whole)
