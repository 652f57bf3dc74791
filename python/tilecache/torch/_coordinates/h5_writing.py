"""Writes one .h5 file for each slide, with the attributes that CLAM and TRIDENT read."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._common.arguments import Array
from ..._common.output_files import replacing
from ..._reading.slide import Slide
from ..._stored import H5_VERSION
from .h5_files import has_level, stem_of, with_openslide_levels
from .h5_owners import as_text, slide_attributes

# TRIDENT takes a magnification to be this number divided by the mpp.
_MAGNIFICATION_AT_1_MPP = 10


class SlideCoords(NamedTuple):
    """The patches of one slide, which all have one size and resolution."""

    slide: Slide
    content_id: str
    locations: Array
    size: tuple[int, ...]
    #: A patch's (width, height) in level-0 pixels.
    extent: Array
    #: The level that is read, and the mpp of the patches' pixels if they are read by mpp.
    level: int
    mpp: float | None
    #: The slide's mpp, or None if it has none but a nominal one.
    level0_mpp: float | None


def _openslide_level(slide: Slide, level: int) -> int:
    """The number that OpenSlide gives to a level, or 0 if it has no such level."""
    theirs = with_openslide_levels(slide) if level else slide
    size = slide.level_dimensions[level]
    return next((own for own in range(theirs.level_count) if has_level(theirs, own, size)), 0)


def _one_if_square(sides: Array) -> Any:
    """Both programs assume squares, so two different sides should fail there."""
    return int(sides[0]) if sides[0] == sides[1] else sides.astype(np.int64)


def _overlap(coords: SlideCoords) -> int:
    """The level-0 pixels by which the nearest neighbours in a row overlap."""
    steps = np.diff(coords.locations, axis=0)
    along_row = steps[(steps[:, 1] == 0) & (steps[:, 0] > 0), 0]
    return max(0, int(coords.extent[0] - along_row.min())) if len(along_row) else 0


def attributes(coords: SlideCoords, for_clam: bool = False) -> dict[str, Any]:
    """The attributes of `coords`. With `for_clam`, the patch size is that before any resizing."""
    slide = coords.slide
    their_level = _openslide_level(slide, coords.level)
    level = coords.level if their_level else 0
    level_size, level_downsample = slide.level_dimensions[level], slide.level_downsamples[level]
    size = np.rint(coords.extent / level_downsample) if for_clam else np.array(coords.size)
    downsample = level_downsample if for_clam else float(coords.extent[0] / size[0])
    found = {
        "name": as_text(stem_of(slide)),
        "patch_size": _one_if_square(size),
        "patch_level": their_level,
        "custom_downsample": downsample / level_downsample,
        "downsample": np.divide(slide.dimensions, level_size),
        "level_dim": level_size,
        "downsampled_level_dim": level_size,
        "patch_size_level0": _one_if_square(np.rint(coords.extent)),
        "overlap": round(_overlap(coords) / downsample),
        "level0_width": slide.dimensions[0],
        "level0_height": slide.dimensions[1],
        **slide_attributes(slide, coords.content_id),
        "tilecache_version": H5_VERSION,
        "tilecache_size": coords.size,
        "tilecache_level": 0 if coords.mpp else coords.level,
        "tilecache_downscale": coords.mpp / slide.mpp if coords.mpp and slide.mpp else 0,
    }
    if mpp := coords.level0_mpp:
        found["mpp"] = round(mpp * downsample, 12)
        found["level0_magnification"] = _MAGNIFICATION_AT_1_MPP / mpp
        found["target_magnification"] = _MAGNIFICATION_AT_1_MPP / found["mpp"]
    return found


@functools.cache
def _attribute_layout(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """HDF5's types for the value in the file and in memory, and its dataspace."""
    from h5py import h5s, h5t

    return h5t.py_create(dtype, logical=True), h5t.py_create(dtype), h5s.create_simple(shape)


def set_attributes(dataset: Any, values: dict[str, Any]) -> None:
    """Like `attrs.update`, which would take half the time of writing a small slide's file."""
    import h5py

    for name, value in values.items():
        data = np.asarray(value, h5py.string_dtype() if isinstance(value, str) else None)
        stored, in_memory, space = _attribute_layout(data.dtype, data.shape)
        h5py.h5a.create(dataset.id, name.encode(), stored, space).write(data, in_memory)


@contextlib.contextmanager
def new_file(
    path: str, coords: SlideCoords, for_clam: bool = False, keeps_existing: bool = False
) -> Iterator[Any]:
    """Yield an open h5py file that has `coords`. It appears at `path` once it is whole."""
    import h5py

    found = attributes(coords, for_clam)
    # Through a Python file, a full disk raises a plain OSError, and HDF5 takes no locks.
    with (
        replacing(path, keeps_existing) as partial,
        open(partial, "w+b") as raw,
        h5py.File(raw, "w") as file,
    ):
        set_attributes(file.create_dataset("coords", data=coords.locations), found)
        yield file
