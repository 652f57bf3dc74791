"""Exchanges data between the ranks of a job, through their process group's store."""

import hashlib
import json
import os
import time
from typing import Any

import numpy as np

from ..._common.launcher import has_process_group
from .._datasets.patch_dataset import PatchDataset
from .._shard import own_shard

#: How long a rank waits for the others to report their datasets.
WAIT_SECONDS = 60.0
_POLL_SECONDS = 0.02
_MAX_LIKELY_GPUS = 8


def ranks_on_machine() -> int:
    """LOCAL_WORLD_SIZE if the launcher sets it, or else an upper estimate."""
    ranks = own_shard().ranks
    local = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, min(ranks, int(local) if local.isdecimal() else _MAX_LIKELY_GPUS))


def _digest(dataset: PatchDataset) -> str:
    digest = hashlib.sha256(ascii([len(dataset), *(each.path for each in dataset.slides)]).encode())
    digest.update(np.ascontiguousarray(dataset.slide_index).data)
    digest.update(np.ascontiguousarray(dataset.locations).data)
    return digest.hexdigest()


def _store() -> Any:
    # A build of PyTorch without distributed support has neither of these names.
    from torch._C._distributed_c10d import PrefixStore
    from torch.distributed.distributed_c10d import _get_default_store

    return PrefixStore("tilecache", _get_default_store())


def publish(topic: str, value: object) -> None:
    """Store a JSON value for the other ranks, if there is a process group."""
    if has_process_group():
        _store().set(f"told/{topic}/{own_shard().rank}", json.dumps(value))


def published(topic: str) -> list[Any]:
    """Each rank's published value, or None if it has published none yet. Does not wait."""
    if not has_process_group():
        return []
    store = _store()
    keys = [f"told/{topic}/{rank}" for rank in range(own_shard().ranks)]
    return [json.loads(store.get(key)) if store.check([key]) else None for key in keys]


def all_ranks_have(dataset: PatchDataset) -> bool:
    """Whether every rank has the same patches. All ranks with this dataset get the same result.

    A collective call would hang if only some ranks made it, so this uses the group's store.
    """
    own, ranks = own_shard()
    store = _store()
    digest = _digest(dataset)
    store.set(f"has/{digest}/{own}", "")
    turn = store.add(f"turns/{own}", 1)
    store.add(f"came/{turn}", 1)
    holders = [f"has/{digest}/{rank}" for rank in range(ranks)]
    deadline = time.monotonic() + WAIT_SECONDS
    while not (
        store.check(holders)
        or store.check([f"verdict/{digest}"])
        or store.add(f"came/{turn}", 0) == ranks
        or time.monotonic() > deadline
    ):
        time.sleep(_POLL_SECONDS)
    verdict = "all" if store.check(holders) else "some"
    return bool(store.compare_set(f"verdict/{digest}", "", verdict) == b"all")
