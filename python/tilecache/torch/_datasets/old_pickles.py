"""Brings the pickled datasets of earlier releases up to date."""

from typing import Any

from ..._common.urls import redact_keys


def migrate_dataset(state: dict[str, Any]) -> dict[str, Any]:
    """Adds the attributes and options that a `PatchDataset` has gained since it was pickled."""
    added = {
        "_outlines": {},
        "_output": "tensor",
        "_with_locations": False,
        "_without_mpp": frozenset(),
    }
    options = {"mpp_tolerance": 0.0, "resample": "bilinear"} | state["_options"]
    skipped = redact_keys(state.get("skipped", {}))
    return added | state | {"_options": options, "skipped": skipped}
