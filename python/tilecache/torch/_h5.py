"""The lists of patches that CLAM and TRIDENT save."""

import os
from typing import Any, NamedTuple

import numpy as np

from .._arguments import Array, integers
from .._errors import DamagedFileError, InvalidArgumentError, NotFoundError
from .._image import PathLike
from .._slide import Slide


class Patches(NamedTuple):
    path: str
    locations: Array
    size: int | None = None
    #: CLAM reads a level, and TRIDENT shrinks level 0 by a factor.
    level: int = 0
    shrink: float = 1


def read(file: PathLike) -> Patches:
    import h5py

    path = os.fsdecode(file)
    try:
        with h5py.File(path, "r") as opened:
            if not len(opened):
                return Patches(path, np.empty((0, 2), np.int64))
            if not isinstance(opened.get("coords"), h5py.Dataset):
                raise InvalidArgumentError(f"{path!r} has no dataset 'coords', only {[*opened]}")
            coords = opened["coords"]
            values, found = coords[()] if coords.size else [], {**opened.attrs, **coords.attrs}
    except FileNotFoundError:
        raise NotFoundError(f"{path!r}: no such file") from None
    except OSError as error:
        raise DamagedFileError(f"{path!r} cannot be read as HDF5: {error}") from None
    locations = integers(values, f"coords of {path!r}")
    if locations.size and locations.shape[1:] != (2,):
        raise InvalidArgumentError(f"{path!r}: coords has shape {locations.shape}, not (n, 2)")

    def number(name: str) -> float:
        try:
            return float(np.ravel(found.get(name, 0))[0])
        except (ValueError, TypeError, IndexError):
            raise InvalidArgumentError(f"{path!r}: {name} is {found[name]!r}, no number") from None

    size, shrink = number("patch_size"), 1.0
    if size and number("patch_size_level0"):
        shrink = number("patch_size_level0") / size
    elif number("target_magnification") and number("level0_magnification"):
        shrink = number("level0_magnification") / number("target_magnification")
    level = int(number("patch_level"))
    return Patches(path, locations.reshape(-1, 2), int(size) or None, level, shrink)


def common_size(found: list[Patches]) -> int:
    paths = {each.size: each.path for each in found if len(each.locations)}
    if None in paths:
        raise InvalidArgumentError(f"{paths[None]!r} gives no patch_size: pass the size")
    if len(paths) > 1:
        listing = ", ".join(f"{size} in {path!r}" for size, path in paths.items())
        raise InvalidArgumentError(f"the patch sizes differ ({listing}): pass the size")
    return next(iter(paths), None) or 1


def scale(slides: list[Slide], found: list[Patches]) -> tuple[list[Slide], dict[str, Any]]:
    """The dataset's slides, and its level or mpp for each patch."""
    counts = [len(each.locations) for each in found]
    if all(each.shrink == 1 for each in found):
        return slides, {"level": np.repeat([each.level for each in found], counts)}
    if odd := [each.path for each in found if each.level and len(each.locations)]:
        raise InvalidArgumentError(
            f"{odd[0]!r} names a level, and other files a magnification: pass a level or an mpp"
        )
    # The factor is what counts, so any mpp will do for a slide that has none.
    bases = [slide.mpp or 1.0 for slide in slides]
    mpps = np.multiply(bases, [each.shrink for each in found])
    square = [slide._with_mpp(base) for slide, base in zip(slides, bases, strict=True)]
    return square, {"mpp": np.repeat(mpps, counts)}
