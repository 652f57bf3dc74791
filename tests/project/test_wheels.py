"""The wheels on other machines than their builder's: glibc 2.28, aarch64, and each Python."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from support import BUILDS, ROOT, SOAK
from support.cohort import write_cohort
from support.daemon import Daemon, run
from support.pixels import picture
from support.vendors import write_scn

pytestmark = [pytest.mark.timeout(3600), BUILDS]
slow = pytest.mark.skipif(not SOAK, reason="runs only in scripts/soak")
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", (ROOT / "pyproject.toml").read_text())


def wheel_for(packages, architecture):
    [wheel] = packages.glob(f"*-py3-none-manylinux_2_28_{architecture}.whl")
    return wheel


def sysroot(architecture):
    """The real glibc 2.28 that `scripts/package` links against."""
    return ROOT / f".tools/manylinux/{architecture}-conda-linux-gnu/sysroot"


def on_glibc_2_28(architecture, *library_folders):
    """The command that runs a program with that glibc, and under QEMU for another architecture."""
    libraries = sysroot(architecture) / "lib64"
    path = ":".join(map(str, [libraries, *library_folders, ROOT / ".tools/manylinux/lib"]))
    emulator = [] if architecture == "x86_64" else [f"qemu-{architecture}"]
    return [*emulator, libraries / "ld-2.28.so", "--library-path", path]


def conda_python(version, platform="linux-64"):
    name = f"python-{version}-{platform}"
    install = f"source scripts/common.sh; need_conda {name} --platform {platform} python={version}"
    run("bash", "-c", install, cwd=ROOT)
    return ROOT / ".tools" / name / f"bin/python{version}"


def test_the_command_runs_on_glibc_2_28_and_names_no_folder_of_libraries(
    packages, sample, tmp_path
):
    zipfile.ZipFile(wheel_for(packages, "x86_64")).extractall(tmp_path)
    [program] = tmp_path.glob("*.data/scripts/tilecache")
    for binary in (program, *tmp_path.glob("tilecache/*.so*")):
        assert run("patchelf", "--print-rpath", binary).strip() == ""
    command = [*on_glibc_2_28("x86_64"), program]
    assert "glibc 2.28" in run(*command, "doctor")
    assert "aperio" in run(*command, "info", "--verify", sample.path)


@pytest.fixture(scope="module")
def files(sample, tmp_path_factory):
    """Generated slides, and everything in the corpus."""
    write_scn(scn := tmp_path_factory.mktemp("files") / "a.scn", picture(700, 500))
    corpus = os.environ.get("TILECACHE_CORPUS")
    real = [*Path(corpus).glob("*/*"), *Path(corpus).glob("dicom*/*/*")] if corpus else []
    return [sample.path, scn, *sorted(real)]


@slow
@pytest.mark.parametrize(
    ("architecture", "platform"), [("x86_64", "linux-64"), ("aarch64", "linux-aarch64")]
)
def test_the_pixels_are_those_of_a_native_build(packages, files, tmp_path, architecture, platform):
    script, site = Path(__file__).with_name("read_samples.py"), tmp_path / "site"
    run(sys.executable, script, tmp_path / "native.npz", *files)

    python = conda_python("3.12", platform)
    tags = [f"--platform=manylinux{glibc}_{architecture}" for glibc in ("_2_28", "2014")]
    pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--python-version=3.12"]
    run(*pip, *tags, "--target", site, f"{wheel_for(packages, architecture)}[openslide]")
    prefix = on_glibc_2_28(architecture, python.parents[1] / "lib")
    with Daemon(prefix=prefix, program=site / "bin/tilecache", PYTHONPATH=str(site)) as daemon:
        variables = {"PYTHONPATH": site, "TILECACHE_SOCKET": daemon.socket}
        machine = run(*prefix, python, script, tmp_path / "found.npz", *files, env=variables)
    assert machine == f"{architecture} glibc 2.28\n"

    found, native = (np.load(tmp_path / name) for name in ("found.npz", "native.npz"))
    assert found.files == native.files and len(found.files) > 10
    assert [name for name in native.files if found[name].tobytes() != native[name].tobytes()] == []


def install(python, folder, *requirements):
    """Make a fresh environment, and return its interpreter."""
    run(python, "-m", "venv", folder / "env")
    run(folder / "env/bin/pip", "install", "--only-binary=numpy,pillow", *requirements)
    return folder / "env/bin/python"


@slow
@pytest.mark.parametrize(
    ("version", "others"),
    [
        (OLDEST, "numpy==1.22.* pillow==9.1.* tqdm==4.60.* typing-extensions==4.5.*"),
        (OLDEST, "numpy>=2"),
        ("3.12", "numpy<2"),
        (NEWEST, "numpy>=2"),
    ],
)
def test_the_core_works_with_each_python_and_numpy(
    packages, files, tmp_path, free_socket, version, others
):
    python = install(
        conda_python(version), tmp_path, wheel_for(packages, "x86_64"), *others.split()
    )
    options = {"cwd": tmp_path, "env": {"TILECACHE_SOCKET": free_socket, "HOME": tmp_path}}
    assert "patches/s" in run(python, "-m", "tilecache.demo", "--patches=500", **options)
    script = Path(__file__).with_name("read_samples.py")
    run(python, script, "found.npz", files[0], **options)
    run(sys.executable, script, "native.npz", files[0], cwd=tmp_path)
    found, native = (np.load(tmp_path / name) for name in ("found.npz", "native.npz"))
    assert all(np.array_equal(found[name], native[name]) for name in native.files)


def first_example(page, heading):
    """The first block of Python below a heading of the manual, after any changes that it shows."""
    section = (ROOT / page).read_text().split(f"{heading}\n", 1)[1]
    language, code = re.search(r"(?ms)^```(python|diff)\n(.*?)^```$", section).groups()
    return re.sub(r"(?m)^(-.*\n|[+ ])", "", code) if language == "diff" else code


@slow
@pytest.mark.parametrize(
    ("extra", "page", "heading"),
    [
        ("openslide", "docs/migrating.md", "## From OpenSlide"),
        ("torch", "README.md", "# tilecache"),
        ("monai", "docs/volumes.md", "## MONAI"),
        ("torchio", "docs/volumes.md", "## TorchIO"),
        ("wsidata", "docs/migrating.md", "## From LazySlide and wsidata"),
    ],
)
def test_each_extra_alone_runs_its_first_example(
    packages, sample, tmp_path, free_socket, extra, page, heading
):
    write_cohort(tmp_path)
    shutil.copy(sample.path, tmp_path / "slide.svs")
    voxels = np.random.default_rng(0).integers(2, size=(100, 100, 100), dtype="u1")
    for name in ("t1", "labels"):
        nib.save(nib.Nifti1Image(voxels, np.eye(4)), tmp_path / f"{name}.nii.gz")
    (tmp_path / "example.py").write_text(first_example(page, heading))
    try:
        python = install(
            conda_python("3.13"), tmp_path, f"{wheel_for(packages, 'x86_64')}[{extra}]"
        )
        run(python, "example.py", cwd=tmp_path, env=os.environ | {"TILECACHE_SOCKET": free_socket})
    finally:
        # An environment with PyTorch takes gigabytes.
        shutil.rmtree(tmp_path / "env")
