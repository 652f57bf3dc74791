"""Runs one of MONAI's crops on a stored item, and reads only the patches.

The crop itself draws the places and works out the metadata. It gets arrays that are mapped but
never touched, and cuts views of them. Each view's address then tells which box to read.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from monai.data.meta_tensor import MetaTensor

from .._prepared import Entry, Recipe, StoredArray
from .._reading.cache import Cache
from ._centres import Item, Rule
from ._kinds import KINDS, with_meta

# The attributes in which crops by labels name the keys of ready lists of voxels.
_LISTS = ("fg_indices_key", "bg_indices_key", "indices_key")


def _list_keys(crop: Any) -> dict[str, Any]:
    return {name: getattr(crop, name) for name in _LISTS if hasattr(crop, name)}


def counting(crop: Any, entries: Sequence[Entry]) -> Recipe | None:
    """How to count the labels in the entries' folders, if the crop goes by labels."""
    rule = Rule.of(crop)
    if rule is None:
        return None
    lists = list(_list_keys(crop).values())
    by_folder = {str(entry.folder): entry for entry in entries}

    def count(folder: str) -> dict[str, Any]:
        item = by_folder[folder].map(KINDS, [rule.label_key, rule.image_key, *crop.keys, *lists])[0]
        is_needed = isinstance(item, dict) and not all(key in item for key in lists)
        return {"counts": rule.count(item) if is_needed else None}

    return Recipe(count, ("counts", vars(rule), lists), {}, lambda folder: [folder])


def open_item(crop: Any, entry: Entry) -> tuple[Any, list[StoredArray]]:
    """With the arrays that the crop cuts, or picks from, left in their files."""
    item, mapped = entry.map(KINDS, [*crop.keys, *_list_keys(crop).values()])
    return item, [array for arrays in mapped.values() for array in arrays]


def cut(
    crop: Any, item: Item, arrays: Sequence[StoredArray], counts: Entry | None, cache: Cache
) -> Any:
    """What `crop(item)` gives."""
    if counts:
        crop, item = _with_lists(crop, item, counts)
    result = crop(item, lazy=False)
    for patch in result if isinstance(result, list) else [result]:
        for key in filter(patch.__contains__, crop.keys):
            patch[key] = _read(patch[key], arrays, cache)
    return result


def _with_lists(crop: Any, item: Item, entry: Entry) -> tuple[Any, Item]:
    """A crop that draws from the same generator, and an item with the lists that it takes out."""
    rule = Rule.of(crop)
    counts = entry.map({}, ["counts"])[0]["counts"]
    if rule is None or counts is None:
        return crop, item
    members = rule.members(item, counts, getattr(crop.cropper, "max_samples_per_class", None))
    keys = {name: key or f"tilecache_{name}" for name, key in _list_keys(crop).items()}
    crop = copy.copy(crop)
    vars(crop).update(keys)
    lists = members if rule.is_binary else [members]
    return crop, {**item, **dict(zip(keys.values(), lists, strict=True))}


def _read(view: torch.Tensor, arrays: Sequence[StoredArray], cache: Cache) -> torch.Tensor:
    for array in arrays:
        if origin := array.origin_of(view.data_ptr()):
            values = torch.from_numpy(array.read(cache, origin, view.shape))
            values = values.view(view.dtype).to(array.device)
            return with_meta(values, vars(view)) if isinstance(view, MetaTensor) else values
    # It was small enough to be loaded, or MONAI has converted it.
    return view
