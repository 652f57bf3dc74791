"""Describes a dataset: in its `repr`, and with pictures in a notebook."""

import functools
from collections.abc import Callable

import numpy as np

from ..._common.arguments import Array
from ..._common.urls import redact
from ..._reading import notebook
from ..._reading.slide import Slide
from ..._reading.tissue_mask import Tissue
from .dataset_base import DatasetBase

_MAX_SLIDES = 3
_MAX_SKIPPED = 10
_LEGEND = (
    "Green outlines the tissue, blue the patches, and orange the samples on the right. "
    "Masks tint both. No transform is applied."
)


def summary(dataset: DatasetBase) -> str:
    table = dataset._table
    scales = np.unique((table.level if table.mpp is None else table.mpp).values)
    listed = ", ".join(f"{scale:g}" for scale in scales[:4]) + (", ..." if len(scales) > 4 else "")
    scale = f"level {listed}" if table.mpp is None else f"{listed} mpp"
    skipped = f", {len(dataset.skipped)} skipped" if dataset.skipped else ""
    width, height = dataset.size
    slides = "1 slide" if len(dataset.slides) == 1 else f"{len(dataset.slides):,} slides"
    return f"of {width} x {height} at {scale}, from {slides}{skipped}"


def _draw(dataset: DatasetBase, number: int, tissue: Tissue | None) -> Array:
    samples = dataset._table.lookup(dataset._table.rows_of([number]).array())
    request = dataset._spec(False).requests(samples)[0]
    mask = dataset._images[1].images[number] if len(dataset._images) > 1 else None
    return request.preview(dataset.slides[number], tissue and tissue.pointer(), mask)


def pick_slides(numbers: Array) -> Array:
    """Choose a few of these slide numbers, evenly spaced."""
    count = min(len(numbers), _MAX_SLIDES)
    return np.asarray(numbers[np.linspace(0, len(numbers) - 1, count).astype(int)])


def to_html(dataset: DatasetBase, title: str, tissue: Callable[[Slide], Tissue | None]) -> str:
    parts = [f"<p><b>{notebook.escape(title)}</b></p><p>{_LEGEND}</p>"]
    for number in pick_slides(np.flatnonzero(dataset._table.slide_counts())):
        slide = dataset.slides[number]
        parts.append(f"<p>{notebook.escape(redact(slide.path))}</p>")
        draw = functools.partial(_draw, dataset, number, tissue(slide))
        parts.append(notebook.image_html(slide.level_dimensions[-1], draw))
    for reason in list(dataset.skipped.values())[:_MAX_SKIPPED]:
        parts.append(f"<p>Skipped: {notebook.escape(reason)}</p>")
    return f"<div>{''.join(parts)}</div>"
