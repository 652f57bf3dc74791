"""Fixtures and helpers that the tests share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
#: Whether to run the long versions of the fault and memory tests.
SOAK = bool(os.environ.get("TILECACHE_SOAK"))
#: The interpreter of the environment in which `scripts/test` installs wsidata.
WSIDATA_PYTHON = ROOT / ".tools/wsidata/bin/python"
#: Tests that write to `target` or `build` run on one worker, so never at the same time.
BUILDS = pytest.mark.xdist_group("builds")


def corpus(*patterns):
    """The corpus files that match, as test parameters."""
    folder = os.environ.get("TILECACHE_CORPUS")
    if not folder:
        return [pytest.param(None, marks=pytest.mark.skip("TILECACHE_CORPUS is not set"))]
    paths = sorted(path for pattern in patterns for path in Path(folder).glob(pattern))
    assert paths, f"{folder} has no {patterns}"
    return [pytest.param(path, id=path.name) for path in paths]
