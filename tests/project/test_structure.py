"""Neither the Rust modules nor the Python modules have import cycles."""

import ast
import graphlib
import importlib.util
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
    """Map each module of a folder to the sibling modules that it or its submodules use."""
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
def test_rust_modules_have_no_import_cycles(folder):
    graph = imports(folder)
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def python_imports():
    """Maps each module to those that it imports, also in functions and for type checking alone."""
    paths = {
        ".".join(path.relative_to(ROOT / "python").with_suffix("").parts): path
        for path in ROOT.glob("python/**/*.py")
    }
    known = {name.removesuffix(".__init__") for name in paths}
    graph = {}
    for name, path in paths.items():
        targets = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                targets |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                source = importlib.util.resolve_name(relative, name.rpartition(".")[0])
                members = (f"{source}.{alias.name}" for alias in node.names)
                targets |= {member if member in known else source for member in members}
        graph[name.removesuffix(".__init__")] = targets & known
    return graph


def test_python_modules_have_no_import_cycles():
    graph = python_imports()
    assert "tilecache._reading.slide" in graph["tilecache._reading.cache"]
    graphlib.TopologicalSorter(graph).prepare()


def test_python_packages_have_no_import_cycles():
    graph = {}
    for module, targets in python_imports().items():
        for target in targets:
            # Record the edge between the two siblings at which the dotted names diverge.
            pairs = list(zip(module.split("."), target.split("."), strict=False))
            depth = next((at for at, (own, other) in enumerate(pairs, 1) if own != other), 0)
            if depth:
                own, other = (tuple(name.split(".")[:depth]) for name in (module, target))
                graph.setdefault(own, set()).add(other)
    assert ("tilecache", "_reading") in graph["tilecache", "torch"]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_scheduler_uses_nothing_else_of_the_daemon():
    folder = ROOT / "server/src"
    assert {"work", "peers"} <= imports(folder)["sessions"]
    assert not any("crate::" in path.read_text() for path in folder.glob("scheduler/*.rs"))
