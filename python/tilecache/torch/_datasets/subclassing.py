"""Makes loaders call the `__getitem__` of a user's subclass.

A DataLoader calls only `__getitems__`, which would bypass an overridden `__getitem__`. So a
subclass without its own `__getitems__` gets one that reads item by item. While the subclass's
`__getitem__` runs, `__getitems__` refers to its base classes, which prevents endless recursion.
"""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from ..._native.threads import check_cancelled

# The dataset whose `__getitem__` is running, and the class that defines that method.
_running: ContextVar[tuple[Any, type] | None] = ContextVar("running", default=None)


def batch_source(dataset: Any) -> Any:
    """The object whose `__getitems__` reads one item: the dataset, or a `super()` proxy of it."""
    running = _running.get()
    return super(running[1], dataset) if running and running[0] is dataset else dataset


# The next two functions are not closures: cloudpickle would copy those, and fail on `_running`.
def _get_item(dataset: Any, owner: type, method: Callable[..., Any], index: Any) -> Any:
    token = _running.set((dataset, owner))
    try:
        return method(dataset, index)
    finally:
        _running.reset(token)


def _get_items(dataset: Any, owner: type, indexes: Sequence[Any]) -> Any:
    if batch_source(dataset) is not dataset:
        above: Any = super(owner, dataset)
        return above.__getitems__(indexes)
    dataset._prefetch(indexes)
    items = []
    for index in indexes:
        check_cancelled()
        items.append(dataset[index])
    return items


def wrap_item_methods(subclass: Any, base: type) -> None:
    """Adapt a new subclass of `base`, if it or a mixin overrides `__getitem__`."""
    owner = next(each for each in subclass.__mro__ if "__getitem__" in vars(each))
    if owner is not subclass and issubclass(owner, base):
        return
    method = subclass.__getitem__

    @functools.wraps(method)
    def get_item(dataset: Any, index: Any) -> Any:
        return _get_item(dataset, owner, method, index)

    def get_items(dataset: Any, indexes: Sequence[Any]) -> Any:
        return _get_items(dataset, owner, indexes)

    subclass.__getitem__ = get_item
    if "__getitems__" not in vars(owner) and "__getitems__" not in vars(subclass):
        subclass.__getitems__ = get_items
