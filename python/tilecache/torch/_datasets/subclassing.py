"""Makes a subclass's `__getitem__` count.

A DataLoader calls only `__getitems__`. So a subclass that has no new one gets one that goes item by
item, while within its `__getitem__` patches still come from the classes above it.
"""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

# The dataset whose `__getitem__` is running, and the class that defines that.
_running: ContextVar[tuple[Any, type] | None] = ContextVar("running", default=None)


def batch_reader(dataset: Any) -> Any:
    """The object whose `__getitems__` gives the patches for a single item."""
    running = _running.get()
    return super(running[1], dataset) if running and running[0] is dataset else dataset


def _item(dataset: Any, owner: type, method: Callable[..., Any], index: Any) -> Any:
    token = _running.set((dataset, owner))
    try:
        return method(dataset, index)
    finally:
        _running.reset(token)


def _items(dataset: Any, owner: type, indexes: Sequence[Any]) -> Any:
    if batch_reader(dataset) is not dataset:
        above: Any = super(owner, dataset)
        return above.__getitems__(indexes)
    dataset._prefetch(indexes)
    return [dataset[index] for index in indexes]


def adopt(subclass: Any, base: type) -> None:
    owner = next(each for each in subclass.__mro__ if "__getitem__" in vars(each))
    if owner is not subclass and issubclass(owner, base):
        return
    # It is the subclass's own, or a mixin's.
    method = subclass.__getitem__

    @functools.wraps(method)
    def get_item(dataset: Any, index: Any) -> Any:
        return _item(dataset, owner, method, index)

    def get_items(dataset: Any, indexes: Sequence[Any]) -> Any:
        return _items(dataset, owner, indexes)

    subclass.__getitem__ = get_item
    if "__getitems__" not in vars(owner) and "__getitems__" not in vars(subclass):
        subclass.__getitems__ = get_items
