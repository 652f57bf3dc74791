"""What a function, class or module consists of, so that a change to it can be told."""

import contextlib
import dis
import functools
import hashlib
import importlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_STANDARD = sysconfig.get_path("stdlib") + os.sep
# Images for containers install these from their checkouts.
_FRAMEWORKS = ("monai", "torchio", "torch", "numpy")
# Python keeps these in a class for itself, or they tell only where it was written.
_NOT_BEHAVIOUR = {
    *("__dict__", "__weakref__", "__slotnames__", "_abc_impl", "__module__", "__doc__"),
    *("__firstlineno__", "__annotations__", "__annotations_cache__", "__annotate_func__"),
    *("__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "__parameters__"),
}


def is_installed(path: str) -> bool:
    """Whether the file is Python's own, or of an installed package."""
    return path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""


@functools.cache
def _source_digest(path: str) -> bytes | None:
    is_source = path.endswith(".py") and os.path.isfile(path)
    return hashlib.sha256(Path(path).read_bytes()).digest() if is_source else None


def _release(module: str | None) -> tuple[Any, ...] | None:
    """A library's module is known by its version and source. None for the user's own code."""
    package = (module or "__main__").partition(".")[0]
    file = _file_of(package)
    if package in sys.stdlib_module_names and (not file or is_installed(file)):
        return (module,)
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    if module and version and (package in _FRAMEWORKS or is_installed(file)):
        return module, str(version), _source_digest(_file_of(module))
    return None


def class_parts(kind: type) -> tuple[Any, ...]:
    if release := _release(kind.__module__):
        return release, kind.__qualname__
    members = {name: value for name, value in vars(kind).items() if name not in _NOT_BEHAVIOUR}
    return kind.__qualname__, kind.__bases__, members


def module_parts(module: ModuleType) -> tuple[Any, ...]:
    """Of the user's own, `function_parts` adds the members that are used."""
    return _release(module.__name__) or (module.__name__,)


def code_parts(code: CodeType) -> tuple[Any, ...]:
    """Without its file and lines, so that moving it changes nothing."""
    return code.co_code, code.co_consts, code.co_names, code.co_varnames


def function_parts(function: FunctionType) -> tuple[Any, ...]:
    enclosed = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            enclosed.append(cell.cell_contents)
    # `__module__` may be that of a function which this one wraps.
    if release := _release(function.__globals__.get("__name__")):
        return release, function.__qualname__, enclosed
    codes = list(_with_nested(function.__code__))
    used = [*enclosed, *(value for code in codes for value in _outside(code, function))]
    names = sorted({name for code in codes for name in code.co_names})
    members = list(_members(used, names))
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, vars(function), used, members


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _outside(code: CodeType, function: FunctionType) -> Iterator[Any]:
    """The globals that the code reads, and the modules that it imports."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield function.__globals__.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, wanted = steps[at - 2].argval, steps[at - 1].argval
            with contextlib.suppress(ImportError):
                yield importlib.__import__(
                    step.argval, function.__globals__, None, wanted or (), level
                )


def _members(values: list[Any], names: list[str]) -> Iterator[tuple[str, Any]]:
    """Those members of the user's modules, and of the modules in them, that have these names."""
    modules = [value for value in values if isinstance(value, ModuleType)]
    for module in modules:
        if _release(module.__name__):
            continue
        for name in filter(vars(module).__contains__, names):
            member = vars(module)[name]
            yield name, member
            if isinstance(member, ModuleType) and member not in modules:
                modules.append(member)
