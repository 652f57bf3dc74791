"""Volumes have the values that nibabel and NumPy read."""

import gzip
import pickle
import re

import nibabel as nib
import numpy as np
import pytest
from support import corpus
from support.pixels import box, same

import tilecache


def voxels(shape, dtype="float32"):
    return np.random.default_rng(0).uniform(0, 120, shape).astype(dtype)


def check(volume, expected):
    """Compare a volume with `expected`, whose axes are (i, j, k, channels)."""
    rng, shape = np.random.default_rng(0), expected.shape[:3]
    assert volume.shape == (expected.shape[3], *shape)
    for _ in range(12):
        origin, size = rng.integers(-9, shape), rng.integers(1, 70, 3)
        same(volume.read(origin, size), np.moveaxis(box(expected, origin, size, 0), 3, 0))
    same(volume.read((0, 0, 0), shape), np.moveaxis(expected, 3, 0))


def check_against_nibabel(path, cache=tilecache):
    image, volume = nib.load(path), cache.open_volume(path)
    values = np.asarray(image.dataobj)
    if values.dtype.names:
        values = np.stack([values[name] for name in values.dtype.names], axis=-1)
    scaled = (image.dataobj.slope, image.dataobj.inter) != (1, 0)
    values = values.astype("float32" if scaled else values.dtype.newbyteorder("="))
    check(volume, values.reshape(*values.shape[:3], -1))
    np.testing.assert_allclose(volume.affine, image.affine, atol=1e-6)
    np.testing.assert_allclose(volume.spacing, nib.affines.voxel_sizes(image.affine), atol=1e-6)


@pytest.mark.parametrize("path", corpus("nifti/*"))
def test_the_corpus_equals_nibabel(path):
    check_against_nibabel(path)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.hdr", "a.img.gz"])
@pytest.mark.parametrize(
    ("kind", "order", "dtype", "shape"),
    [
        (nib.Nifti1Image, "<", "float32", (70, 45, 101)),
        (nib.Nifti1Image, ">", "int16", (33, 70, 50, 3)),
        (nib.Nifti2Image, "<", "uint8", (1, 70, 50, 1, 2)),
        (nib.Nifti2Image, ">", "float64", (40, 33, 49)),
    ],
)
def test_nifti_equals_nibabel(tmp_path, name, kind, order, dtype, shape):
    header = kind.header_class(endianness=order)
    header.set_data_dtype(dtype)
    nib.save(kind(voxels(shape, dtype), np.diag([-1, 2, 3, 1]), header), tmp_path / name)
    check_against_nibabel(tmp_path / name)


@pytest.mark.parametrize(("sform", "qform"), [(1, 1), (0, 1), (2, 0), (0, 0)])
def test_the_affine_and_the_scale_match_nibabel(tmp_path, sform, qform):
    image = nib.Nifti1Image(voxels((9, 8, 7)), None, dtype="int16")
    rotated = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, 1, 2) * [2, 3, -4], [5, 6, 7])
    image.header.set_qform(rotated, qform)
    image.header.set_sform(np.diag([7, 8, 9, 1]), sform)
    nib.save(image, tmp_path / "a.nii")
    assert nib.load(tmp_path / "a.nii").dataobj.slope != 1
    check_against_nibabel(tmp_path / "a.nii")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("dtype", "shape"), [(">i4", (50, 60, 70)), ("<f4", (2, 20, 40, 55))])
def test_npy_equals_numpy(tmp_path, order, dtype, shape):
    values = voxels(shape, dtype)
    np.save(tmp_path / "a.npy", np.asarray(values, order=order))
    expected = np.moveaxis(values.astype(dtype[1:]).reshape(-1, *shape[-3:]), 0, 3)
    check(tilecache.open_volume(tmp_path / "a.npy"), expected)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_volume_may_be_larger_than_the_arena(make_cache, tmp_path, name):
    nib.save(nib.Nifti1Image(voxels((130, 120, 110)), np.eye(4)), tmp_path / name)
    check_against_nibabel(tmp_path / name, make_cache("2MiB"))


