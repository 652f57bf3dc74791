"""Describes a dataset: in its `repr`, and with pictures in a notebook."""

import functools
from collections.abc import Callable

import numpy as np

from ..._common.arguments import Array
from ..._common.urls import redact
from ..._reading import notebook
from ..._reading.slide import Slide
from ..._reading.tissue_mask import Tissue
from .patch_table import PatchTable

_MAX_SLIDES = 3
_MAX_SKIPPED = 10
_LEGEND = (
    "Green outlines the tissue, blue the patches, and orange the samples on the right. "
    "Masks tint both. No transform is applied."
)


def summary(dataset: PatchTable) -> str:
    scales = np.unique(dataset._level if dataset._mpp is None else dataset._mpp)
    listed = ", ".join(f"{scale:g}" for scale in scales[:4]) + (", ..." if len(scales) > 4 else "")
    scale = f"level {listed}" if dataset._mpp is None else f"{listed} mpp"
    skipped = f", {len(dataset.skipped)} skipped" if dataset.skipped else ""
    width, height = dataset.size
    slides = "1 slide" if len(dataset.slides) == 1 else f"{len(dataset.slides):,} slides"
    return f"of {width} x {height} at {scale}, from {slides}{skipped}"


def _draw(dataset: PatchTable, number: int, tissue: Tissue | None) -> Array:
    request = dataset._requests(np.flatnonzero(dataset.slide_index == number), False)[0]
    mask = dataset._images[1].images[number] if len(dataset._images) > 1 else None
    return request.preview(dataset.slides[number], tissue and tissue.pointer(), mask)


def pick_slides(numbers: Array) -> Array:
    """Choose a few of these slide numbers, evenly spaced."""
    count = min(len(numbers), _MAX_SLIDES)
    return np.asarray(numbers[np.linspace(0, len(numbers) - 1, count).astype(int)])


def to_html(dataset: PatchTable, title: str, tissue: Callable[[Slide], Tissue | None]) -> str:
    parts = [f"<p><b>{notebook.escape(title)}</b></p><p>{_LEGEND}</p>"]
    for number in pick_slides(np.unique(dataset.slide_index)):
        slide = dataset.slides[number]
        parts.append(f"<p>{notebook.escape(redact(slide.path))}</p>")
        draw = functools.partial(_draw, dataset, number, tissue(slide))
        parts.append(notebook.image_html(slide.level_dimensions[-1], draw))
    for reason in list(dataset.skipped.values())[:_MAX_SKIPPED]:
        parts.append(f"<p>Skipped: {notebook.escape(reason)}</p>")
    return f"<div>{''.join(parts)}</div>"
