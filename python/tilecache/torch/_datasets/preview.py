"""Describes a dataset: in its `repr`, and with a picture of each slide."""

import functools
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._cohort.file_names import content_id, display_name, own_names, slide_key
from ..._common.arguments import Array
from ..._common.output_files import make_folder
from ..._common.paths import PathLike
from ..._common.progress import progress_bar
from ..._common.urls import redact
from ..._common.warn import abridged_list, warn
from ..._errors import FATAL, TileCacheError
from ..._native.threads import count_cpus, run_ahead, thread_pool
from ..._reading import notebook, pictures
from ..._reading.slide import Slide
from ..._reading.tissue_mask import Tissue
from ..._sampling.order import Chunk
from . import augmented_preview
from .dataset_base import DatasetBase
from .slide_files import all_slides

_MAX_SLIDES = 3
_MAX_SKIPPED = 10
_MAX_THREADS = 8
_LEGEND = (
    "Green outlines the tissue, blue the patches, and orange the samples on the right. "
    "Masks tint both. Any further samples are the same ones after the transform, or their context."
)


def summary(dataset: DatasetBase) -> str:
    table = dataset._table
    scales = np.unique(table.scale.values)
    listed = ", ".join(f"{scale:g}" for scale in scales[:4]) + (", ..." if len(scales) > 4 else "")
    scale = f"level {listed}" if table.mpp is None else f"{listed} mpp"
    skipped = f", {len(dataset.skipped)} skipped" if dataset.skipped else ""
    width, height = dataset.size
    slides = "1 slide" if len(dataset.slides) == 1 else f"{len(dataset.slides):,} slides"
    return f"of {width} x {height} at {scale}, from {slides}{skipped}"


def _save(picture: Array, slide: Slide, folder: str, names: list[str]) -> str:
    """Use the first of `names` that is no other file's, such as a mask's or another slide's."""
    paths, subject = [os.path.join(folder, f"{name}.png") for name in names], content_id(slide)
    free = (it for it in paths if not os.path.exists(it) or pictures.subject_of(it) == subject)
    pictures.save_png(picture, path := next(free, paths[-1]), subject)
    return path


class Previews(NamedTuple):
    """What the pictures of a dataset show."""

    dataset: DatasetBase
    #: The numbers of the slides that have patches.
    numbers: Array
    #: Gives the patches of the slide at an index of `numbers`.
    patches: Callable[[int], Chunk]
    tissue: Callable[[Slide], Tissue | None]

    def _overview(self, at: int, slide: Slide) -> tuple[Array, Chunk]:
        """The picture without any transform, and its samples."""
        dataset, has_patches = self.dataset, at < len(self.numbers)
        rows, locations, *_ = self.patches(at) if has_patches else Chunk(np.arange(0))
        request = dataset._spec(False).request(dataset._table.lookup(rows, locations))
        has_mask = has_patches and len(dataset._images) > 1
        mask = dataset._images[1].images[self.numbers[at]] if has_mask else None
        tissue = self.tissue(slide)
        picked = pictures.sample_indexes(len(rows))
        samples = Chunk(rows[picked], None if locations is None else locations[picked])
        return request.preview(slide, tissue and tissue.pointer(), mask), samples

    def _picture(self, at: int, slide: Slide) -> Array:
        return augmented_preview.extend(self.dataset, *self._overview(at, slide))

    def to_html(self, title: str) -> str:
        parts = [f"<p><b>{notebook.escape(title)}</b></p><p>{_LEGEND}</p>"]
        count = len(self.numbers)
        for at in np.linspace(0, count - 1, min(count, _MAX_SLIDES)).astype(int).tolist():
            slide = self.dataset.slides[self.numbers[at]]
            parts.append(f"<p>{notebook.escape(redact(slide.path))}</p>")
            draw = functools.partial(self._picture, at, slide)
            parts.append(notebook.image_html(slide.level_dimensions[-1], draw))
        for reason in list(self.dataset.skipped.values())[:_MAX_SKIPPED]:
            parts.append(f"<p>Skipped: {notebook.escape(reason)}</p>")
        return f"<div>{''.join(parts)}</div>"

    def save(self, folder: PathLike) -> dict[str, str]:
        """Threads draw and save the pictures. The user's transform runs on the calling thread."""
        folder, slides = make_folder(folder), all_slides(self.dataset, self.numbers)
        names, saved, failures = own_names(slides), {}, []
        threads = min(_MAX_THREADS, count_cpus())
        with (
            thread_pool(threads, "tilecache-preview", waits=True) as pool,
            progress_bar("drawing previews", len(slides)) as progress,
        ):
            drawn = (pool.submit(self._overview, *numbered) for numbered in enumerate(slides))
            for slide, overview in zip(slides, run_ahead(drawn, threads), strict=True):
                try:
                    picture = augmented_preview.extend(self.dataset, *overview.result())
                except FATAL:
                    raise
                except TileCacheError as error:
                    failures.append(str(error))
                else:
                    own = names[slide_key(slide)]
                    saved[display_name(slide)] = pool.submit(_save, picture, slide, folder, own)
                progress.update()
            paths = {name: saving.result() for name, saving in saved.items()}
        if failures:
            warn(f"{len(failures)} slides have no preview:{abridged_list(failures)}")
        return paths
