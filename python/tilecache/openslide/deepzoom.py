"""openslide-python's own `DeepZoomGenerator`, which `install()` would otherwise hide."""

import importlib.machinery
import importlib.util
from typing import Any


def _load() -> Any:
    # Search `sys.path` directly: after `install()`, `import openslide` returns this package.
    package = importlib.machinery.PathFinder.find_spec("openslide")
    folders = package and package.submodule_search_locations
    spec = importlib.machinery.PathFinder.find_spec(__name__, folders) if folders else None
    if spec is None or spec.loader is None:
        raise ImportError("DeepZoomGenerator comes from openslide-python: pip install it")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.DeepZoomGenerator


DeepZoomGenerator = _load()
