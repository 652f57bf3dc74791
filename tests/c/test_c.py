"""C, C++ and raw ctypes, against an installed prefix."""

import io
import os
import re
import sys

import numpy as np
import pytest
from PIL import Image
from support import BUILDS, ROOT
from support.daemon import run
from support.pixels import same

import tilecache

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-g"]
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--fair-sched=yes"]
VALGRIND += ["--show-leak-kinds=definite,indirect", "--errors-for-leak-kinds=definite,indirect"]

pytestmark = [pytest.mark.timeout(1200), BUILDS]


@pytest.fixture(autouse=True)
def files(sample, tmp_path, monkeypatch, prefix):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(prefix / "lib/pkgconfig"))
    os.symlink(sample.path, "slide.svs")
    sample.pixels.tofile("expected.rgb")
    np.save("volume.npy", np.arange(1000, dtype="i4").reshape(10, 10, 10))


def build(compiler, standard, source):
    flags = run("pkg-config", "--cflags", "--libs", "tilecache").split()
    run(compiler, f"-std={standard}", *STRICT, ROOT / source, *flags, "-o", "program")
    return "./program"


@pytest.mark.parametrize("mode", [[], ["in-process"]])
def test_the_c_interface_under_valgrind(daemon, monkeypatch, mode):
    monkeypatch.setenv("TILECACHE_SOCKET", daemon.socket)
    assert run(*VALGRIND, build("cc", "c99", "tests/c/api.c"), *mode) == ""


def test_the_cpp_wrapper_under_valgrind():
    assert run(*VALGRIND, build("c++", "c++17", "tests/c/wrapper.cpp")) == ""


def test_the_static_library(prefix):
    library = [f"-I{prefix}/include", prefix / "lib/libtilecache.a", "-lpthread", "-ldl", "-lm"]
    run("cc", ROOT / "tests/c/api.c", *library, "-o", "program")
    assert run("./program", "in-process") == ""


def test_the_c_example_starts_the_daemon_that_was_installed_with_it(sample, free_socket):
    program = build("cc", "c99", "examples/c/patch.c")
    ppm = run(program, text=False, env={"TILECACHE_SOCKET": free_socket, "PATH": ""})
    same(np.asarray(Image.open(io.BytesIO(ppm))), sample.pixels[500:724, 1000:1224])


def test_the_abi_is_unchanged():
    run("cc", "-std=c11", *STRICT, f"-I{ROOT}/include", "-fsyntax-only", ROOT / "tests/c/abi.c")


def test_a_program_builds_against_the_python_package(sample):
    folder = tilecache.get_library_dir()
    flags = [f"-I{tilecache.get_include()}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltilecache"]
    run("c++", "-std=c++17", ROOT / "examples/cpp/scan.cpp", *flags, "-o", "program")
    assert float(run("./program")) == pytest.approx(sample.pixels.mean(), abs=1e-3)


def test_the_cpp_example_with_cmake(sample, prefix):
    run("cmake", "-S", ROOT / "examples/cpp", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert float(run("build/scan")) == pytest.approx(sample.pixels.mean(), abs=1e-3)


def test_the_ctypes_example(sample, prefix, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(prefix / "lib"))
    total = run(sys.executable, ROOT / "examples/raw_ctypes.py", "slide.svs")
    assert int(total) == sample.pixels[500:724, 1000:1224].sum()


def test_the_library_exports_exactly_what_the_header_declares(prefix):
    library = prefix / "lib/libtilecache.so"
    assert "[libtilecache.so.0]" in run("readelf", "-d", library)
    exported = {
        line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()
    }
    declared = re.findall(
        r"(?m)^\w.*?\b(tilecache_\w+)\(", (ROOT / "include/tilecache.h").read_text()
    )
    assert exported == set(declared)
