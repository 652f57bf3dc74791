"""The cost of reading a .nii.gz, and the variants of gzip that must work."""

import gzip
import shutil

import nibabel as nib
import numpy as np
import pytest
from support.daemon import Daemon
from support.pixels import same

import tilecache


def noise(shape, dtype="i2"):
    return np.random.default_rng(0).integers(200, size=shape).astype(dtype)


def nifti(values):
    return nib.Nifti1Image(values, np.eye(4)).to_bytes()


def write(path, values):
    path.write_bytes(gzip.compress(nifti(values), 1))
    return path


def times_read(cache, path):
    return cache.stats()["file_bytes"] / path.stat().st_size


@pytest.mark.parametrize("shape", [(128, 128, 200, 1), (32, 32, 20, 400)])
def test_one_pass_checks_the_file_and_fills_its_bricks(tmp_path, shape):
    path = write(tmp_path / "a.nii.gz", values := noise(shape))
    with Daemon("256MiB") as daemon:
        cache = daemon.connect()
        volume = cache.open_volume(path)
        same(volume[:, 9, 9, 15], values[9, 9, 15])
        same(volume[...], np.moveaxis(values, 3, 0))
        assert times_read(cache, path) < 1.1


def test_a_series_that_outgrows_the_arena_is_inflated_at_most_twice(tmp_path):
    path = write(tmp_path / "a.nii.gz", values := noise((32, 32, 20, 600)))
    with Daemon("4MiB") as daemon:
        cache = daemon.connect()
        same(cache.open_volume(path).read((0, 0, 0), 8), np.moveaxis(values[:8, :8, :8], 3, 0))
        assert times_read(cache, path) < 2.1


def test_seek_points_last_across_a_cohort(tmp_path):
    values = np.zeros((128, 128, 480), "i2")
    values[:, :4] = noise((128, 4, 480))
    path = write(tmp_path / "a.nii.gz", values)
    with Daemon("8MiB") as daemon:
        cache = daemon.connect()
        volumes = [
            cache.open_volume(shutil.copy(path, tmp_path / f"{n}.nii.gz")) for n in range(120)
        ]
        cache.read_batch(volumes, [(0, 0, 0)] * len(volumes), 8)
        before = times_read(cache, path)
        for volume in volumes[:40]:
            same(volume[0, :8, :8, 440:448], values[:8, :8, 440:448])
        assert (times_read(cache, path) - before) / 40 < 0.2


def in_members(data, size):
    return b"".join(gzip.compress(data[at : at + size], 1) for at in range(0, len(data), size))


@pytest.mark.parametrize(
    "compress",
    [
        lambda data: in_members(data, 65280) + gzip.compress(b""),
        lambda data: gzip.compress(data[:100]) + gzip.compress(data[100:], 0),
        lambda data: gzip.compress(data, 1) + bytes(5000),
        lambda data: gzip.compress(data + b"more than the header counts", 1),
    ],
    ids=["bgzip", "cut in the header", "padded with zeros", "longer"],
)
@pytest.mark.parametrize("memory", ["2MiB", "64MiB"])
def test_any_gzip_gives_the_same_voxels(tmp_path, compress, memory):
    values = noise((130, 100, 150))
    (tmp_path / "a.nii.gz").write_bytes(compress(nifti(values)))
    with tilecache.in_process(memory) as cache:
        volume = cache.open_volume(tmp_path / "a.nii.gz")
        for k in (140, 0, 70):
            same(volume[0, ..., k : k + 10], values[..., k : k + 10])


def test_colours_that_lie_side_by_side(tmp_path):
    values = noise((90, 100, 110, 3), "u1")
    path = write(tmp_path / "a.nii.gz", values.view([(name, "u1") for name in "RGB"])[..., 0])
    same(tilecache.open_volume(path)[::-1], np.moveaxis(values, 3, 0)[::-1])


def test_a_slice_may_be_larger_than_what_is_inflated_at_a_time(tmp_path):
    values = np.zeros((2100, 2100, 2), "f4")
    values[::7, ::5] = noise((300, 420, 2))
    volume = tilecache.open_volume(write(tmp_path / "a.nii.gz", values))
    same(volume[0, -99:, 1950:], values[-99:, 1950:])


def test_a_file_that_fails_its_checksum_leaves_no_brick(tmp_path, daemon):
    data = bytearray(gzip.compress(nifti(noise((128, 128, 200))), 0))
    data[-99] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(data)
    cache = daemon.connect()
    volume = cache.open_volume(tmp_path / "a.nii.gz")
    for k in (0, 60, 199):
        with pytest.raises(tilecache.DamagedFileError, match="corrupt"):
            volume[0, 0, 0, k]
    assert cache.stats()["slots_used"] == 0
    assert times_read(cache, tmp_path / "a.nii.gz") < 1.1
