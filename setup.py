"""Builds one wheel for any Python 3, with the library, the command and the files for C and C++."""

import os
import platform
import shutil
from pathlib import Path
from typing import Any

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools_rust import Binding, RustBin, RustExtension
from setuptools_rust.build import build_rust

CARGO_ARGS = ["--locked", "--profile", os.environ.get("TILECACHE_BUILD_PROFILE", "dist")]

LIBRARY = RustExtension(
    "tilecache.libtilecache",
    "ffi/Cargo.toml",
    args=CARGO_ARGS,
    binding=Binding.NoBinding,
    debug=False,
)


def missing_tools() -> list[str]:
    needed = {"cargo": ["cargo"], "cmake": [os.environ.get("CMAKE", "cmake")]}
    if platform.machine() in ("x86_64", "i686"):
        needed["nasm"] = [os.environ.get("ASM_NASM", "nasm"), "yasm"]
    return [tool for tool, names in needed.items() if not any(map(shutil.which, names))]


def copy_c_files(package: Path, version: str) -> None:
    """Adds what a C or C++ build needs to the folder that holds libtilecache.so."""
    # Linked programs load the library by its soname, and a wheel cannot hold a symbolic link.
    shutil.copy(package / "libtilecache.so", package / "libtilecache.so.0")
    shutil.copytree("include", package / "include", dirs_exist_ok=True)
    # scripts/install fills in the same templates for its own layout.
    values = {"@VERSION@": version, "@PREFIX@": "..", "@LIBDIR@": "."}
    for folder, pattern in (("cmake", "*.cmake"), ("pkgconfig", "*.pc")):
        (package / folder).mkdir(exist_ok=True)
        for template in Path("packaging").glob(pattern):
            text = template.read_text()
            for placeholder, value in values.items():
                text = text.replace(placeholder, value)
            (package / folder / template.name).write_text(text)


class BuildRust(build_rust):  # type: ignore[misc]
    def run(self) -> None:
        if missing := missing_tools():
            raise SystemExit(
                f"Building tilecache needs {' and '.join(missing)}. Get cmake and nasm with "
                "`apt install cmake nasm`, `dnf install cmake nasm` or "
                "`conda install -c conda-forge cmake nasm`, and cargo with rustup."
            )
        super().run()
        library = Path(self.get_dylib_ext_path(LIBRARY, LIBRARY.name))
        copy_c_files(library.parent, self.distribution.get_version())

    def get_dylib_ext_path(self, ext: RustExtension, target_fname: str) -> str:
        folder = os.path.dirname(super().get_dylib_ext_path(ext, target_fname))
        return os.path.join(folder, "libtilecache.so")


class Wheel(bdist_wheel):  # type: ignore[misc]
    def get_tag(self) -> tuple[str, str, Any]:
        return "py3", "none", super().get_tag()[2]


setup(
    rust_extensions=[
        RustBin("tilecache", "cache-daemon/Cargo.toml", args=CARGO_ARGS, debug=False),
        LIBRARY,
    ],
    cmdclass={"build_rust": BuildRust, "bdist_wheel": Wheel},
)
