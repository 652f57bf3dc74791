"""Reads the .h5 files in which CLAM and TRIDENT list a slide's patches."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._cohort import matching
from ..._cohort.cohort import Cohort
from ..._cohort.placement import PROBE_PATCHES, check_level, check_readable
from ..._common.arguments import Array, int_array
from ..._common.paths import (
    PathLike,
    decode_path,
    is_listing,
    is_path,
    is_url,
    open_file,
    unreadable,
)
from ..._common.urls import redact
from ..._errors import (
    OUTAGES,
    InvalidArgumentError,
    NotFoundError,
    TileCacheError,
    UnsupportedFormatError,
)
from ..._reading.opening import open_as_openslide
from ..._reading.slide import Slide
from ..._stored import H5_VERSION
from .h5_owners import recorded_file

Size = tuple[int, int]


class PatchList(NamedTuple):
    """The contents of one .h5 file."""

    path: str
    locations: Array
    size: int | Size | None = None
    #: The level to read, and the factor by which its pixels are then downscaled.
    level: int = 0
    downscale: float = 1
    #: The slide's name, its level-0 size and the size of `level`, if the file records them.
    name: str = ""
    slide_size: Size | None = None
    level_size: Size | None = None
    #: Whether the patches were read by mpp, even if that needs no downscaling.
    is_by_mpp: bool = False


class _Attributes:
    def __init__(self, path: str, found: dict[str, Any]) -> None:
        self.path = path
        self.found = found

    def numbers(self, name: str, count: int) -> list[float]:
        """The first `count` numbers of an attribute, or zeros if the attribute is absent."""
        try:
            values = np.ravel(self.found.get(name, [0] * count)).astype(float)
        except (ValueError, TypeError):
            values = np.empty(0)
        if len(values) < count or not (np.isfinite(values) & (values >= 0)).all():
            raise InvalidArgumentError(
                f"{self.path!r}: {name} is {self.found[name]!r}, not a number"
            )
        return [float(value) for value in values[:count]]

    def number(self, name: str) -> float:
        return self.numbers(name, 1)[0]

    def name(self) -> str:
        name = self.found.get("name", self.found.get("wsi_name", ""))
        return os.fsdecode(name) if isinstance(name, str | bytes) else ""

    def downscale(self) -> float:
        if self.number("patch_size") and self.number("patch_size_level0"):
            return self.number("patch_size_level0") / self.number("patch_size")
        if self.number("target_magnification") and self.number("level0_magnification"):
            return self.number("level0_magnification") / self.number("target_magnification")
        return self.number("custom_downsample") or 1


def _size(width: float, height: float) -> Size | None:
    return (int(width), int(height)) if width and height else None


def _imgs_attributes(path: str, images: Any) -> dict[str, Any]:
    """CLAM's create_patches.py stores its attributes on the dataset `imgs`, with the pixels."""
    attributes = _Attributes(path, dict(images.attrs))
    is_downscaled = "downsampled_level_dim" in attributes.found and (
        attributes.numbers("downsampled_level_dim", 2) != attributes.numbers("level_dim", 2)
    )
    if attributes.number("patch_level") or attributes.number("downsample") > 1 or is_downscaled:
        raise InvalidArgumentError(
            f"{path!r} is from CLAM's create_patches.py, and its coords are not in level-0 pixels: "
            "make it again with create_patches_fp.py, or read the patches from its 'imgs'"
        )
    return {**attributes.found, "patch_size": images.shape[1] if images.ndim > 2 else 0}


def _own_list(locations: Array, attributes: _Attributes) -> PatchList:
    """The patches in a file from `h5_writing`, whose own attributes are exact."""
    if (version := attributes.number("tilecache_version")) > H5_VERSION:
        raise InvalidArgumentError(
            f"{attributes.path!r} has version {version:g}, and this release reads up to "
            f"{H5_VERSION}: upgrade tilecache"
        )
    size = _size(*attributes.numbers("tilecache_size", 2))
    downscale = attributes.number("tilecache_downscale")
    return PatchList(
        attributes.path,
        locations,
        size=size[0] if size and size[0] == size[1] else size,
        level=int(attributes.number("tilecache_level")),
        downscale=downscale or 1,
        name=attributes.name(),
        slide_size=_size(attributes.number("level0_width"), attributes.number("level0_height")),
        is_by_mpp=downscale > 0,
    )


