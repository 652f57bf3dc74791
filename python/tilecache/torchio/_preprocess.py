"""Subjects that TorchIO loads and transforms once, into the store of prepared volumes."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torchio as tio
from torchio.data.io import read_image

from .._common.paths import PathLike
from .._errors import InvalidArgumentError
from .._prepared import Entry, Kind, Recipe, Reuse, Store, StoredArray, module_of
from ._transforms import Transform, check_is_fixed


class Prepared(NamedTuple):
    """A subject. If it was stored, with the voxels of its images and the entry that has them."""

    subject: tio.Subject
    arrays: dict[str, StoredArray]
    entry: Entry | None


# What a transform may put into a subject. Among the settings, they are known to the store.
_OF_TORCHIO = tio.Subject, tio.Image, tio.ScalarImage, tio.LabelMap, read_image


def _split(value: tio.Subject | tio.Image) -> list[Any]:
    # A subject also has each of its keys as an attribute.
    repeated = value.keys() if isinstance(value, tio.Subject) else ()
    attributes = {name: each for name, each in vars(value).items() if name not in repeated}
    return [type(value), attributes, dict(value.items())]


def _join(parts: list[Any]) -> Any:
    """As a copy is made, since a subclass's constructor may take anything."""
    kind, attributes, keys = parts
    value: Any = dict.__new__(kind)
    vars(value).update(attributes)
    value.update(keys)
    if isinstance(value, tio.Subject):
        value.update_attributes()
    return value


_KINDS = {"torchio": Kind(lambda value: isinstance(value, tio.Subject | tio.Image), _split, _join)}


def _images(subject: tio.Subject) -> dict[str, tio.Image]:
    return subject.get_images_dict(intensity_only=False)


def _make(preprocess: Transform | None, given: tio.Subject) -> dict[str, Any]:
    subject = copy.deepcopy(given)
    subject.load()
    if preprocess is not None:
        subject = preprocess(subject)
    if not isinstance(subject, tio.Subject):
        raise InvalidArgumentError(
            f"preprocess must give a tio.Subject, not {type(subject).__name__}"
        )
    voxels = [image.data for image in _images(subject).values()]
    # The images may be the caller's own, or one image under two names.
    hollow = copy.deepcopy(subject, {id(data): torch.empty(0, 0, 0, 0) for data in voxels})
    return {"subject": hollow, "voxels": voxels}


def _paths(subject: tio.Subject) -> list[str]:
    images = [image for image in _images(subject).values() if image.path]
    return [str(path) for image in images for path in image._as_path_list()]


def _open(entry: Entry) -> Prepared:
    item, arrays = entry.map(_KINDS, ["voxels"])
    by_name = dict(zip(_images(item["subject"]), arrays["voxels"], strict=True))
    return Prepared(item["subject"], by_name, entry)


def _is_trusted(value: object) -> bool:
    return module_of(value).startswith("torchio.") and not isinstance(value, tio.Lambda)


def preprocessed(
    subjects: Sequence[tio.Subject],
    preprocess: Transform | None,
    cache_dir: PathLike | None,
    threads: int | None = 1,
) -> Iterator[Prepared]:
    """With neither `preprocess` nor `cache_dir`, nothing is stored."""
    for subject in subjects:
        if not isinstance(subject, tio.Subject):
            raise InvalidArgumentError(f"expected a tio.Subject, not {type(subject).__name__}")
    if preprocess is None and cache_dir is None:
        return (Prepared(subject, {}, None) for subject in subjects)
    check_is_fixed(preprocess)
    make = functools.partial(_make, preprocess)
    recipe = Recipe(make, (preprocess, _OF_TORCHIO), _KINDS, _paths, _is_trusted)
    reuse = Reuse.IF_INPUTS_ARE_KNOWN if cache_dir is None else Reuse.ALWAYS
    # Every transform draws a number. A seed's patches must not depend on what was stored.
    with torch.random.fork_rng(devices=[]):
        entries = Store(cache_dir, recipe, reuse).prepare(subjects, "preparing subjects", threads)
    return map(_open, entries)
