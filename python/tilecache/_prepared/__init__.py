"""The store of prepared volumes: what a framework's transforms made of each item, kept on disk.

docs/volumes.md has its layout.
"""

from ._arrays import StoredArray
from ._encoding import Kind, NotStorableError
from ._entry import Entry
from ._plain import is_plain, module_of
from ._store import Recipe, Reuse, Store

__all__ = [
    "Entry",
    "Kind",
    "NotStorableError",
    "Recipe",
    "Reuse",
    "Store",
    "StoredArray",
    "is_plain",
    "module_of",
]
