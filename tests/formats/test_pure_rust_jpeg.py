"""The `jpeg-decoder` back end, which replaces libjpeg-turbo in builds without cmake and nasm."""

import io

import numpy as np
import pytest
from PIL import Image
from support import BUILDS, ROOT
from support.daemon import Daemon, run
from support.pixels import edit_chunk, same, whole, write_streams

import tilecache

pytestmark = [pytest.mark.timeout(1800), BUILDS]


@pytest.fixture(scope="module")
def program():
    target = ROOT / "target/jpeg-decoder"
    features = ["--no-default-features", "--features=command,jpeg-decoder"]
    build = ["cargo", "build", "--locked", "--config=profile.dev.debug=0", f"--target-dir={target}"]
    run(*build, "-p", "tilecache-daemon", *features, cwd=ROOT)
    return target / "debug/tilecache"


@pytest.fixture(scope="module")
def cache(program):
    with Daemon(program=program) as daemon:
        yield daemon.connect()


def write_progressive(path, channels=3, subsampling=0):
    """The built-in decoder does not read progressive JPEG, so these tiles go to the back end."""

    def encode(tile):
        image = Image.fromarray(tile.squeeze())
        image.save(file := io.BytesIO(), "JPEG", progressive=True, subsampling=subsampling)
        return file.getvalue()

    write_streams(path, encode, "jpeg", channels, subsampling=[(1, 1), (2, 1), (2, 2)][subsampling])
    return path


def test_the_build_names_its_back_end(program):
    version = run(program, "--version")
    assert "jpeg-decoder" in version and "libjpeg-turbo" not in version


def test_baseline_streams_are_exact(cache, sample):
    same(cache.open(sample.path).read_region((0, 0), 0, 500), sample.pixels[:500, :500])


@pytest.mark.parametrize(("channels", "subsampling"), [(1, 0), (3, 0), (3, 1), (3, 2)])
def test_other_streams_are_within_four_grey_levels(cache, tmp_path, channels, subsampling):
    path = write_progressive(tmp_path / "a.tif", channels, subsampling)
    difference = whole(cache.open(path)).astype(int) - whole(tilecache.open(path))
    assert np.abs(difference).max() <= 4


def test_a_truncated_stream_is_an_error(cache, tmp_path):
    path = write_progressive(tmp_path / "a.tif")
    edit_chunk(path, "TileByteCounts", 0, lambda count: count // 2)
    with pytest.raises(tilecache.DamagedFileError, match="truncated or corrupt"):
        whole(cache.open(path))
