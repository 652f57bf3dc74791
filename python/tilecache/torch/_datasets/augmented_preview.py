"""Draws a preview's samples as a model gets them: after the transform, and with their context."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..._common.arguments import Array, to_numpy
from ..._reading import pictures
from ..._sampling.order import Chunk
from ..._sampling.permutation import random_integers
from ...transforms._compose import all_steps
from . import items
from .dataset_base import DatasetBase

# A panel has the layout of the library's own samples: 4 x 4 squares, with a gap before each.
_COLUMNS = 4
_SIDE = 124
_GAP = 8
_PANEL_MARGIN = 16
# Of a list of views or context patches, this many are shown, evenly spaced.
_MAX_PANELS = 3
# Floats up to this are taken to be on a scale from 0 to 1. Resizing can overshoot a little.
_UNIT_SCALE_LIMIT = 1.5


def _channels_last(image: Any, channels_first: bool) -> Array | None:
    """A tensor, array or PIL image as (height, width, channels), or None if it is no picture."""
    if isinstance(image, Mapping):
        return _channels_last(next(iter(image.values()), None), channels_first)
    if torch.is_tensor(image):
        # A transform such as ToTensor may have moved the channels, so a picture's shape decides.
        is_first = image.ndim == 3 and (channels_first or image.shape[0] < min(image.shape[1:]))
        image = image.permute(1, 2, 0) if is_first else image
    pixels = np.asarray(to_numpy(image))
    return np.atleast_3d(pixels) if pixels.ndim in (2, 3) and pixels.dtype.kind in "biuf" else None


def _as_rgb(pixels: Array, transform: object, is_colour: bool) -> Array:
    """Undo `Normalize` and the conversion to floats. Any other scale has its contrast stretched."""
    if pixels.dtype.kind != "f" or pixels.shape[2] != 3 or not is_colour:
        return pictures.as_rgb(pixels, is_colour)
    normalize = next((it for it in all_steps(transform) if type(it).__name__ == "Normalize"), None)
    if getattr(normalize, "mean", None) is not None and normalize is not None:
        pixels = pixels * np.ravel(normalize.std) + np.ravel(normalize.mean)
    levels = pixels * (255 if pixels.max() <= _UNIT_SCALE_LIMIT else 1)
    is_in_range = levels.min() > -128 and levels.max() <= 255 * _UNIT_SCALE_LIMIT
    shown = levels.clip(0, 255).round().astype(np.uint8) if is_in_range else pixels
    return pictures.as_rgb(shown, is_colour)


def _cell(dataset: DatasetBase, patch: Any, mask: Any) -> Array:
    from PIL import Image, ImageOps

    pixels = _channels_last(patch, dataset.channels_first)
    if pixels is None:
        return np.empty((0, 0, 3), np.uint8)
    # A transform may have made colours of grey channels.
    slide = dataset.slides[0]
    picture = _as_rgb(pixels, dataset.transform, slide._is_colour or slide.channels < 3)
    labels = _channels_last(mask, dataset.channels_first)
    if labels is not None and labels.shape[:2] == picture.shape[:2]:
        picture = pictures.tinted(picture, labels)
    return np.asarray(ImageOps.contain(Image.fromarray(picture), (_SIDE, _SIDE)))


def _as_list(part: Any) -> list[Any]:
    return list(part) if isinstance(part, list | tuple) else [part]


def extend(dataset: DatasetBase, picture: Array, samples: Chunk) -> Array:
    """Add a panel of the transformed samples to the right of `picture`, or one for each view."""
    if not len(samples.rows) or (dataset.transform is None and not dataset._context_mpp):
        return picture
    # The overview has crossed out any sample that cannot be read.
    lenient = copy.copy(dataset)
    lenient._options = dataset._options | {"on_error": "fill"}
    keyed = samples._replace(keys=random_integers(samples.rows + np.arange(len(samples.rows)), 0))
    results = items.transformed(lenient, items.read(lenient, keyed, dataset.channels_first))
    # Without a transform, the patch itself is in the picture already.
    first, last = int(dataset.transform is None), len(_as_list(results[0][0])) - 1
    panels, pitch = [picture], _SIDE + _GAP
    for view in np.unique(np.linspace(first, last, _MAX_PANELS).astype(int)).tolist():
        panel = np.full((len(picture), _PANEL_MARGIN + _COLUMNS * pitch, 3), 255, np.uint8)
        for number, (patches, *masks) in enumerate(results):
            own_masks = dict(enumerate(_as_list(masks[0] if masks else None)))
            cell = _cell(dataset, _as_list(patches)[view], own_masks.get(view))
            top, left = number // _COLUMNS * pitch, _PANEL_MARGIN + _GAP + number % _COLUMNS * pitch
            panel[top : top + cell.shape[0], left : left + cell.shape[1]] = cell
        panels.append(panel)
    return np.concatenate(panels, axis=1)