def read(file: PathLike) -> PatchList:
    import h5py

    path = decode_path(file)
    try:
        with h5py.File(open_file(path) if is_url(path) else path, "r") as opened:
            if not len(opened):
                return PatchList(path, np.empty((0, 2), np.int64))
            if not isinstance(opened.get("coords"), h5py.Dataset):
                raise InvalidArgumentError(f"{path!r} has no dataset 'coords', only {[*opened]}")
            coords = opened["coords"]
            values = coords[()] if coords.size else []
            found = {**opened.attrs, **coords.attrs}
            if isinstance(opened.get("imgs"), h5py.Dataset):
                found = _imgs_attributes(path, opened["imgs"]) | found
    except TileCacheError:
        raise
    except OSError as error:
        raise unreadable(path, "HDF5", error) from None
    locations = int_array(values, f"coords of {path!r}")
    if locations.size and locations.shape[1:] != (2,):
        raise InvalidArgumentError(f"{path!r}: coords has shape {locations.shape}, not (n, 2)")
    attributes = _Attributes(path, found)
    if "tilecache_version" in found:
        return _own_list(locations.reshape(-1, 2), attributes)
    # TRIDENT's downscale factor is relative to level 0, whatever `patch_level` says.
    is_trident = "patch_size_level0" in found or "target_magnification" in found
    downscale = attributes.downscale()
    slide_size = _size(attributes.number("level0_width"), attributes.number("level0_height"))
    level_size = _size(*attributes.numbers("level_dim", 2))
    reduced_size = _size(*attributes.numbers("downsampled_level_dim", 2))
    if downscale == 1 and reduced_size not in (None, level_size):
        slide_size = slide_size or level_size
        level_size = reduced_size
    return PatchList(
        path,
        locations.reshape(-1, 2),
        size=int(attributes.number("patch_size")) or None,
        level=0 if is_trident and downscale != 1 else int(attributes.number("patch_level")),
        downscale=downscale,
        name=attributes.name(),
        slide_size=slide_size,
        level_size=level_size,
    )


def _wrong_slide_error(patches: PatchList, slide: Slide, cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{patches.path!r} is not for {slide.path!r}, which is {slide.dimensions[0]} x "
        f"{slide.dimensions[1]}: {cause}. Are the slides and the files in the same order?"
    )


def has_level(slide: Slide, level: int, size: Size) -> bool:
    """Whether the level has this size to within a pixel, as readers round sizes differently."""
    sizes = slide.level_dimensions
    return level < len(sizes) and bool(np.abs(np.subtract(sizes[level], size)).max() <= 1)


def with_openslide_levels(slide: Slide) -> Slide:
    """The slide as CLAM and TRIDENT see it, or as it is if OpenSlide cannot open it."""
    try:
        return open_as_openslide(slide._connection, slide.path)
    except (NotFoundError, UnsupportedFormatError):
        return slide


def _translate_level(patches: PatchList, slide: Slide) -> int:
    """Convert the file's level from OpenSlide's numbering to ours, and check its size."""
    level = patches.level
    size = patches.level_size
    if size is None or has_level(slide, level, size):
        return level
    in_openslide = with_openslide_levels(slide)
    if in_openslide.dimensions != slide.dimensions or not has_level(in_openslide, level, size):
        raise _wrong_slide_error(patches, slide, f"it has {size[0]} x {size[1]} at level {level}")
    # If none of our levels has that size, OpenSlide's includes padding, and the number is the same.
    return next((own for own in range(slide.level_count) if has_level(slide, own, size)), level)


def stem_of(slide: Slide) -> str:
    return Path(redact(slide.path)).stem


