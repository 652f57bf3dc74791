"""The public `RandomPatches`. Its sources are those of `_sampling.random_order`."""

import copy
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset, get_worker_info
from typing_extensions import Unpack

from ..._cohort.cohort import Sources
from ..._common.arguments import Array, bad_value, check_seed
from ..._common.paths import PathLike
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from ..._reading.slide import Slide
from ..._reading.tissue_mask import PackedTissue, Tissue
from ..._sampling.block_order import Shuffle
from ..._sampling.class_centres import ClassCentres, ClassRegion
from ..._sampling.order import Epoch, Order, single_batches, with_keys
from ..._sampling.permutation import derive_key
from ..._sampling.random_order import RandomBags, RandomOrder, RandomSources
from ..._sampling.shard import UNSHARDED, Shard, own_shard
from ..._stored import ITERATOR_STATE_VERSION
from ..._stored.orders import as_in_version_1
from .. import _accelerate
from . import cohort_patches, items, keywords, label_encoding, random_sources, subsets
from . import weights as weighting
from .dataset_base import PatchSource
from .keywords import CommonOptions, Masks
from .patch_dataset import PatchDataset
from .preview import Previews, summary
from .transforms import Transform
from .weights import ClassWeights, SlideWeights

# The number of patches that an iterator reads in one call.
_PATCHES_PER_READ = 32
# The number of ranks, and of workers for each rank, that have separate epoch counters.
_EPOCH_COUNTERS = 16, 256
_PREVIEW_PATCHES = 100


