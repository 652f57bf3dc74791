"""The public `extract`.

A file records two digests. One covers its patches and their transform, and must match for the file
to count as done. The other covers the encoder. That one also changes for harmless reasons, such as
an edit or an upgrade, so if it differs, a few patches are encoded again and compared.
"""

import collections
import hashlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from ..._cohort.file_names import display_name
from ..._common.arguments import Array, bad_value
from ..._common.output_files import remove_partials
from ..._common.paths import PathLike
from ..._common.progress import progress_bar
from ..._common.warn import abridged_list, warn
from ..._errors import FATAL, TileCacheError
from ..._sampling.order import BySlideOrder, Chunk, Epoch
from ..._sampling.shard import UNSHARDED
from ..._sampling.slide_rows import SlideRows, slides_of_rank
from .._coordinates.h5_files import stem_of
from .._coordinates.h5_owners import as_text
from .._coordinates.h5_writing import SlideCoords, set_attributes
from .._datasets.patch_dataset import PatchDataset, has_custom_items
from .._datasets.slide_files import SlideFiles
from .._loading.by_slide import SlideBatches
from .._loading.devices import Device
from .._loading.loader import PatchLoader
from .encoder import Encoder
from .identity import Identity, are_same

_COMPARED_PATCHES = 16


class Extraction(NamedTuple):
    """The outcome of `extract` on this rank. Both are keyed by the slides' paths."""

    #: The path of each finished file, whether this call wrote it or an earlier one.
    files: dict[str, str]
    #: The reason why a slide has no file, including those that the dataset skipped.
    failed: dict[str, str]


def extract(
    dataset: PatchDataset,
    encoder: Callable[[Any], Any],
    folder: PathLike,
    *,
    batch_size: int = 64,
    num_workers: int = 0,
    device: Device | None = None,
    shard: bool = True,
) -> Extraction:
    """Write NAME.h5 for each slide, with the `coords` and `features` that CLAM and TRIDENT read.

    `encoder` takes a batch of patches after the dataset's transform, and returns a row of features
    for each. It runs in evaluation and inference mode, on `device`, which defaults to that of its
    parameters or else the CPU. `batch_size` and `num_workers` are as in `PatchLoader`.

    A rerun skips the slides whose files are whole and were made with the same patches, transform
    and encoder, and replaces the others. A slide that cannot be read is reported, and the rest go
    on. The ranks of a job share the slides, unless `shard` is false.
    """
    if not isinstance(dataset, PatchDataset):
        raise bad_value(
            "extract needs a PatchDataset, such as from PatchDataset.from_grid", dataset
        )
    model = Encoder(encoder)
    place = model.device if device is None else device
    options: dict[str, Any] = {"num_workers": num_workers, "device": place, "shard": bool(shard)}
    loader = PatchLoader(dataset, batch_size, seed=0, **options)
    files = SlideFiles(dataset, folder)
    with model.evaluating():
        return _Extractor(loader, model, files).run()


