"""Stores subjects as prepared volumes: after preprocessing, or because they hold tensors."""

import copy
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torchio as tio
from torchio.data.io import read_image

from .._common.paths import PathLike
from .._errors import InvalidArgumentError
from .._prepared import (
    MAX_CHANNELS,
    Entry,
    Recipe,
    Reuse,
    Store,
    StoredArray,
    ValueCodec,
    module_of,
)
from ._transforms import Transform, check_deterministic


class PreparedSubject(NamedTuple):
    """A subject, the voxels of its stored images by name, and the entries that hold those."""

    #: Each stored image has an empty tensor of its voxels' dtype.
    subject: tio.Subject
    arrays: dict[str, StoredArray]
    entries: list[Entry]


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


def images_of(subject: tio.Subject) -> dict[str, tio.Image]:
    return subject.get_images_dict(intensity_only=False)


def _emptied(subject: tio.Subject, voxels: Iterable[torch.Tensor]) -> tio.Subject:
    """A copy without these tensors. The images may be the caller's own, or one under two names."""
    return copy.deepcopy(subject, {id(data): data.new_empty(0, 0, 0, 0) for data in voxels})


def _preprocess(preprocess: Transform | None, given: tio.Subject) -> dict[str, Any]:
    subject = copy.deepcopy(given)
    subject.load()
    if preprocess is not None:
        subject = preprocess(subject)
    if not isinstance(subject, tio.Subject):
        raise InvalidArgumentError(
            f"preprocess must give a tio.Subject, not {type(subject).__name__}"
        )
    voxels = [image.data for image in images_of(subject).values()]
    return {"subject": _emptied(subject, voxels), "voxels": voxels}


def _paths(subject: tio.Subject) -> list[str]:
    images = [image for image in images_of(subject).values() if image.path]
    return [str(path) for image in images for path in image._as_path_list()]


def _open(entry: Entry) -> PreparedSubject:
    item, arrays = entry.map(_CODECS, ["voxels"])
    by_name = dict(zip(images_of(item["subject"]), arrays["voxels"], strict=True))
    for image, data in zip(images_of(item["subject"]).values(), item["voxels"], strict=True):
        image.set_data(data.new_empty(0, 0, 0, 0))
    return PreparedSubject(item["subject"], by_name, [entry])


def _tensors(subject: tio.Subject) -> dict[str, torch.Tensor]:
    """The voxels of the images that are in memory, if a volume's file can stand for them."""

    def is_plain(data: torch.Tensor) -> bool:
        is_dense = type(data) is torch.Tensor and data.layout == torch.strided and data.is_cpu
        fits = data.element_size() <= 8 and data.numel() > 0 and len(data) <= MAX_CHANNELS
        return is_dense and fits and not data.requires_grad

    loaded = {name: image.data for name, image in images_of(subject).items() if image._loaded}
    return {name: data for name, data in loaded.items() if is_plain(data)}


def _store_tensors(
    subjects: Sequence[tio.Subject], threads: int | None
) -> Iterator[PreparedSubject]:
    """Write each distinct tensor to a temporary entry, however many subjects share it."""
    tensors = list(map(_tensors, subjects))
    items = {id(data): {"voxels": data} for own in tensors for data in own.values()}
    stored: dict[int, Entry] = {}
    if items:
        store = Store(None, Recipe(dict, (), {}, lambda _: ()), Reuse.NEVER)
        written = store.prepare(list(items.values()), "storing tensors", threads)
        stored = dict(zip(items, written, strict=True))
    for subject, own in zip(subjects, tensors, strict=True):
        entries = {name: stored[id(data)] for name, data in own.items()}
        arrays = {name: it.map({}, ["voxels"])[1]["voxels"][0] for name, it in entries.items()}
        emptied = _emptied(subject, own.values()) if own else subject
        yield PreparedSubject(emptied, arrays, list(entries.values()))


def _is_in_memory(subject: tio.Subject) -> bool:
    return any(image._loaded for image in images_of(subject).values())


def _is_trusted(value: object) -> bool:
    return module_of(value).startswith("torchio.") and not isinstance(value, tio.Lambda)


def prepare_subjects(
    subjects: Sequence[tio.Subject],
    preprocess: Transform | None,
    cache_dir: PathLike | None,
    threads: int | None = 1,
) -> Iterator[PreparedSubject]:
    """Prepare each subject. With neither `preprocess` nor `cache_dir`, only tensors are stored."""
    for subject in subjects:
        if not isinstance(subject, tio.Subject):
            raise InvalidArgumentError(f"expected a tio.Subject, not {type(subject).__name__}")
    if preprocess is None and cache_dir is None:
        return _store_tensors(subjects, threads)
    check_deterministic(preprocess)
    make = functools.partial(_preprocess, preprocess)
    settings = preprocess, _TORCHIO_OBJECTS
    recipe = Recipe(make, settings, _CODECS, _paths, _is_trusted, _is_in_memory)
    reuse = Reuse.IF_INPUTS_ARE_KNOWN if cache_dir is None else Reuse.ALWAYS
    # Every TorchIO transform draws a random number. Isolate those draws, so that a seed gives the
    # same patches whether or not the subjects were already stored.
    with torch.random.fork_rng(devices=[]):
        entries = Store(cache_dir, recipe, reuse).prepare(subjects, "preparing subjects", threads)
    return map(_open, entries)
