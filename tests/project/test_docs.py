"""The snippets of the manual run, each page's in order, in a folder of made-up files.

A `python` or `sh` block runs as it stands. In a `diff` block, the unmarked and added lines run.
"""

import re
import shutil
import sys

import h5py
import nibabel as nib
import numpy as np
import pytest
from support import BUILDS, ROOT, WSIDATA_PYTHON
from support.cohort import ellipse, write_cohort
from support.daemon import run
from support.multiplex import MARKERS, write_ome
from support.pixels import DEFLATE, write_pyramid
from support.web import Web

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
# Skip these commands: they run the tests themselves, or test_c.py and test_packages.py run them.
SET_UP = re.compile(r"(?m)^(scripts/|pip |cargo ).*\n")
# Stand-ins for what CI cannot start. Each runs the command that it is given.
PRELUDE = """set -e
srun() { "$@"; }
apptainer() { shift $(($# - 2)); "$@"; }
docker() { shift $(($# - 2)); "$@"; }
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
"""


@pytest.fixture
def files(sample, tmp_path, monkeypatch, free_socket, prefix):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECACHE_SOCKET", free_socket)
    monkeypatch.setenv("PREFIX", str(prefix))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    shutil.copytree(ROOT / "examples", "examples")
    (tmp_path / "train.py").write_text("import tilecache\ntilecache.open('a.svs').tile(0, 0, 0)")
    for name in ("slide", "a", "b"):
        (tmp_path / f"{name}.svs").symlink_to(sample.path)
        write_pyramid(tmp_path / f"{name}-mask.tif", sample.pixels[..., :1] // 99, codec=DEFLATE)
        with h5py.File(f"{name}.h5", "w") as file:
            file.create_dataset("coords", data=[[0, 0]]).attrs["patch_size"] = 256
    write_cohort(tmp_path)
    section = (100 + 900 * ellipse(400, 300)[..., None].repeat(len(MARKERS), -1)).astype("u2")
    write_ome("panel-a.ome.tif", section)
    write_ome("panel-b.ome.tif", section, MARKERS[::-1])
    (tmp_path / "cohort").symlink_to(".")
    (tmp_path / "patches.csv").write_text("slide,x,y,label\na.svs,0,0,tumour\n")
    voxels = np.random.default_rng(0).integers(2, size=(100, 100, 100), dtype="u1")
    for name in ("t1", "labels"):
        nib.save(nib.Nifti1Image(voxels, np.eye(4)), f"{name}.nii.gz")
    with Web(tmp_path) as bucket:
        monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.url)
        monkeypatch.setenv("TILECACHE_ANONYMOUS", "1")
        yield


@BUILDS
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, files, tmp_path):
    python = ""
    for language, code in BLOCK.findall(page.read_text()):
        assert language in ("python", "diff", "sh", "text", "rust", "yaml")
        if language == "sh":
            run("bash", "-c", PRELUDE + SET_UP.sub("", code))
        elif language in ("python", "diff"):
            python += re.sub(r"(?m)^(-.*\n|[+ ])", "", code) if language == "diff" else code
        elif language == "rust":
            # `cargo test` runs the crate's own copy.
            example = (ROOT / "client-lib/src/lib.rs").read_text()
            assert all(line in example for line in code.splitlines())
    (tmp_path / "page.py").write_text(python)
    run(WSIDATA_PYTHON if "import wsidata" in python else sys.executable, "page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_scripts_exist(page):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for script in re.findall(r"scripts/[\w.]*\w", text):
        assert (ROOT / script).exists(), script
