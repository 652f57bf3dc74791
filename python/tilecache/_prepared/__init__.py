"""The store of prepared volumes: the results of a framework's fixed transforms, kept on disk.

docs/volumes.md describes the layout. Each module imports only those below it in this list.

- `store`: finds or makes the entry of each item.
- `eviction`: keeps the store within its size limit.
- `entry`: one item's folder, and its checksums.
- `lease`, `holders`, `locks`: which processes use which entries.
- `encoding`: an item as JSON and arrays.
- `fingerprint`, `code_parts`, `source_files`, `known_inputs`: what an entry's key depends on.
- `array_files`: an entry's .npy files.
"""

from .array_files import MAX_CHANNELS, StoredArray
from .encoding import NotStorableError, ValueCodec
from .entry import Entry
from .known_inputs import has_known_inputs, module_of
from .store import Recipe, Reuse, Store

__all__ = [
    "MAX_CHANNELS",
    "Entry",
    "ValueCodec",
    "NotStorableError",
    "Recipe",
    "Reuse",
    "Store",
    "StoredArray",
    "has_known_inputs",
    "module_of",
]
