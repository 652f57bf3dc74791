"""Writes one .h5 file for each slide, with the attributes that CLAM and TRIDENT read."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._cohort.file_names import own_names, possible_names, slide_key
from ..._common.arguments import Array
from ..._common.output_files import replacing
from ..._common.urls import redact
from ..._reading.slide import Slide
from ..._stored import H5_VERSION
from .h5_files import has_level, stem_of, with_openslide_levels

# TRIDENT takes a magnification to be this number divided by the mpp.
_MAGNIFICATION_AT_1_MPP = 10


class SlideCoords(NamedTuple):
    """The patches of one slide, which all have one size and resolution."""

    slide: Slide
    locations: Array
    size: tuple[int, ...]
    #: A patch's (width, height) in level-0 pixels.
    extent: Array
    #: The level that is read, and the mpp of the patches' pixels if they are read by mpp.
    level: int
    mpp: float | None
    #: The slide's mpp, or None if it has none but a nominal one.
    level0_mpp: float | None


class ExistingFile(NamedTuple):
    """What a file in the folder records. Another program's file, or a damaged one, has no slide."""

    slide: tuple[str, int] | None = None
    fingerprint: str = ""
    #: The attributes of `features`, and the shape and type of one of its rows.
    features: dict[str, Any] | None = None
    feature_layout: tuple[tuple[int, ...], np.dtype[Any]] | None = None

    @classmethod
    def read(cls, path: str) -> "ExistingFile":
        import h5py

        found = cls()
        with contextlib.suppress(Exception), h5py.File(path, "r", locking=False) as file:
            if (features := file.get("features")) is not None:
                layout = features.shape[1:], features.dtype
                found = cls(features=dict(features.attrs), feature_layout=layout)
            own = file["coords"].attrs
            slide = own["slide_path"], int(own["slide_image"])
            found = found._replace(slide=slide, fingerprint=own["slide_fingerprint"])
        return found

    def is_for(self, slide: Slide) -> bool:
        """A slide may have been moved, or else changed in place."""
        path, image = self.slide or (None, None)
        is_same_file = path == _recorded_path(slide) or self.fingerprint == _fingerprint(slide)
        return is_same_file and image == slide.image


class Target(NamedTuple):
    """The path of a slide's file, and what is there already."""

    path: str
    existing: ExistingFile | None


def _text(name: str) -> str:
    """HDF5 needs valid UTF-8, and a file name may have any bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _recorded_path(slide: Slide) -> str:
    return _text(redact(slide.path))


def _fingerprint(slide: Slide) -> str:
    return f"{slide._fingerprint():016x}"


def targets(folder: str, slides: Sequence[Slide]) -> list[Target]:
    """Each slide keeps its file, or gets its plainest name that is no other slide's.

    The other slide may be in `slides`, or have a file from an earlier dataset. The files that
    these slides then get do not change the result, so ranks agree even if they start late.
    """
    own, listed, taken = own_names(slides), set(os.listdir(folder)), set[str]()

    def look(name: str) -> Target:
        path = os.path.join(folder, f"{name}.h5")
        return Target(path, ExistingFile.read(path) if f"{name}.h5" in listed else None)

    def choose(slide: Slide) -> Target:
        found = {name: look(name) for name in possible_names(slide)}
        kept = [it for it in found.values() if it.existing and it.existing.is_for(slide)]
        unshared = [found[name] for name in own[slide_key(slide)]]
        free = [it for it in unshared if not (it.existing and it.existing.slide)]
        target = next((it for it in kept + free if it.path not in taken), unshared[-1])
        taken.add(target.path)
        return target

    return list(map(choose, slides))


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
        "name": _text(stem_of(slide)),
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
        "slide_path": _recorded_path(slide),
        "slide_image": slide.image,
        "slide_fingerprint": _fingerprint(slide),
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


@contextlib.contextmanager
def new_file(path: str, coords: SlideCoords, for_clam: bool = False) -> Iterator[Any]:
    """Yield an open h5py file that has `coords`. It appears at `path` once it is whole."""
    import h5py

    found = attributes(coords, for_clam)
    # Through a Python file, a full disk raises a plain OSError, and HDF5 takes no locks.
    with replacing(path) as partial, open(partial, "w+b") as raw, h5py.File(raw, "w") as file:
        file.create_dataset("coords", data=coords.locations).attrs.update(found)
        yield file
