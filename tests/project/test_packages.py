"""Each way of installing gives a package that works outside the checkout, with no framework."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from support import BUILDS, ROOT, SOAK
from support.daemon import run

PACKAGES = ["libtilecache", "numpy", "pillow", "tqdm", "typing_extensions"]

pytestmark = [pytest.mark.timeout(2400), BUILDS]


def check_install(source, folder, socket, path):
    run(sys.executable, "-m", "venv", folder / "env")
    # A shared target folder saves compiling the dependencies for each installation.
    environment = os.environ | {"PATH": path, "CARGO_TARGET_DIR": str(ROOT / "target/packages")}
    run(folder / "env/bin/pip", "install", source, cwd=folder, env=environment)
    installed = run(folder / "env/bin/pip", "freeze").splitlines()
    assert [line.split("=")[0].split()[0] for line in installed] == PACKAGES
    demo = [folder / "env/bin/python", "-m", "tilecache.demo", "--patches=500"]
    assert "patches/s" in run(*demo, cwd=folder, env={"TILECACHE_SOCKET": socket, "PATH": ""})


def check_c_builds(folder, sample, socket):
    """Builds and runs the C++ example with the CMake and pkg-config files of an installation."""
    code = "import tilecache as t; print(t.get_cmake_dir(), t.get_pkgconfig_dir(), sep='\\n')"
    cmake_dir, pkgconfig_dir = run(folder / "env/bin/python", "-c", code, cwd=folder).splitlines()
    example = ROOT / "examples/cpp"
    run("cmake", "-S", example, "-B", folder, f"-Dtilecache_DIR={cmake_dir}")
    run("cmake", "--build", folder, "--target", "scan")
    environment = os.environ | {"PKG_CONFIG_PATH": pkgconfig_dir}
    flags = run("pkg-config", "--cflags", "--libs", "tilecache", env=environment).split()
    run("c++", "-std=c++17", example / "scan.cpp", *flags, "-o", folder / "scan-pkgconfig")
    for program in ("scan", "scan-pkgconfig"):
        mean = run(folder / program, sample.path, env={"TILECACHE_SOCKET": socket, "PATH": ""})
        assert float(mean) == pytest.approx(sample.pixels.mean(), abs=1e-3)


def test_the_wheel_installs_without_a_compiler_and_serves_c_builds(
    packages, sample, tmp_path, free_socket
):
    [wheel] = packages.glob("*-py3-none-manylinux_2_28_x86_64.whl")
    names = "\n".join(zipfile.ZipFile(wheel).namelist())
    for name in ("THIRD-PARTY-LICENSES.txt", "py.typed", "libtilecache.so.0", "tilecache.hpp"):
        assert name in names
    check_install(wheel, tmp_path, free_socket, "")
    check_c_builds(tmp_path, sample, free_socket)


def test_the_sdist_builds_and_installs(packages, tmp_path, free_socket):
    [sdist] = packages.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        for needed in (".cargo/config.toml", "packaging/tilecache.pc", "tilecache/cache.hpp"):
            assert any(name.endswith(needed) for name in archive.getnames())
    check_install(sdist, tmp_path, free_socket, os.environ["PATH"])


@pytest.mark.skipif(not SOAK, reason="runs only in scripts/soak")
def test_git_and_cargo_install(tmp_path, free_socket):
    check_install(f"git+file://{ROOT}", tmp_path, free_socket, os.environ["PATH"])
    run("cargo", "install", "--profile=dist", "--path=cache-daemon", "--root", tmp_path, cwd=ROOT)
    assert "libjpeg-turbo" in run(tmp_path / "bin/tilecache", "--version")


def test_a_build_without_cmake_and_nasm_says_what_to_install(packages, tmp_path):
    (tmp_path / "cargo").symlink_to(shutil.which("cargo"))
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", *packages.glob("*.tar.gz")]
    environment = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run(pip, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode and "apt install cmake nasm" in done.stdout + done.stderr


def test_the_third_party_licences_are_current():
    assert (
        run(sys.executable, ROOT / "scripts/licences.py")
        == (ROOT / "THIRD-PARTY-LICENSES.txt").read_text()
    )