class _Extractor:
    """Slides are known by their indexes into `files.slides`."""

    def __init__(self, loader: PatchLoader, encoder: Encoder, files: SlideFiles) -> None:
        self._loader, self._encoder, self._files = loader, encoder, files
        self._dataset = loader._patches
        self._identities = Identity(self._dataset.transform), Identity(encoder.function)
        #: The shape and type of a row of features in a file that is done.
        self._stored_layout: tuple[tuple[int, ...], np.dtype[Any]] | None = None
        self._failed: dict[int, str] = {}

    @property
    def _encoder_digest(self) -> str:
        """Empty if the digests cannot vouch for the features. A subclass may do anything."""
        transform, encoder = (identity.digest for identity in self._identities)
        return "" if has_custom_items(self._dataset) or not transform else encoder

    def _patches_digest(self, coords: SlideCoords) -> str:
        dataset, options = self._dataset, self._dataset._options
        settings = [coords.content_id, coords.size, coords.extent.tolist(), coords.level]
        settings += [options["resample"], options["on_error"], np.asarray(dataset._fill).tolist()]
        settings += [dataset._context_mpp, dataset._output, bool(dataset.channels_first)]
        settings += [self._identities[0].digest]
        if coords.slide._has_selected_channels or dataset._plane:
            settings += [coords.slide._channel_numbers(), dataset._plane]
        return hashlib.sha256(ascii(settings).encode() + coords.locations.tobytes()).hexdigest()

    def _batches(self, chunks: Iterator[Chunk]) -> Generator[Any, None, None]:
        return self._loader._reader(keys_by_location=True).batches(chunks, 0, 0)

    def _encode(self, batch: Any, count: int) -> Array:
        dataset = self._dataset
        parts = len(dataset._images) + (dataset._table.labels is not None) + dataset._with_locations
        has_parts = parts > 1 or dataset._fills_errors
        if has_custom_items(dataset):
            # Context makes the patch a list, which may be all that an item has.
            is_list = isinstance(batch, list)
            has_parts = is_list and (not dataset._context_mpp or isinstance(batch[0], list))
        return self._encoder(batch[0] if has_parts else batch, count)

    def _sample(self, at: int) -> tuple[Array, Array]:
        """The positions of a few of a slide's patches, and their features."""
        rows = self._files.rows.of_slide(at)
        count = min(len(rows), _COMPARED_PATCHES, self._loader.batch_size)
        picked = np.linspace(0, len(rows) - 1, count).astype(int)
        with closing(self._batches(iter([Chunk(rows[picked])]))) as batches:
            return picked, self._encode(next(batches), count).copy()

    def _gives_stored_features(self, at: int) -> bool:
        import h5py

        picked, features = self._sample(at)
        with h5py.File(self._files.targets[at].path, "r", locking=False) as file:
            return are_same(features, file["features"][picked])

    def _is_done(self, at: int) -> bool:
        existing, own = self._files.targets[at].existing, self._encoder_digest
        if not existing or self._has_other_patches(at):
            return False
        if own and existing.features.get("encoder_digest") == own:
            is_done = True
        elif at < len(self._files.rows.slides):
            is_done = self._gives_stored_features(at)
        else:
            is_done = existing.feature_layout == self._encoder.layout
        if is_done:
            self._stored_layout = existing.feature_layout
        return is_done

    def _refuse_other_pixel_types(self) -> None:
        """One encoder cannot take slides with different channels, so only the usual ones go on."""
        slides = self._files.slides[: len(self._files.rows.slides)]
        kinds = [f"{slide.channels} channels of {slide.dtype}" for slide in slides]
        for usual, _ in collections.Counter(kinds).most_common(1):
            for at in (at for at, kind in enumerate(kinds) if kind != usual):
                self._failed[at] = f"{slides[at].path!r} has {kinds[at]}, and most have {usual}"

    def _try(self, at: int, work: Callable[..., Any], *arguments: object) -> Any:
        """Call `work` for a slide. If that slide is at fault, record why, and return None."""
        try:
            return work(at, *arguments)
        except FATAL:
            raise
        except TileCacheError as error:
            self._failed[at] = str(error)
            return None

    def _create_features(self, file: Any, coords: SlideCoords, shape: Any, dtype: Any) -> Any:
        features = file.create_dataset("features", (len(coords.locations), *shape), dtype)
        names = {"name": as_text(stem_of(coords.slide)), "encoder": self._encoder.name}
        digests = {
            "encoder_digest": self._encoder_digest,
            "patches_digest": self._patches_digest(coords),
        }
        set_attributes(features, names | digests)
        return features

    def _write(self, at: int, batches: Iterator[Any], on_progress: Callable[[int], object]) -> None:
        coords, size = self._files.coords(at), self._loader.batch_size
        total, stored, filled = len(coords.locations), None, []
        with self._files.new_file(at, coords) as file:
            for first, batch in zip(range(0, total, size), batches, strict=True):
                features = self._encode(batch, min(size, total - first))
                if stored is None:
                    stored = self._create_features(file, coords, features.shape[1:], features.dtype)
                stored[first : first + len(features)] = features
                if self._dataset._fills_errors and not has_custom_items(self._dataset):
                    errors = batch[-1 - bool(self._dataset._with_locations)]
                    filled += [first + own for own, error in enumerate(errors) if error]
                on_progress(len(features))
            if filled:
                file["filled"] = filled
                warn(
                    f"{coords.slide.path!r}: {len(filled)} unreadable patches were encoded as blank"
                )

    def _write_slides(self, todo: list[int]) -> None:
        """Read all the slides through one pipeline, which runs ahead into the next slide."""
        numbers = self._files.rows.slides[todo]
        order = BySlideOrder(SlideRows(self._dataset._distinct_slide(), numbers))
        stream = SlideBatches(
            lambda start: self._batches(order.chunks(Epoch(0, 0, UNSHARDED, None), start)),
            self._loader.batch_size,
            lambda _: None,
        )
        with closing(stream), progress_bar("extracting features", order.count) as progress:
            parts = stream.slides(self._dataset.slides, order.listed, 0)
            for at, (_, batches), end in zip(todo, parts, order.listed.ends.tolist(), strict=True):
                self._try(at, self._write, batches, progress.update)
                progress.update(end - progress.n)

    def _write_empty(self, at: int) -> None:
        """The features have no rows, but the others' width, so that files can be concatenated."""
        if not (self._encoder.layout or self._stored_layout) and len(self._files.rows.slides):
            with suppress(TileCacheError):
                self._sample(0)
        shape, dtype = self._encoder.layout or self._stored_layout or ((0,), np.float32)
        coords = self._files.coords(at)
        with self._files.new_file(at, coords) as file:
            self._create_features(file, coords, shape, dtype)

    def run(self) -> Extraction:
        files, loader = self._files, self._loader
        shard = loader._agreed_shard(loader._order())
        numbers = slides_of_rank(self._dataset._distinct_slide(), shard)
        with_patches = np.searchsorted(files.rows.slides, numbers).tolist()
        empty = [at for at in files.empty() if at % shard.ranks == shard.rank]
        self._refuse_other_pixel_types()
        # A slide that fails here gives None.
        usable = (at for at in with_patches if at not in self._failed)
        todo = [at for at in usable if self._try(at, self._is_done) is False]
        self._warn_of_replacing(todo + [at for at in empty if self._has_other_patches(at)])
        own = with_patches + empty
        written = (files.targets[at].path for at in own if not files.is_left_out(at))
        remove_partials(files.folder, written)
        if todo:
            with self._identities[0].running(), self._identities[1].running():
                self._write_slides(todo)
        for at in empty:
            if not self._is_done(at):
                self._try(at, self._write_empty)
        return self._report(own)

    def _warn_of_replacing(self, slides: list[int]) -> None:
        targets = (self._files.targets[at] for at in slides)
        if paths := [target.path for target in targets if target.existing]:
            warn(
                f"{len(paths)} files are not from these patches, this transform and this encoder, "
                f"and will be replaced:{abridged_list(paths)}"
            )

    def _has_other_patches(self, at: int) -> bool:
        existing = self._files.targets[at].existing
        stored = existing.features.get("patches_digest") if existing else None
        return stored != self._patches_digest(self._files.coords(at))

    def _report(self, own: list[int]) -> Extraction:
        names, targets = list(map(display_name, self._files.slides)), self._files.targets
        failed = {}
        for at in filter(self._failed.__contains__, own):
            remains = f". The earlier {targets[at].path!r} remains" if targets[at].existing else ""
            failed[names[at]] = self._failed[at] + remains
        if failed:
            reasons = abridged_list(list(failed.values()))
            warn(f"{len(failed)} of {len(own)} slides have no features:{reasons}")
        done = {names[at]: targets[at].path for at in own if at not in self._failed}
        usable = set(names)
        skipped = {path: why for path, why in self._dataset.skipped.items() if path not in usable}
        return Extraction(done, skipped | failed)
