"""Brings the pickled datasets of earlier releases up to date."""

from typing import Any


def migrate_dataset(state: dict[str, Any]) -> dict[str, Any]:
    """Adds the attributes and options that a `PatchDataset` has gained since it was pickled."""
    added = {
        "skipped": {},
        "_outlines": {},
        "_output": "tensor",
        "_with_locations": False,
        "_without_mpp": frozenset(),
    }
    options = {"mpp_tolerance": 0.0, "resample": "bilinear"} | state["_options"]
    return added | state | {"_options": options}