class RandomPatches(PatchSource, IterableDataset[Any]):
    """An endless stream of patches at random locations in the slides' tissue.

    If `mpp` is a list, each of its values is equally likely. With `weights="equal"` every slide is
    equally likely, and with `"area"` a slide's probability is proportional to its area of tissue.
    `weights` can also be one number for each slide, in any form that `slide_labels` takes.

    `class_weights`, such as `{0: 1, "Tumor": 1}`, draws a class of the masks first, then a slide
    that has it, and then a centre in it. Classes that are left out are never drawn. If there are no
    masks, the classes are the slides' labels.

    The patches are determined by `seed`, the epoch, the rank and the DataLoader worker. Each new
    iteration starts the next epoch, unless `set_epoch` is called. The other arguments are those of
    `PatchDataset.from_grid`, except `labels`, `stride` and `edges`.
    """

    def __init__(
        self,
        slides: Sources,
        size: ArrayLike,
        level: int = 0,
        *,
        mpp: float | Sequence[float] | None = None,
        tissue: Masks | None = None,
        min_tissue: float = 0.5,
        weights: SlideWeights = "equal",
        class_weights: ClassWeights | None = None,
        seed: int = 0,
        skip_bad: bool = False,
        **options: Unpack[CommonOptions],
    ) -> None:
        weighting.check_kind(weights)
        for name in {"labels", "stride", "edges"} & set(options):
            advice = ": pass slide_labels" if name == "labels" else ""
            raise InvalidArgumentError(f"random patches have no {name}{advice}")
        self.seed = check_seed(seed) % 2**64
        arguments = keywords.validate(options, CommonOptions, tissue=tissue)
        self._placings = cohort_patches.make_placings(size, level, mpp, min_tissue, arguments)
        by_mask = weighting.by_mask_label(class_weights, arguments)
        placer = cohort_patches.CohortPlacer(slides, self._placings, tissue, skip_bad, arguments)
        masks = placer.columns["masks"].values() if by_mask and arguments.get("plane") else ()
        for mask in (mask for mask in masks if mask.planes > 1):
            raise InvalidArgumentError(
                f"{mask.path!r} has {mask.planes} planes, and class_weights can draw only from the "
                "first: pass the plane's labels as an array"
            )
        by_slide = None if by_mask else class_weights
        if by_slide:
            # Check the keys before the slow work. Skipping slides may still renumber the classes.
            given = placer.cohort.select(placer.columns["slide_labels"])
            weighting.by_slide_label(
                by_slide, *label_encoding.encode(given, arguments.get("classes"), "slide")
            )
        placed = random_sources.find(placer, self._placings, weights, list(by_mask))

        locations = list(map(np.concatenate, placed.locations))
        #: One patch for each source. Each patch that is drawn is one of these, at a new location.
        self._pairs = PatchDataset(placed.slides, locations, size, level, **placed.options)
        self._pairs.skipped, self._pairs._empty = placed.skipped, list(placed.empty)
        kept = [*zip(placed.slides, placed.kept, strict=True), *placed.empty.items()]
        self._tissue: dict[Slide, PackedTissue | None] = {slide: own.tissue for slide, own in kept}
        sources = [source for own in placed.kept for source in own.sources]
        #: For each source: its index into `_placings`, its weight, and its class of the masks.
        self._placing_of = np.array([source.placing for source in sources])
        self._weights = np.array([source.weight for source in sources])
        self._regions: list[ClassRegion] | None = [it.region for it in sources] if by_mask else None
        #: The positive weight of each label, of the masks or else of the slides.
        self._class_weights = by_mask or None
        if by_slide and (labels := self._pairs.labels) is not None:
            self._class_weights = weighting.by_slide_label(by_slide, labels, self.classes)
        if missing := self._missing_labels():
            raise InvalidArgumentError(
                f"no patch can be drawn for the label {missing[0]} of class_weights: no slide has "
                "room for one in that class. Leave the class out, or lower min_tissue"
            )
        #: Whether this came from the pickle of a release that drew other patches.
        self._has_old_order = False
        # The epoch counters are in shared memory, as a DataLoader starts new workers for each pass.
        self._epochs = torch.zeros(_EPOCH_COUNTERS, dtype=torch.int64, device="cpu")
        self._epochs.share_memory_()  # type: ignore[no-untyped-call]
        self._place = UNSHARDED

    @property
    def slides(self) -> list[Slide]:
        return self._pairs.slides

    @property
    def classes(self) -> list[str] | None:
        return self._pairs.classes

    @property
    def skipped(self) -> dict[str, str]:
        """Maps the path of each slide that gives no patches to the reason."""
        return self._pairs.skipped

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next iteration. A `PatchLoader` uses its own epoch instead."""
        # Accelerate counts only complete passes, so it would start every pass at the same epoch.
        if not _accelerate.is_starting_pass():
            self._epochs[self._rank() % _EPOCH_COUNTERS[0]] = epoch

    def with_transform(self, transform: Transform | None) -> "RandomPatches":
        """A dataset of the same patches, with `transform` instead of the present transform."""
        other = copy.copy(self)
        other._pairs = self._pairs.with_transform(transform)
        return other

    def split(
        self, share: float, seed: int = 0, *, by: Callable[[Slide], Hashable] | None = None
    ) -> tuple["RandomPatches", "RandomPatches"]:
        """Split by slide, as `PatchDataset.split` does."""
        rest, chosen = subsets.split(self._pairs, share, seed, by)
        return self._subset_by_slides(rest), self._subset_by_slides(chosen)

    def _subset_by_slides(self, numbers: Array) -> "RandomPatches":
        part = copy.copy(self)
        is_kept = np.isin(self._pairs.slide_index, numbers)
        part._pairs = subsets.subset_by_slides(self._pairs, numbers)
        part._placing_of = self._placing_of[is_kept]
        part._weights = self._weights[is_kept]
        part._regions = self._regions and list(itertools.compress(self._regions, is_kept))
        part._tissue = {
            slide: self._tissue.get(slide) for slide in part.slides + part._pairs._empty
        }
        if missing := part._missing_labels():
            warn(f"one part of the split has no slide with the label {missing[0]} of class_weights")
        return part

    def preview(self, folder: PathLike) -> dict[str, str]:
        """Save a picture of each slide with some of its patches, as `PatchDataset.preview` does."""
        return self._previews().save(folder)

    def __add__(self, other: object) -> NoReturn:
        raise InvalidArgumentError("RandomPatches never ends: pass it all slides as one list")

    def __copy__(self) -> "RandomPatches":
        other = object.__new__(type(self))
        vars(other).update(vars(self), _epochs=self._epochs.clone().share_memory_())  # type: ignore[no-untyped-call]
        return other

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group, so it learns its rank from the pickle.
        return {**vars(self), "_place": own_shard()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._epochs.share_memory_()  # type: ignore[no-untyped-call]

    def _rank(self) -> int:
        shard = own_shard()
        return (self._place if shard == UNSHARDED and get_worker_info() else shard).rank

    def _label_of(self) -> Array:
        """The class of each source. Without `class_weights`, all have class 0."""
        if self._regions:
            return np.array([region.label for region in self._regions])
        labels = self._pairs.labels if self._class_weights else None
        return np.zeros(len(self._pairs), np.int64) if labels is None else labels

    def _missing_labels(self) -> list[int]:
        """The weighted classes that no source has. Raises if nothing at all can be drawn."""
        drawn = set(self._label_of()[self._weights > 0].tolist())
        missing = [label for label in self._class_weights or () if label not in drawn]
        if not drawn.intersection(self._class_weights or [0]):
            raise InvalidArgumentError(
                "every slide that has room for a patch has a weight of 0, or no class of "
                "class_weights: change the weights, or the split"
            )
        return missing

    def _sources(self) -> RandomSources:
        pairs, by_class = self._pairs, self._class_weights or {0: 1.0}
        shares = weighting.probabilities(
            self._weights, self._placing_of, self._label_of(), by_class
        )
        centres = (
            ClassCentres(self._regions, pairs._table, pairs._spec(True)) if self._regions else None
        )
        columns = pairs.slide_index, self._placing_of, shares
        return RandomSources(self.slides, self._tissue, self._placings, *columns, centres)

    def _bags(self) -> RandomBags:
        self._refuse_own_items()
        if np.ptp(self._weights) or (self._class_weights and not self._regions):
            raise InvalidArgumentError(
                "an epoch has one bag for each slide, so slides cannot be weighted: leave out "
                "weights, and class_weights for the slides' labels"
            )
        return RandomBags(self._sources(), self.seed)

    def _random_order(self, by_blocks: bool) -> Order:
        worker = get_worker_info()
        order = RandomOrder(self._sources(), self.seed, worker.id if worker else 0, by_blocks)
        return as_in_version_1(order) if self._has_old_order else order

    @property
    def _patches(self) -> PatchDataset:
        return self._pairs

    def _refuse_own_items(self) -> None:
        if type(self).__iter__ is not RandomPatches.__iter__:
            raise InvalidArgumentError(
                f"{type(self).__name__} makes its own items: use a transform, or a DataLoader"
            )

    def _order(self, shuffle: Shuffle) -> Order:
        self._refuse_own_items()
        return self._random_order(shuffle == "blocks")

    def _checksum(self, lists_grids: bool = False) -> int:
        return self._pairs._checksum(lists_grids, self.seed)

    def __iter__(self) -> Iterator[Any]:
        return _RandomIterator(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: endless patches {summary(self._pairs)}>"

    def _previews(self) -> Previews:
        def outline(slide: Slide) -> Tissue | None:
            packed = self._tissue.get(slide)
            return packed.tissue() if packed else None

        bags = RandomBags(self._sources(), self.seed)
        return Previews(
            self._pairs, bags.slides, lambda at: bags.draw(at, _PREVIEW_PATCHES, at), outline
        )

    def _repr_html_(self) -> str:
        return self._previews().to_html(repr(self)[1:-1])


class _RandomIterator(Iterator[Any]):
    """One pass over a `RandomPatches`, with the state that torchdata's StatefulDataLoader saves."""

    def __init__(self, dataset: RandomPatches) -> None:
        worker = get_worker_info()
        self._dataset = dataset
        self._rank = dataset._rank()
        self._counter = (
            self._rank % _EPOCH_COUNTERS[0],
            (worker.id if worker else 0) % _EPOCH_COUNTERS[1],
        )
        #: The epoch of a pass that has begun or was loaded, and the number of items that it gave.
        self._epoch: int | None = None
        self._position = 0
        self._items: Iterator[Any] | None = None

    def _current_epoch(self) -> int:
        return int(self._dataset._epochs[self._counter]) if self._epoch is None else self._epoch

    def _read(self, number: int, start: int) -> Iterator[Any]:
        pairs = self._dataset._pairs
        epoch = Epoch(number, 0, Shard(self._rank, self._rank + 1), None)
        chunks = self._dataset._random_order(False).chunks(epoch, start)
        worker = get_worker_info()
        key = derive_key(self._dataset.seed, number, self._rank, worker.id if worker else 0)
        for chunk in with_keys(single_batches(chunks, _PATCHES_PER_READ), key, start):
            yield from items.as_items(pairs, items.read(pairs, chunk, pairs.channels_first))

    def __next__(self) -> Any:
        if self._items is None:
            self._epoch = self._current_epoch()
            self._dataset._epochs[self._counter] = self._epoch + 1
            self._items = self._read(self._epoch, self._position)
        item = next(self._items)
        self._position += 1
        return item

    def state_dict(self) -> dict[str, int]:
        epoch = self._current_epoch()
        return {"version": ITERATOR_STATE_VERSION, "epoch": epoch, "patches": self._position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        if state.get("version") != ITERATOR_STATE_VERSION:
            rule = f"the state of RandomPatches must have version {ITERATOR_STATE_VERSION}"
            raise bad_value(rule, state.get("version"))
        self._epoch, self._position, self._items = state["epoch"], state["patches"], None
