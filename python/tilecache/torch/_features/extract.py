"""The public `extract`.

A file records two digests. One covers its patches, and must match for the file to count as done.
The other covers the encoder and the transform. That one also changes for harmless reasons, such as
another GPU or release, so if it differs, a few patches are encoded again and compared.
"""

import hashlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from ..._common.arguments import Array, bad_value
from ..._common.output_files import remove_partials
from ..._common.paths import PathLike
from ..._common.progress import progress_bar
from ..._common.urls import redact
from ..._common.warn import abridged_list, warn
from ..._errors import OUTAGES, InvalidArgumentError, TileCacheError
from ..._sampling.order import BySlideOrder, Chunk, Epoch
from ..._sampling.shard import UNSHARDED
from ..._sampling.slide_rows import SlideRows, slides_of_rank
from .._coordinates import h5_writing
from .._coordinates.h5_writing import SlideCoords
from .._datasets.patch_dataset import PatchDataset
from .._datasets.slide_files import SlideFiles
from .._loading.batch_reader import has_custom_items
from .._loading.by_slide import SlideBatches
from .._loading.devices import Device
from .._loading.loader import PatchLoader
from .encoder import Encoder, are_same

_COMPARED_PATCHES = 16
# An encoder may change as it runs, as when it counts its calls. This maps its digest after an
# extraction to the one before, so that it is still recognised.
_earlier_digests: dict[str, str] = {}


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
        self._digest = self._encoder_digest()
        #: For each digest in the folder, whether the encoder gives the features of those files.
        self._is_same_encoder = {self._digest: True} if self._digest else {}
        #: The shape and type of a row of features in a file that is done.
        self._stored_layout: tuple[tuple[int, ...], np.dtype[Any]] | None = None
        self._failed: dict[int, str] = {}

    def _encoder_digest(self) -> str:
        dataset = self._dataset
        if has_custom_items(dataset):
            # A subclass may make its items from anything.
            return ""
        digest = self._encoder.digest(dataset.transform, dataset._output, dataset.channels_first)
        return _earlier_digests.get(digest, digest)

    def _patches_digest(self, coords: SlideCoords) -> str:
        dataset, slide = self._dataset, coords.slide
        settings = [slide._fingerprint(), slide.image, coords.size, coords.extent.tolist()]
        settings += [coords.level, dataset._options["resample"], dataset._options["on_error"]]
        settings += [np.asarray(dataset._fill).tolist(), dataset._context_mpp]
        return hashlib.sha256(ascii(settings).encode() + coords.locations.tobytes()).hexdigest()

    def _batches(self, chunks: Iterator[Chunk]) -> Generator[Any, None, None]:
        return self._loader._reader(keys_by_location=True).batches(chunks, 0, 0)

    def _encode(self, batch: Any, count: int) -> Array:
        dataset = self._dataset
        parts = len(dataset._images) + (dataset._table.labels is not None) + dataset._with_locations
        has_parts = parts > 1 or self._fills_errors or has_custom_items(dataset)
        return self._encoder(batch[0] if has_parts and isinstance(batch, list) else batch, count)

    @property
    def _fills_errors(self) -> bool:
        return bool(self._dataset._options["on_error"] == "fill")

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
        existing = self._files.targets[at].existing
        stored = (existing and existing.features) or {}
        if not existing or stored.get("patches_digest") != self._patches_digest(
            self._files.coords(at)
        ):
            return False
        digest = str(stored.get("encoder_digest"))
        is_same = self._is_same_encoder.get(digest)
        if is_same is None and at < len(self._files.rows.slides):
            is_same = self._gives_stored_features(at)
            if digest:
                self._is_same_encoder[digest] = is_same
        if is_same:
            self._stored_layout = self._stored_layout or existing.feature_layout
        return bool(is_same)

    def _try(self, at: int, work: Callable[..., Any], *arguments: object) -> Any:
        """Call `work` for a slide. If that slide is at fault, record why, and return None."""
        try:
            return work(at, *arguments)
        except (*OUTAGES, InvalidArgumentError):
            raise
        except TileCacheError as error:
            self._failed[at] = str(error)
            return None

    def _create_features(self, file: Any, coords: SlideCoords, shape: Any, dtype: Any) -> Any:
        features = file.create_dataset("features", (len(coords.locations), *shape), dtype)
        features.attrs.update(
            name=file["coords"].attrs["name"],
            encoder=self._encoder.name,
            encoder_digest=self._digest,
            patches_digest=self._patches_digest(coords),
        )
        return features

    def _write(self, at: int, batches: Iterator[Any], on_progress: Callable[[int], object]) -> None:
        coords, size = self._files.coords(at), self._loader.batch_size
        total, stored, filled = len(coords.locations), None, []
        with h5_writing.new_file(self._files.targets[at].path, coords) as file:
            for first, batch in zip(range(0, total, size), batches, strict=True):
                features = self._encode(batch, min(size, total - first))
                if stored is None:
                    stored = self._create_features(file, coords, features.shape[1:], features.dtype)
                stored[first : first + len(features)] = features
                if self._fills_errors and not has_custom_items(self._dataset):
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
        with h5_writing.new_file(self._files.targets[at].path, coords) as file:
            self._create_features(file, coords, shape, dtype)

    def run(self) -> Extraction:
        files, loader = self._files, self._loader
        shard = loader._agreed_shard(loader._order())
        numbers = slides_of_rank(self._dataset._distinct_slide(), shard)
        with_patches = np.searchsorted(files.rows.slides, numbers).tolist()
        empty = [at for at in files.empty() if at % shard.ranks == shard.rank]
        # A slide that fails here gives None.
        todo = [at for at in with_patches if self._try(at, self._is_done) is False]
        if outdated := [files.targets[at].path for at in todo if files.targets[at].existing]:
            warn(
                f"{len(outdated)} files are not from these patches, this transform and this "
                f"encoder, and will be replaced:{abridged_list(outdated)}"
            )
        remove_partials(files.folder, (files.targets[at].path for at in with_patches + empty))
        if todo:
            try:
                self._write_slides(todo)
            finally:
                if self._digest and (after := self._encoder_digest()):
                    _earlier_digests[after] = self._digest
        for at in empty:
            if not self._is_done(at):
                self._try(at, self._write_empty)
        return self._report(with_patches + empty)

    def _report(self, own: list[int]) -> Extraction:
        paths = [redact(slide.path) for slide in self._files.slides]
        if reasons := list(self._failed.values()):
            warn(f"{len(reasons)} of {len(own)} slides have no features:{abridged_list(reasons)}")
        done = {paths[at]: self._files.targets[at].path for at in own if at not in self._failed}
        usable = set(paths)
        skipped = {path: why for path, why in self._dataset.skipped.items() if path not in usable}
        return Extraction(done, skipped | {paths[at]: why for at, why in self._failed.items()})