def _match_to_slide(patches: PatchList, slide: Slide, names: set[str]) -> PatchList:
    """Check that the file is for this slide. `names` are those of all the cohort's slides."""
    size = patches.slide_size
    if size is not None and not has_level(slide, 0, size):
        raise _wrong_slide_error(patches, slide, f"it has {size[0]} x {size[1]}")
    level = _translate_level(patches, slide)
    # Slides are often renamed, so a name proves a mismatch only if it is another slide's.
    if patches.name in names and patches.name != stem_of(slide):
        raise _wrong_slide_error(patches, slide, f"it names the slide {patches.name!r}")
    if not (size or patches.level_size) and (patches.locations >= slide.dimensions).any():
        raise _wrong_slide_error(patches, slide, "some of its patches lie outside")
    return patches._replace(level=level)


def _paths(cohort: Cohort, files: object) -> dict[int, Any]:
    """Each slide's file. In a folder, one that records the slide goes before one of its name."""
    kind, endings = ".h5 file", (".h5",)
    if not (is_path(files) and is_listing(files)):
        return cohort.files(files, kind, endings)
    paths = matching.listed_files(files, cohort.slides.values(), kind, endings)
    by_name = matching.folder_lookup(files, paths, kind)
    listed = {os.path.basename(path): path for path in paths}
    return cohort.files(lambda slide: recorded_file(slide, listed) or by_name(slide), kind, endings)


def read_all(cohort: Cohort, files: object, skip_bad: bool) -> dict[int, PatchList]:
    """Read each slide's file. `files` is a folder, a glob, a table by name or a list."""
    names = {stem_of(slide) for slide in cohort.slides.values()}
    paths = _paths(cohort, files)

    def read_own(at: int) -> PatchList:
        if paths[at] is None:
            raise NotFoundError(f"{cohort.slides[at].path!r}: its .h5 file is missing")
        return read(paths[at])

    read_files = cohort.map(read_own, OUTAGES)
    # One mismatched file is fatal even with `skip_bad`, as it casts doubt on all the others.
    found = cohort.map(lambda at: _match_to_slide(read_files[at], cohort.slides[at], names))

    def probe(at: int) -> None:
        slide, patches = cohort.slides[at], found[at]
        sample = patches.locations[:: len(patches.locations) // PROBE_PATCHES + 1]
        check_readable(slide, sample, patches.size or 1, min(patches.level, slide.level_count - 1))

    if skip_bad:
        cohort.map_parallel("trying slides", probe)
    empty = [at for at in cohort.slides if not len(found[at].locations)]
    cohort.record_empty(empty, lambda _: "its .h5 file lists no patch")
    return found


def common_size(found: list[PatchList]) -> int | Size:
    paths = {each.size: each.path for each in found if len(each.locations)}
    if None in paths:
        raise InvalidArgumentError(f"{paths[None]!r} gives no patch_size: pass the size")
    if len(paths) > 1:
        listing = ", ".join(f"{size} in {path!r}" for size, path in paths.items())
        raise InvalidArgumentError(f"the patch sizes differ ({listing}): pass the size")
    return next(iter(paths), None) or 1


def read_scales(
    slides: list[Slide], found: list[PatchList]
) -> tuple[list[Slide], dict[str, Array]]:
    """The slides to read, and the dataset's keyword `level` or `mpp`, with a value per patch."""
    counts = [len(each.locations) for each in found]
    if all(each.downscale == 1 and not each.is_by_mpp for each in found):
        return slides, {"level": np.repeat([each.level for each in found], counts)}
    with_mpp, mpps = [], []
    for slide, patches in zip(slides, found, strict=True):
        check_level(slide, patches.level)
        # Only the downscale factor matters, so a slide without an mpp can be given any.
        base = slide.mpp or 1.0
        with_mpp.append(slide._with_mpp(base))
        mpps.append(round(base * slide.level_downsamples[patches.level] * patches.downscale, 12))
    return with_mpp, {"mpp": np.repeat(mpps, counts)}
