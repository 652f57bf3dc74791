"""What a function, class or module consists of, so that a change to it can be told."""

import argparse
import contextlib
import dis
import functools
import hashlib
import importlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

_STANDARD = sysconfig.get_path("stdlib") + os.sep
# Images for containers install these from their checkouts.
_FRAMEWORKS = ("monai", "torchio", "torch", "numpy")
# Python keeps these in a class for itself, or they tell only where it was written.
_NOT_BEHAVIOUR = {
    *("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__module__", "__doc__"),
    *("__firstlineno__", "__annotations__", "__annotations_cache__", "__annotate_func__"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__"),
    "__signature__",
}


def _is_installed(path: str) -> bool:
    """Whether the file is Python's own, or of an installed package."""
    return path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""


@functools.cache
def _source_digest(path: str) -> bytes | None:
    is_source = path.endswith(".py") and os.path.isfile(path)
    return hashlib.sha256(Path(path).read_bytes()).digest() if is_source else None


def _release(module: str | None) -> tuple[object, ...] | None:
    """A library's module is known by its version and source. None for the user's own code."""
    package = (module or "__main__").partition(".")[0]
    file = _file_of(package)
    if package in sys.stdlib_module_names and (not file or _is_installed(file)):
        return (module,)
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    if module and version and (package in _FRAMEWORKS or _is_installed(file)):
        return module, str(version), _source_digest(_file_of(module))
    return None


def class_parts(kind: type) -> tuple[object, ...]:
    if release := _release(kind.__module__):
        return release, kind.__qualname__
    members = {
        name: value
        for name, value in vars(kind).items()
        if name not in _NOT_BEHAVIOUR and not name.startswith("__pydantic_")
    }
    return kind.__qualname__, kind.__bases__, members


def module_parts(module: ModuleType) -> tuple[object, ...]:
    if release := _release(module.__name__):
        return release
    members = {name: each for name, each in vars(module).items() if not name.startswith("__")}
    return module.__name__, members


def code_parts(code: CodeType) -> tuple[object, ...]:
    """Without its file and lines, so that moving it changes nothing."""
    return code.co_code, code.co_consts, code.co_names, code.co_varnames


def function_parts(function: FunctionType) -> tuple[object, ...]:
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            enclosed[name] = cell.cell_contents
    # `__module__` may be that of a function which this one wraps.
    if release := _release(function.__globals__.get("__name__")):
        return release, function.__qualname__, enclosed
    codes = _with_nested(function.__code__)
    used = [value for code in codes for value in _outside(code, function.__globals__, enclosed)]
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, vars(function), used


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _outside(
    code: CodeType, globals_: dict[str, Any], enclosed: dict[str, Any]
) -> Iterator[object]:
    """What the code reads of its globals and its closure, and what it imports."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield _narrowed(globals_.get(step.argval), _attributes(steps, at))
        elif step.opname.startswith("LOAD_") and step.opname.endswith("DEREF"):
            yield _narrowed(enclosed.get(step.argval), _attributes(steps, at))
        elif step.opname == "IMPORT_NAME":
            level, wanted = steps[at - 2].argval, steps[at - 1].argval
            with contextlib.suppress(ImportError):
                module = importlib.__import__(step.argval, globals_, None, wanted or (), level)
                yield [_narrowed(module, [name]) for name in wanted] if wanted else module


def _attributes(steps: list[dis.Instruction], at: int) -> Iterator[str]:
    """The `b` and `c` of `a.b.c`, where this step loads `a`."""
    while steps[at := at + 1].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        yield steps[at].argval


def _narrowed(value: object, attributes: Iterable[str]) -> object:
    """Of a module or a program's arguments, only what is read: the rest may differ by rank."""
    for name in attributes:
        is_own_module = isinstance(value, ModuleType) and not _release(value.__name__)
        is_namespace = is_own_module or type(value) in (argparse.Namespace, SimpleNamespace)
        if not is_namespace or name not in vars(value):
            break
        value = vars(value)[name]
    return value
