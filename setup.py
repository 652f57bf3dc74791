"""Builds the library and the command into one wheel, which works with any Python 3."""

import os
import platform
import shutil
from typing import Any

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools_rust import Binding, RustBin, RustExtension
from setuptools_rust.build import build_rust

LIBRARY = RustExtension(
    "tilecache.libtilecache",
    "ffi/Cargo.toml",
    args=["--locked"],
    binding=Binding.NoBinding,
    debug=False,
)


def missing_tools() -> list[str]:
    needed = {"cargo": ["cargo"], "cmake": [os.environ.get("CMAKE", "cmake")]}
    if platform.machine() in ("x86_64", "i686"):
        needed["nasm"] = [os.environ.get("ASM_NASM", "nasm"), "yasm"]
    return [tool for tool, names in needed.items() if not any(map(shutil.which, names))]


class BuildRust(build_rust):  # type: ignore[misc]
    def run(self) -> None:
        if missing := missing_tools():
            raise SystemExit(
                f"Building tilecache needs {' and '.join(missing)}. Get cmake and nasm with "
                "`apt install cmake nasm`, `dnf install cmake nasm` or "
                "`conda install -c conda-forge cmake nasm`, and cargo with rustup."
            )
        super().run()
        library = self.get_dylib_ext_path(LIBRARY, LIBRARY.name)
        # A program that is linked against it asks for it by its soname, and wheels hold no links.
        shutil.copy(library, f"{library}.0")
        headers = os.path.join(os.path.dirname(library), "include")
        shutil.copytree("include", headers, dirs_exist_ok=True)

    def get_dylib_ext_path(self, ext: RustExtension, target_fname: str) -> str:
        folder = os.path.dirname(super().get_dylib_ext_path(ext, target_fname))
        return os.path.join(folder, "libtilecache.so")


class Wheel(bdist_wheel):  # type: ignore[misc]
    def get_tag(self) -> tuple[str, str, Any]:
        return "py3", "none", super().get_tag()[2]


setup(
    rust_extensions=[
        RustBin("tilecache", "cache-daemon/Cargo.toml", args=["--locked"], debug=False),
        LIBRARY,
    ],
    cmdclass={"build_rust": BuildRust, "bdist_wheel": Wheel},
)
