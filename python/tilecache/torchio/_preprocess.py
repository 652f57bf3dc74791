"""Loads and preprocesses subjects once, and stores them as prepared volumes."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torchio as tio
from torchio.data.io import read_image

from .._common.paths import PathLike
from .._errors import InvalidArgumentError
from .._prepared import Entry, Recipe, Reuse, Store, StoredArray, ValueCodec, module_of
from ._transforms import Transform, check_deterministic


class PreparedSubject(NamedTuple):
    """A subject and, if it is stored, each image's voxels by name and the entry that holds them."""

    subject: tio.Subject
    arrays: dict[str, StoredArray]
    entry: Entry | None


# Classes and functions that a transform may put into a subject. They are listed in the recipe's
# settings so that an entry can refer to them.
_TORCHIO_OBJECTS = tio.Subject, tio.Image, tio.ScalarImage, tio.LabelMap, read_image


def _split(value: tio.Subject | tio.Image) -> list[Any]:
    # A subject also has each of its keys as an attribute.
    repeated = value.keys() if isinstance(value, tio.Subject) else ()
    attributes = {name: each for name, each in vars(value).items() if name not in repeated}
    return [type(value), attributes, dict(value.items())]


def _join(parts: list[Any]) -> Any:
    """Rebuild a subject or an image without its constructor, which a subclass may have changed."""
    kind, attributes, keys = parts
    value: Any = dict.__new__(kind)
    vars(value).update(attributes)
    value.update(keys)
    if isinstance(value, tio.Subject):
        value.update_attributes()
    return value


_CODECS = {
    "torchio": ValueCodec(lambda value: isinstance(value, tio.Subject | tio.Image), _split, _join)
}


def _images(subject: tio.Subject) -> dict[str, tio.Image]:
    return subject.get_images_dict(intensity_only=False)


def _preprocess(preprocess: Transform | None, given: tio.Subject) -> dict[str, Any]:
    subject = copy.deepcopy(given)
    subject.load()
    if preprocess is not None:
        subject = preprocess(subject)
    if not isinstance(subject, tio.Subject):
        raise InvalidArgumentError(
            f"preprocess must give a tio.Subject, not {type(subject).__name__}"
        )
    voxels = [image.data for image in _images(subject).values()]
    # Empty the images in a copy: they may be the caller's own, or one image under two names.
    without_voxels = copy.deepcopy(subject, {id(data): torch.empty(0, 0, 0, 0) for data in voxels})
    return {"subject": without_voxels, "voxels": voxels}


def _paths(subject: tio.Subject) -> list[str]:
    images = [image for image in _images(subject).values() if image.path]
    return [str(path) for image in images for path in image._as_path_list()]


def _open(entry: Entry) -> PreparedSubject:
    item, arrays = entry.map(_CODECS, ["voxels"])
    by_name = dict(zip(_images(item["subject"]), arrays["voxels"], strict=True))
    return PreparedSubject(item["subject"], by_name, entry)


def _is_trusted(value: object) -> bool:
    return module_of(value).startswith("torchio.") and not isinstance(value, tio.Lambda)


def prepare_subjects(
    subjects: Sequence[tio.Subject],
    preprocess: Transform | None,
    cache_dir: PathLike | None,
    threads: int | None = 1,
) -> Iterator[PreparedSubject]:
    """Prepare each subject. With neither `preprocess` nor `cache_dir`, nothing is stored."""
    for subject in subjects:
        if not isinstance(subject, tio.Subject):
            raise InvalidArgumentError(f"expected a tio.Subject, not {type(subject).__name__}")
    if preprocess is None and cache_dir is None:
        return (PreparedSubject(subject, {}, None) for subject in subjects)
    check_deterministic(preprocess)
    make = functools.partial(_preprocess, preprocess)
    recipe = Recipe(make, (preprocess, _TORCHIO_OBJECTS), _CODECS, _paths, _is_trusted)
    reuse = Reuse.IF_INPUTS_ARE_KNOWN if cache_dir is None else Reuse.ALWAYS
    # Every TorchIO transform draws a random number. Isolate those draws, so that a seed gives the
    # same patches whether or not the subjects were already stored.
    with torch.random.fork_rng(devices=[]):
        entries = Store(cache_dir, recipe, reuse).prepare(subjects, "preparing subjects", threads)
    return map(_open, entries)
