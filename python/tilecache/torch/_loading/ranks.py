"""Exchanges data between the ranks of a job, through their process group's store.

The store often lives in rank 0's process. A rank that outlives it goes on without the store.
"""

import contextlib
import json
import weakref
from collections.abc import Iterator
from typing import Any

import torch.distributed as distributed

from ..._common.launcher import has_process_group
from ..._sampling.shard import own_shard

# The groups whose store has stopped answering. PyTorch logs every failed call at length.
_lost: "weakref.WeakSet[Any]" = weakref.WeakSet()


class StoreLostError(Exception):
    """The process that held the store has exited."""


@contextlib.contextmanager
def group_store() -> Iterator[Any]:
    """The default process group's store. A call that fails raises `StoreLostError`."""
    # A build of PyTorch without distributed support has neither of these names.
    from torch._C._distributed_c10d import PrefixStore
    from torch.distributed.distributed_c10d import _get_default_store

    if distributed.group.WORLD in _lost:
        raise StoreLostError
    try:
        yield PrefixStore("tilecache", _get_default_store())
    except RuntimeError as error:
        _lost.add(distributed.group.WORLD)
        raise StoreLostError from error


def group_timeout() -> float:
    """The `timeout` of `init_process_group`, in seconds."""
    group: Any = distributed.group.WORLD
    try:
        return float(group._get_backend(group._device_types[0]).options._timeout.total_seconds())
    except (AttributeError, IndexError, RuntimeError):
        # The store has the same timeout, unless the user made the store.
        with group_store() as store:
            return float(store.timeout.total_seconds())


def publish(topic: str, value: object) -> None:
    """Store a JSON value for the other ranks, if there is a process group."""
    if has_process_group():
        with contextlib.suppress(StoreLostError), group_store() as store:
            store.set(f"told/{topic}/{own_shard().rank}", json.dumps(value))


def published(topic: str) -> list[Any]:
    """Each rank's published value, or None if it has published none yet. Does not wait."""
    if has_process_group():
        with contextlib.suppress(StoreLostError), group_store() as store:
            keys = [f"told/{topic}/{rank}" for rank in range(own_shard().ranks)]
            return [json.loads(store.get(key)) if store.check([key]) else None for key in keys]
    return []