def test_batches_prefetch_and_pickles(tmp_path):
    np.save(tmp_path / "a.npy", values := voxels((50, 60, 70)))
    volume = pickle.loads(pickle.dumps(tilecache.open_volume(tmp_path / "a.npy")))
    origins = np.random.default_rng(0).integers(-5, 50, (7, 3))
    expected = np.stack([box(values, origin, (8, 9, 10), -1)[None] for origin in origins])
    assert tilecache.prefetch(volume, origins, (8, 9, 10)) == 7
    same(tilecache.read_batch(volume, origins, (8, 9, 10), fill=-1), expected)
    batches = tilecache.batches(volume, origins, (8, 9, 10), batch_size=3, fill=-1)
    same(np.concatenate(list(batches)), expected)
    with pytest.raises(tilecache.TileCacheError, match="use open_volume"):
        tilecache.open(tmp_path / "a.npy")


def random_key(rng, shape):
    def part(side):
        ends = [
            None if rng.random() < 0.3 else int(rng.integers(-side - 2, side + 2)) for _ in "ab"
        ]
        return [
            slice(*ends),
            slice(*ends, int(rng.choice([-100, -3, -1, 2, 7, 97]))),
            int(rng.integers(-side, side)),
            rng.integers(-side, side, 3).tolist(),
            rng.integers(side, size=(2, 1)),
        ][rng.choice(5, p=[0.35, 0.25, 0.2, 0.1, 0.1])]

    parts = [part(side) for side in shape]
    first, last = sorted(rng.integers(5, size=2))
    key = [*parts[:first], ..., *parts[last:]] if rng.random() < 0.4 else parts[:last]
    if rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def test_a_volume_slices_as_numpy_does(tmp_path):
    values = voxels((3, 200, 40, 110), "int16")
    nib.save(nib.Nifti1Image(np.moveaxis(values, 0, 3), np.eye(4)), tmp_path / "a.nii.gz")
    volume, rng = tilecache.open_volume(tmp_path / "a.nii.gz"), np.random.default_rng(0)
    keys = [1, ..., (), [], True, (0, False), np.s_[0, 10:74, 20:84, 0:32], (2, 3, 4, np.int8(-5))]
    keys += [(values[..., 0] > 118, 3), (..., values[0, 0] > 110), np.uint8([2, 0, 2])]
    for key in keys + [random_key(rng, values.shape) for _ in range(300)]:
        found, expected = volume[key], values[key]
        assert type(found) is type(expected), key
        same(np.asarray(found), np.asarray(expected))
    for key in [3, (0, -201), (0,) * 5, 1.5, "a", (..., ...), [0, 3], [True], np.s_[::0]]:
        with pytest.raises((IndexError, ValueError)) as from_numpy:
            values[key]
        with pytest.raises(from_numpy.type, match=re.escape(str(from_numpy.value))):
            volume[key]
    assert np.array([volume, volume]).shape == (2,)


def test_a_slice_reads_only_the_bricks_that_it_touches(tmp_path, daemon):
    np.save(tmp_path / "a.npy", values := voxels((5, 400, 64, 96)))
    cache = daemon.connect()
    key = np.s_[3, ::399, :9, :9]
    same(cache.open_volume(tmp_path / "a.npy")[key], values[key])
    assert cache.stats()["tiles_decoded"] == 2


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("a.nii", lambda data: data[:-1], "truncated"),
        ("a.nii.gz", lambda data: gzip.compress(data)[:-999], "truncated|cut"),
        ("a.nii.gz", lambda data: gzip.compress(data[:-999]), "truncated|cut"),
        ("a.nii.gz", lambda data: gzip.compress(data, 0).replace(data[-8:], bytes(8)), "corrupt"),
    ],
)
def test_a_damaged_volume_is_an_error_even_at_its_start(tmp_path, name, damage, message):
    data = nib.Nifti1Image(voxels((40, 40, 100)), np.eye(4)).to_bytes()
    (tmp_path / name).write_bytes(damage(data))
    with pytest.raises(tilecache.DamagedFileError, match=f"{name}: .*({message})"):
        tilecache.open_volume(tmp_path / name).read((0, 0, 0), 4)


