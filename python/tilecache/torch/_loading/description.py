"""Describes a loader's patches, so that ranks can compare them and name a difference."""

import os
from typing import Any

from ..._cohort.markers import panel_of
from ..._common.urls import redact
from ..._sampling.columns import GridColumn
from .._datasets.patch_dataset import PatchDataset

#: Plain data for JSON.
Description = dict[str, Any]

_MAX_SCALES = 8


def describe(dataset: PatchDataset, order: str) -> Description:
    """Folders are left out, so that each machine can read its own copies of the slides."""
    table = dataset._table
    scale = table.scale
    settings = {
        "order": order,
        "patch size": list(dataset.size),
        "levels": [] if table.mpp is not None else sorted(set(scale.values.tolist()))[:_MAX_SCALES],
        "mpp": [] if table.mpp is None else sorted(set(scale.values.tolist()))[:_MAX_SCALES],
        "order of channels": [list(panel_of(slide)) for slide in dataset.slides[:1]],
        "plane": dataset._plane,
        "classes": dataset.classes,
        "length": len(dataset),
    }
    if "blocks" in order:
        # The same patches are divided differently in the two forms.
        settings["form"] = "grids" if isinstance(table.locations, GridColumn) else "a list"
    return {
        "names": [os.path.basename(redact(slide.path)) for slide in dataset.slides],
        "files": [slide._fingerprint() for slide in dataset.slides],
        "counts": table.slide_counts(len(dataset.slides)).tolist(),
        "settings": settings,
        "locations": table.checksum(0),
    }


def first_difference(first: tuple[int, Description], second: tuple[int, Description]) -> str:
    """Name a difference between two descriptions, each of which comes with its rank."""
    for (rank, own), (other_rank, other) in (first, second), (second, first):
        known = set(other["names"])
        if extra := [name for name in own["names"] if name not in known]:
            more = f" and {len(extra) - 1} more" if len(extra) > 1 else ""
            return f"rank {rank} has the slide {extra[0]!r}{more}, which rank {other_rank} lacks"
    (rank, own), (other_rank, other) = first, second

    def versus(values: list[Any]) -> str:
        return f"{values[0]} on rank {rank}, and {values[1]} on rank {other_rank}"

    if len(own["names"]) != len(other["names"]):
        return f"the number of slides is {versus([len(own['names']), len(other['names'])])}"
    if own["names"] != other["names"]:
        return f"ranks {rank} and {other_rank} list the slides in different orders"
    for name, *files in zip(own["names"], own["files"], other["files"], strict=True):
        if files[0] != files[1]:
            return f"the slide {name!r} is another file on rank {rank} than on rank {other_rank}"
    for setting, value in own["settings"].items():
        if setting != "length" and value != other["settings"].get(setting):
            return f"the {setting} is {versus([value, other['settings'].get(setting)])}"
    for name, *counts in zip(own["names"], own["counts"], other["counts"], strict=True):
        if counts[0] != counts[1]:
            return f"the number of patches of {name!r} is {versus(counts)}"
    if (lengths := [own["settings"]["length"], other["settings"]["length"]])[0] != lengths[1]:
        return f"the length is {versus(lengths)}"
    return f"the patches of ranks {rank} and {other_rank} differ in their locations or their order"
