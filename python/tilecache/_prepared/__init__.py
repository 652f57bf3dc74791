"""The store of prepared volumes: what a framework's transforms made of each item, kept on disk.

docs/volumes.md has its layout.
"""

from .array_files import StoredArray
from .encoding import Kind, NotStorableError
from .entry import Entry
from .known_inputs import is_plain, module_of
from .store import Recipe, Reuse, Store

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