def test_a_header_pairs_with_the_image_file_of_the_same_compression(tmp_path):
    for value, name in enumerate(["a.img", "a.img.gz"]):
        nib.save(nib.Nifti1Pair(np.full((4, 4, 4), value, "i2"), np.eye(4)), tmp_path / name)
    for value, name in enumerate(["a.hdr", "a.hdr.gz"]):
        assert (tilecache.open_volume(tmp_path / name).read((0, 0, 0), 4) == value).all()


@pytest.mark.parametrize("name", ["a.npy", "fortran.npy", "a.nii"])
def test_slices_and_cubes_of_a_volume_larger_than_the_arena(name, tmp_path):
    values = np.random.default_rng(0).integers(2**31, size=(2, 70, 260, 230), dtype="i4")
    if name == "a.nii":
        nib.save(nib.Nifti1Image(np.moveaxis(values, 0, -1), np.eye(4)), tmp_path / name)
    else:
        np.save(tmp_path / name, np.asfortranarray(values) if name[0] == "f" else values)
    random = np.random.default_rng(1)
    with tilecache.in_process("8MiB") as cache:
        volume = cache.open_volume(tmp_path / name)
        # A slice across the file's slowest axis takes two tiles a channel, and not all its bricks.
        key = np.s_[:, 5] if name == "a.npy" else np.s_[:, :, :, 5]
        np.testing.assert_array_equal(volume[key], values[key])
        assert cache.stats()["tiles_decoded"] == (4 if name == "a.npy" else 2)
        for _ in range(60):
            size = random.choice([1, 1, 3, 20, 70], 3)
            start = random.integers(np.subtract(values.shape[1:], size) + 1)
            key = (
                random.choice([0, slice(None)]),
                *map(slice, start.tolist(), (start + size).tolist()),
            )
            for _ in range(2):
                np.testing.assert_array_equal(volume[key], values[key])


def test_a_full_arena_takes_parts_of_a_brick_until_it_is_reused(tmp_path):
    np.save(tmp_path / "a.npy", values := np.random.default_rng(0).random((256, 64, 96), "f4"))
    with tilecache.in_process("4MiB") as cache:
        volume = cache.open_volume(tmp_path / "a.npy")
        volume[0, 32:]
        assert cache.stats()["evictions"]

        def misses(corner):
            before = cache.stats()["misses"]
            key = tuple(slice(at, at + 16) for at in corner)
            np.testing.assert_array_equal(volume[(0, *key)], values[key])
            return cache.stats()["misses"] - before

        assert [misses(corner) for corner in [(0, 0, 0), (0, 0, 0), (16, 0, 0)]] == [1, 0, 1]
        corners = np.random.default_rng(0).integers(17, size=(60, 3)).tolist()
        assert sum(map(misses, corners)) < 40 and not any(map(misses, corners))


def test_a_volume_with_very_long_rows_opens(tmp_path):
    values = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", (1, 200, 6_000_000))
    values[0, 199, -1] = 7
    values.flush()
    assert tilecache.open_volume(tmp_path / "a.npy")[0, 0, 199, -2:].tolist() == [0, 7]


@pytest.mark.parametrize("name", ["a.npy", "a.nii.gz"])
@pytest.mark.parametrize("depth", [1, 3])
def test_a_thin_volume_fills_its_slots(name, depth, tmp_path):
    values = np.random.default_rng(0).random((500, 760, depth), "f4")
    if name == "a.npy":
        np.save(tmp_path / name, values)
    else:
        nib.save(nib.Nifti1Image(values, np.eye(4)), tmp_path / name)
    with tilecache.in_process() as cache:
        np.testing.assert_array_equal(cache.open_volume(tmp_path / name)[0], values)
        assert cache.stats()["slots_used"] <= 2.5 * values.nbytes / (192 << 10)
