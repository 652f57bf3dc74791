"""Annotations as label masks."""

import gzip
import json
import operator
import zlib
from collections.abc import Mapping
from xml.etree import ElementTree

import numpy as np

from .. import _native
from .._arguments import vector
from .._errors import DamagedFileError, InvalidArgumentError, NotFoundError, TileCacheError
from .._find import absolute, encode_path, open_file
from .._image import PathLike
from .._native import ImageHandle, get, lib
from .._slide import Slide
from .._url import without_secrets
from .._warn import warn
from . import _geojson, _xml
from ._shape import Drawing, Malformed, Ring

Classes = Mapping[str | None, int | None]


def _read(path: str) -> Drawing:
    name = without_secrets(path).lower()
    try:
        with open_file(path) as file:
            data = gzip.decompress(file.read()) if name.endswith(".gz") else file.read()
        if not data.strip():
            raise Malformed("the file is empty")
        if name.endswith(".xml"):
            return _xml.read(ElementTree.fromstring(data))
        return _geojson.read(json.loads(data))
    except TileCacheError:
        raise
    except FileNotFoundError:
        raise NotFoundError(f"{path!r}: no such file") from None
    except Malformed as error:
        raise DamagedFileError(f"{path!r}: {error}") from None
    except (ValueError, SyntaxError, LookupError, RecursionError, EOFError, zlib.error) as error:
        kind = "XML" if name.endswith(".xml") else "GeoJSON"
        raise DamagedFileError(f"{path!r} is not valid {kind}: {error}") from None
    except OSError as error:
        raise TileCacheError(f"{path!r} cannot be read: {error}") from None


def _checked(classes: Classes) -> dict[str | None, int | None]:
    example = "as in {'Tumor': 1, 'Stroma': 2}"
    if not isinstance(classes, Mapping):
        raise InvalidArgumentError(
            f"the classes must map names to labels, {example}, not be a {type(classes).__name__}"
        )
    checked: dict[str | None, int | None] = {}
    for name, label in classes.items():
        try:
            number = None if label is None else np.int32(operator.index(label)).item()
        except (TypeError, OverflowError):
            raise InvalidArgumentError(
                f"the label of {name!r} is {label!r}: it must be a whole number, {example}"
            ) from None
        checked[None if name is None else str(name).strip() or None] = number
    return checked


def _labels(path: str, rings: list[Ring], known: Classes | None) -> list[int | None]:
    if known is None:
        return [1] * len(rings)
    labels: list[int | None] = []
    lacking: dict[str | None, tuple[str, ...]] = {}
    for ring in rings:
        keys = [key for key in (*ring.keys, ring.name) if key in known]
        labels.append(0 if ring.is_hole or not keys else known[keys[0]])
        if not keys and not ring.is_hole:
            lacking.setdefault(ring.name, ring.keys)
    if lacking:
        names = [repr(name) for name in lacking if name is not None]
        if None in lacking:
            others = "".join(f" or {key!r}" for key in lacking[None])
            names.append(f"None{others}, for its shapes with no class")
        raise InvalidArgumentError(
            f"{path!r}: the classes {list(known)!r:.200} lack {', '.join(names):.400}: "
            "map each to a label, or to None to leave it out"
        )
    return labels


def _corner_of_scan(slide: Slide) -> list[float]:
    return [float(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]


def open_annotations(
    path: PathLike,
    mask_of: Slide,
    classes: Classes | None = None,
    *,
    offset: tuple[int, int] | None = None,
) -> Slide:
    """Open QuPath's GeoJSON, or ASAP's or Aperio's XML, as a label mask of the slide `mask_of`.

    `classes` maps each class to its label, or to None to leave it out; the key None stands for the
    shapes with no class. Without it, every shape is 1. Later shapes cover earlier ones.
    `offset` is added to the coordinates: by default, for QuPath, the corner of the scanned area.
    """
    if not isinstance(mask_of, Slide):
        raise InvalidArgumentError(f"mask_of must be a slide from tilecache.open, not {mask_of!r}")
    name = absolute(encode_path(path))
    classes = None if classes is None else _checked(classes)
    drawing = _read(name)
    areas = [ring for ring in drawing.rings if len(ring.points) >= 3]
    labelled = zip(areas, _labels(name, areas, classes), strict=True)
    drawn = [(ring, label) for ring, label in labelled if label is not None]
    # The mask's type then suits all labels, whichever of them this file has.
    nothing = Ring(np.empty((0, 2)), 0, False)
    drawn += [(nothing, label) for label in (classes or {}).values() if label is not None]
    points = np.concatenate([nothing.points, *(ring.points for ring, _ in drawn)])
    if offset is not None:
        points += vector(offset, 2, "offset")
    elif drawing.is_cropped:
        points += _corner_of_scan(mask_of)

    if not areas and (drawing.marks or drawing.rings):
        warn(f"{name!r} has only points and lines, so its mask is empty")
    if len(points) and (points.min(axis=0) >= mask_of.dimensions).any():
        warn(f"all shapes of {name!r} lie outside {mask_of.path!r}: is it for another slide?")

    rings = np.zeros(len(drawn), _native.RING)
    rings["count"] = [len(ring.points) for ring, _ in drawn]
    rings["points"] = points.ctypes.data + 16 * (rings["count"].cumsum() - rings["count"])
    rings["label"] = [label for _, label in drawn]
    rings["shape"] = [ring.shape for ring, _ in drawn]
    rings["is_hole"] = [ring.is_hole for ring, _ in drawn]
    arguments = mask_of._handle, encode_path(name), rings.ctypes.data, len(rings)
    return Slide(mask_of.cache, get(ImageHandle, lib.tilecache_mask_from_rings, *arguments), name)
