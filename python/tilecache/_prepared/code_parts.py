"""Lists the parts of a function, class or module that determine its fingerprint."""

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

_STDLIB = sysconfig.get_path("stdlib") + os.sep
# These count as libraries wherever they are, as container images install them from checkouts.
_FRAMEWORKS = ("monai", "torchio", "torch", "numpy")
# Class attributes that are Python's own bookkeeping, or that only say where a class was written.
_IGNORED_CLASS_ATTRIBUTES = {
    *("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__module__", "__doc__"),
    *("__firstlineno__", "__annotations__", "__annotations_cache__", "__annotate_func__"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__"),
    "__signature__",
}


def _is_installed(path: str) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    return path.startswith(_STDLIB) or "/site-packages/" in path or "/dist-packages/" in path


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""


@functools.cache
def _source_digest(path: str) -> bytes | None:
    is_source = path.endswith(".py") and os.path.isfile(path)
    return hashlib.sha256(Path(path).read_bytes()).digest() if is_source else None


def _library_identity(module: str | None) -> tuple[object, ...] | None:
    """Identify a library's module by its version and source. None for the user's own code."""
    package = (module or "__main__").partition(".")[0]
    file = _file_of(package)
    if package in sys.stdlib_module_names and (not file or _is_installed(file)):
        return (module,)
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    if module and version and (package in _FRAMEWORKS or _is_installed(file)):
        return module, str(version), _source_digest(_file_of(module))
    return None


def class_parts(kind: type) -> tuple[object, ...]:
    if library := _library_identity(kind.__module__):
        return library, kind.__qualname__
    members = {
        name: value
        for name, value in vars(kind).items()
        if name not in _IGNORED_CLASS_ATTRIBUTES and not name.startswith("__pydantic_")
    }
    return kind.__qualname__, kind.__bases__, members


def module_parts(module: ModuleType) -> tuple[object, ...]:
    if library := _library_identity(module.__name__):
        return library
    members = {name: each for name, each in vars(module).items() if not name.startswith("__")}
    return module.__name__, members


def code_parts(code: CodeType) -> tuple[object, ...]:
    """Omit the file name and line numbers, so that moving code keeps its fingerprint."""
    return code.co_code, code.co_consts, code.co_names, code.co_varnames


def function_parts(function: FunctionType) -> tuple[object, ...]:
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            enclosed[name] = cell.cell_contents
    # Use the function's globals, as `functools.wraps` copies `__module__` from another function.
    if library := _library_identity(function.__globals__.get("__name__")):
        return library, function.__qualname__, enclosed
    codes, globals_ = _with_nested(function.__code__), function.__globals__
    used = [value for code in codes for value in _external_values(code, globals_, enclosed)]
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, vars(function), used


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _external_values(
    code: CodeType, globals_: dict[str, Any], enclosed: dict[str, Any]
) -> Iterator[object]:
    """The globals and closure variables that the code reads, and what it imports."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for at, instruction in enumerate(instructions):
        operation, target = instruction.opname, instruction.argval
        if operation in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield _narrow(globals_.get(target), _attributes(instructions, at))
        elif operation.startswith("LOAD_") and operation.endswith("DEREF"):
            yield _narrow(enclosed.get(target), _attributes(instructions, at))
        elif operation == "IMPORT_NAME":
            level, names = instructions[at - 2].argval, instructions[at - 1].argval
            with contextlib.suppress(ImportError):
                module = importlib.__import__(target, globals_, None, names or (), level)
                yield [_narrow(module, [name]) for name in names] if names else module


def _attributes(instructions: list[dis.Instruction], at: int) -> Iterator[str]:
    """Yield `b` and `c` of the expression `a.b.c`, where instruction `at` loads `a`."""
    while instructions[at := at + 1].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        yield instructions[at].argval


def _narrow(value: object, attributes: Iterable[str]) -> object:
    """Follow attributes into a user's module or namespace. Its unread ones may differ by rank."""
    for name in attributes:
        is_own_module = isinstance(value, ModuleType) and not _library_identity(value.__name__)
        is_namespace = is_own_module or type(value) in (argparse.Namespace, SimpleNamespace)
        if not is_namespace or name not in vars(value):
            break
        value = vars(value)[name]
    return value
