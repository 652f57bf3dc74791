"""The C and C++ interfaces, built against scripts/install's prefix and the Python package."""

import io
import os
import re
import shutil
import socket
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import BUILDS, ROOT
from support.cohort import box, feature, write_geojson, write_slide
from support.daemon import run
from support.pixels import APERIO, chunk_span, overwrite, same

import tilecache

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", "-g"]
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--fair-sched=yes"]
VALGRIND += ["--show-leak-kinds=definite,indirect", "--errors-for-leak-kinds=definite,indirect"]

pytestmark = [pytest.mark.timeout(1200), BUILDS]


def without_comments(path):
    return re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", path.read_text())


HEADER = without_comments(ROOT / "include/tilecache.h")
FUNCTIONS = set(re.findall(r"\b(tilecache_\w+)\(", HEADER))


@pytest.fixture(autouse=True)
def files(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.symlink(sample.path, "slide.svs")
    sample.pixels.tofile("expected.rgb")
    np.save("volume.npy", np.arange(1000, dtype="i4").reshape(10, 10, 10))


@pytest.fixture
def wrapper_files(sample, tmp_path):
    """The further files that tests/c/wrapper.cpp reads."""
    np.save("channels.npy", np.arange(2000, dtype="i2").reshape(2, 10, 10, 10))
    planes = np.arange(1, 4, dtype="u1").repeat(32 * 32).reshape(3, 32, 32)
    tifffile.imwrite(
        "planes.ome.tif", planes, tile=(16, 16), photometric="minisblack", metadata={"axes": "ZYX"}
    )
    with tifffile.TiffWriter("labelled.svs") as file:
        level = {"tile": (16, 16), "description": APERIO, "iccprofile": b"I\0CC", "metadata": None}
        file.write(sample.pixels[:32, :32], **level)
        file.write(sample.pixels[:8, :8], description=APERIO, metadata=None)
        label = {"description": "Aperio Image Library\nlabel 16x16", "metadata": None}
        file.write(sample.pixels[:16, :16], subfiletype=1, **label)
    shutil.copy(sample.path, "damaged.svs")
    for page in (0, 1):
        offset, size = chunk_span("damaged.svs", 0, page)
        overwrite("damaged.svs", offset, b"\xff" * size)
    write_slide(tmp_path / "stained.svs")
    shapes = feature([box(1, 0, 3, 600)], "Tumor"), feature([box(3, 0, 4, 600)])
    write_geojson(tmp_path / "drawn.geojson", *shapes)
    Image.new("L", (5, 4), 6).save("mask.png")


def pkg_config(folder, *arguments):
    environment = os.environ | {"PKG_CONFIG_PATH": str(folder)}
    return run("pkg-config", *arguments, "tilecache", env=environment).split()


def build(source, pkgconfig_dir):
    compiler = ["cc", "-std=c99"] if source.endswith(".c") else ["c++", "-std=c++17"]
    flags = pkg_config(pkgconfig_dir, "--cflags", "--libs")
    run(*compiler, *STRICT, ROOT / source, *flags, "-o", "program")
    return "./program"


def symbols(*arguments):
    return {line.split()[-1] for line in run("nm", *arguments).splitlines()}


def check_example_patch(ppm, sample):
    same(np.asarray(Image.open(io.BytesIO(ppm))), sample.pixels[500:724, 1000:1224])


def test_the_abi_is_unchanged():
    run("cc", "-std=c11", *STRICT, f"-I{ROOT}/include", "-fsyntax-only", ROOT / "tests/c/abi.c")


def test_the_abi_test_covers_the_whole_header():
    required = {f"FUNCTION({name}," for name in FUNCTIONS}
    required |= {f"VALUE({name}," for name in re.findall(r"TILECACHE_(?!H\b|VERSION)\w+", HEADER)}
    for name, fields in re.findall(r"typedef (?:struct|enum) (\w+) \{([^}]*)\}", HEADER):
        required.add(f"SIZE({name},")
        required |= {f"FIELD({name}, {field}," for field in re.findall(r"(\w+)[\[\]\d]*;", fields)}
    pinned = (ROOT / "tests/c/abi.c").read_text()
    assert len(required) > 150
    assert [line for line in sorted(required) if line not in pinned] == []


def test_the_library_exports_exactly_what_the_header_declares(prefix):
    library = prefix / "lib/libtilecache.so"
    assert "[libtilecache.so.0]" in run("readelf", "-d", library)
    assert symbols("-D", "--defined-only", library) == FUNCTIONS


@pytest.mark.parametrize("mode", [[], ["in-process"]])
def test_the_c_interface_under_valgrind(daemon, monkeypatch, prefix, mode):
    monkeypatch.setenv("TILECACHE_SOCKET", daemon.socket)
    assert run(*VALGRIND, build("tests/c/api.c", prefix / "lib/pkgconfig"), *mode) == ""


def test_the_cpp_wrapper_uses_every_c_function():
    code = "".join(map(without_comments, ROOT.glob("include/**/*.hpp")))
    assert FUNCTIONS - set(re.findall(r"\w+", code)) == set()


def test_the_cpp_wrapper_under_valgrind(wrapper_files, monkeypatch, prefix):
    program = build("tests/c/wrapper.cpp", prefix / "lib/pkgconfig")
    # An inline function is compiled only if it is called, so this finds wrappers with no test.
    assert FUNCTIONS - symbols("--undefined-only", program) == set()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_PROFILE", "missing")
        assert run(*VALGRIND, program, f"{url}/a.svs") == ""


def test_the_static_library(prefix):
    library = [f"-I{prefix}/include", prefix / "lib/libtilecache.a", "-lpthread", "-ldl", "-lm"]
    run("cc", ROOT / "tests/c/api.c", *library, "-o", "program")
    assert run("./program", "in-process") == ""


def test_the_c_example_starts_the_daemon_that_was_installed_with_it(sample, free_socket, prefix):
    program = build("examples/c/patch.c", prefix / "lib/pkgconfig")
    ppm = run(program, text=False, env={"TILECACHE_SOCKET": free_socket, "PATH": ""})
    check_example_patch(ppm, sample)


def test_the_cpp_examples_with_cmake(sample, cohort, prefix):
    run("cmake", "-S", ROOT / "examples/cpp", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    assert float(run("build/scan")) == pytest.approx(sample.pixels.mean(), abs=1e-3)
    slides = tilecache.open_many(cohort / "normal")
    count = sum(len(tilecache.grid(slide, 224, mpp=0.5, tissue="otsu")) for slide in slides)
    assert count > 0 and run("build/shuffled", cohort / "normal") == f"{count}\n"
    count = len(tilecache.grid(slides[0], 224, mpp=0.5, tissue="otsu"))
    sizes = [count, count * 224 * 224 * 3, count * 96 * 96 * 3]
    assert list(map(int, run("build/augmented", slides[0].path).split())) == sizes


def test_the_manual_shows_the_examples_and_the_cpp_one_is_short():
    blocks = dict(re.findall(r"(?ms)^~~~(\w+)\n(.*?)^~~~$", (ROOT / "docs/c.md").read_text()))
    assert blocks["c"] in (ROOT / "examples/c/patch.c").read_text()
    assert blocks["cmake"].splitlines()[0] in (ROOT / "examples/cpp/CMakeLists.txt").read_text()
    assert blocks["cpp"] == (ROOT / "examples/cpp/shuffled.cpp").read_text()
    assert len(blocks["cpp"].splitlines()) < 15


def test_the_python_package_with_plain_flags(sample):
    folder = tilecache.get_library_dir()
    flags = [f"-I{tilecache.get_include()}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltilecache"]
    run("c++", "-std=c++17", ROOT / "examples/cpp/scan.cpp", *flags, "-o", "program")
    assert float(run("./program")) == pytest.approx(sample.pixels.mean(), abs=1e-3)


def test_the_python_package_with_pkg_config(sample):
    assert pkg_config(tilecache.get_pkgconfig_dir(), "--modversion") == [tilecache.__version__]
    program = build("examples/c/patch.c", tilecache.get_pkgconfig_dir())
    check_example_patch(run(program, text=False), sample)


@pytest.mark.parametrize(
    ("variable", "getter"),
    [("CMAKE_PREFIX_PATH", "get_library_dir"), ("tilecache_DIR", "get_cmake_dir")],
)
def test_the_python_package_with_cmake(sample, tmp_path, variable, getter):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.14)
        project(patch C)
        find_package(tilecache {tilecache.__version__} EXACT REQUIRED)
        add_executable(patch "{ROOT}/examples/c/patch.c")
        target_link_libraries(patch PRIVATE tilecache::tilecache)
    """)
    run("cmake", "-B", "build", f"-D{variable}={getattr(tilecache, getter)()}")
    run("cmake", "--build", "build")
    check_example_patch(run("build/patch", text=False), sample)


def test_the_ctypes_example(sample, prefix, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(prefix / "lib"))
    total = run(sys.executable, ROOT / "examples/raw_ctypes.py", "slide.svs")
    assert int(total) == sample.pixels[500:724, 1000:1224].sum()
