"""Runs one of MONAI's crops on a prepared item, and reads only the patches.

The crop itself draws the locations and computes the metadata. It is given memory-mapped arrays,
which it slices without touching their data. The address of each slice then shows which box to read
from the cache.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from monai.data.meta_tensor import MetaTensor

from .._prepared import Entry, Recipe, StoredArray
from .._reading.cache import Cache
from ._centres import ClassRule, Item
from ._codecs import CODECS, with_meta

# The attributes in which a crop by label names an item's precomputed lists of voxel indexes.
_INDEX_KEY_ATTRIBUTES = ("fg_indices_key", "bg_indices_key", "indices_key")


def _index_keys(crop: Any) -> dict[str, Any]:
    return {name: getattr(crop, name) for name in _INDEX_KEY_ATTRIBUTES if hasattr(crop, name)}


def counting_recipe(crop: Any, entries: Sequence[Entry]) -> Recipe | None:
    """A recipe that counts the labels in an entry's folder, or None if the crop uses no labels."""
    rule = ClassRule.of(crop)
    if rule is None:
        return None
    lists = list(_index_keys(crop).values())
    by_folder = {str(entry.folder): entry for entry in entries}

    def count(folder: str) -> dict[str, Any]:
        keys = [rule.label_key, rule.image_key, *crop.keys, *lists]
        item = by_folder[folder].map(CODECS, keys)[0]
        is_needed = isinstance(item, dict) and not all(key in item for key in lists)
        return {"counts": rule.count(item) if is_needed else None}

    return Recipe(count, ("counts", vars(rule), lists), {}, lambda folder: [folder])


def open_item(crop: Any, entry: Entry) -> tuple[Any, list[StoredArray]]:
    """Load an item. The arrays that the crop uses are only mapped, and are returned too."""
    item, mapped = entry.map(CODECS, [*crop.keys, *_index_keys(crop).values()])
    return item, [array for arrays in mapped.values() for array in arrays]


def apply(
    crop: Any, item: Item, arrays: Sequence[StoredArray], counts: Entry | None, cache: Cache
) -> Any:
    """Return what `crop(item)` would. `counts` is the item's entry from `counting_recipe`."""
    if counts:
        crop, item = _with_class_voxels(crop, item, counts)
    result = crop(item, lazy=False)
    for patch in result if isinstance(result, list) else [result]:
        for key in filter(patch.__contains__, crop.keys):
            patch[key] = _read_view(patch[key], arrays, cache)
    return result


def _with_class_voxels(crop: Any, item: Item, entry: Entry) -> tuple[Any, Item]:
    """Add lazy lists of each class's voxels to the item, and return a crop that uses them.

    The new crop shares its random generator with `crop`.
    """
    rule = ClassRule.of(crop)
    counts = entry.map({}, ["counts"])[0]["counts"]
    if rule is None or counts is None:
        return crop, item
    max_length = getattr(crop.cropper, "max_samples_per_class", None)
    class_voxels = rule.class_voxels(item, counts, max_length)
    keys = {name: key or f"tilecache_{name}" for name, key in _index_keys(crop).items()}
    crop = copy.copy(crop)
    vars(crop).update(keys)
    lists = class_voxels if rule.is_binary else [class_voxels]
    return crop, {**item, **dict(zip(keys.values(), lists, strict=True))}


def _read_view(view: torch.Tensor, arrays: Sequence[StoredArray], cache: Cache) -> torch.Tensor:
    for array in arrays:
        if origin := array.origin_of(view.data_ptr()):
            values = torch.from_numpy(array.read(cache, origin, view.shape))
            values = values.view(view.dtype).to(array.device)
            return with_meta(values, vars(view)) if isinstance(view, MetaTensor) else values
    # The view is of no mapped array: its array was small enough to load, or MONAI converted it.
    return view
