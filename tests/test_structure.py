"""No Rust module imports one that imports it."""

import graphlib
import re

import pytest
from support import ROOT

FOLDERS = sorted({path.parent for path in ROOT.glob("*/src/**/*.rs")})
ROOTS = ("mod", "lib", "main")


def names_after(prefix, code):
    """The names that follow `prefix::` in paths, also inside braces."""
    for one, several in re.findall(rf"\b{prefix}::(?:(\w+)|\{{([^;]*)\}};)", code):
        yield from [one] if one else re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"\{.*?\}", "", several))


def imports(folder):
    """For each module of a folder, those beside it that it or its own modules use."""
    modules = {path.stem for path in folder.iterdir()} - set(ROOTS)
    below_src = folder.parts[len(folder.parts) - folder.parts[::-1].index("src") :]
    graph = {module: set() for module in modules}
    for path in folder.rglob("*.rs"):
        first, *deeper = path.relative_to(folder).with_suffix("").parts
        if first in modules:
            code = re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests")[0])
            steps_up = 1 + len(deeper) - (path.stem == "mod")
            for prefix in ("::".join(["crate", *below_src]), "::".join(["super"] * steps_up)):
                graph[first] |= set(names_after(prefix, code)) & modules - {first}
    return graph


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: str(folder.relative_to(ROOT)))
def test_there_are_no_import_cycles(folder):
    graph = imports(folder)
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_the_scheduler_uses_nothing_else_of_the_daemon():
    folder = ROOT / "server/src"
    assert {"work", "peers"} <= imports(folder)["server"]
    assert not any("crate::" in path.read_text() for path in folder.glob("scheduler/*.rs"))
