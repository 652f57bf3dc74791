"""OME-Zarr, compared with zarr-python."""

import json
import pickle
import shutil

import numcodecs
import numpy as np
import pytest
import zarr
from support import corpus
from support.daemon import command
from support.ome_zarr import multiscale, write_group, write_image, write_labels, write_rgb
from support.pixels import crops, picture, places, same, whole
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

import tilecache
import tilecache.openslide
from tilecache.torch import PatchDataset, PatchLoader

PIXELS = picture(300, 200)
SHARDED = {"chunks": (1, 32, 32), "shards": (3, 128, 128)}
BIG_ENDIAN = {"serializer": BytesCodec(endian="big")}
STORAGE = {
    **{
        f"0.4 Blosc {name}": (
            "0.4",
            {
                "compressors": numcodecs.Blosc(name, shuffle=shuffle, blocksize=4096),
                "chunks": (1, 150, 170),
            },
        )
        for shuffle, name in [(0, "blosclz"), (1, "lz4"), (2, "zstd"), (1, "zlib"), (1, "lz4hc")]
    },
    "0.4 zstd": ("0.4", {"compressors": numcodecs.Zstd(checksum=True)}),
    "0.4 gzip": ("0.4", {"compressors": numcodecs.GZip(), "chunks": (2, 99, 64)}),
    "0.4 zlib in Fortran order": (
        "0.4",
        {"compressors": numcodecs.Zlib(), "order": "F", "chunks": (3, 50, 64)},
    ),
    "0.4 nested": (
        "0.4",
        {"compressors": None, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    ),
    "0.5 zstd": ("0.5", {"compressors": ZstdCodec(), "chunks": (3, 512, 512)}),
    "0.5 prime chunks": ("0.5", {"chunks": (1, 97, 263)}),
    "0.5 gzip, big-endian": ("0.5", {"compressors": GzipCodec(), **BIG_ENDIAN}),
    "0.5 checksums": ("0.5", {"compressors": [Crc32cCodec(), BloscCodec(), Crc32cCodec()]}),
    "0.5 transposed": (
        "0.5",
        {"filters": [TransposeCodec(order=(1, 2, 0))], "chunks": (3, 40, 50)},
    ),
    "0.5 dotted": ("0.5", {"chunk_key_encoding": {"name": "default", "separator": "."}}),
    "0.5 sharded": ("0.5", SHARDED),
    "0.5 index first": (
        "0.5",
        {"chunks": (1, 32, 32), "shards": {"shape": (1, 64, 96), "index_location": "start"}},
    ),
}


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("name", STORAGE)
def test_every_kind_of_storage(cache, tmp_path, name, dtype):
    pixels, (version, options) = picture(300, 200, dtype=dtype), STORAGE[name]
    slide = cache.open(write_rgb(tmp_path / "a.zarr", pixels, version, **options))
    assert (slide.format, slide.mpp, slide.level_downsamples) == ("ome-zarr", 0.5, (1, 2))
    # Small patches come first, so that they are decoded in part, before and after verification.
    for location in places(pixels, 12):
        same(slide.read_region(location, 0, 20, fill=7), crops(pixels, [location], (20, 20), 7)[0])
    same(whole(slide), pixels)
    same(whole(slide, 1), pixels[::2, ::2])


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("?", True),
        ("i1", -3),
        (">u2", 258),
        ("<i4", -7),
        ("u8", 2**63 + 1),
        ("f4", np.nan),
        (">f8", -1.5),
    ],
)
@pytest.mark.parametrize("options", [{}, {"shards": (128, 128)}])
def test_an_absent_chunk_is_the_fill_value(tmp_path, version, dtype, fill, options):
    values = np.full((200, 300), fill, dtype)
    values[70:90, 70:90] = np.arange(20) % 2
    options = options if version == "0.5" else {}
    path = write_image(tmp_path / "a.zarr", values, "yx", version, (1,), fill_value=fill, **options)
    assert len([file for file in (path / "0").rglob("[0-9]*") if file.is_file()]) == 1
    found = whole(tilecache.open(path), fill=0)[..., 0]
    np.testing.assert_array_equal(found, values.astype(found.dtype))
    assert found.dtype == ("u1" if dtype == "?" else np.dtype(dtype).newbyteorder("="))


@pytest.mark.parametrize("axes", ["tczyx", "zyxc", "tyx", "cxy"])
def test_channels_come_last_and_slices_and_times_are_planes(tmp_path, axes):
    sizes = {"t": 2, "c": 5, "z": 3, "y": 70, "x": 90}
    values = np.random.default_rng(0).integers(999, size=[sizes[name] for name in axes], dtype="u2")
    chunks = [{"y": 32, "x": 48}.get(name, 2) for name in axes]
    slide = tilecache.open(write_image(tmp_path / "a.zarr", values, axes, chunks=chunks))
    full = axes + "".join(name for name in "tzc" if name not in axes)
    values = values.reshape(values.shape + (1,) * (5 - len(axes)))
    planes = np.einsum(f"{full}->tzyxc", values).reshape(-1, 70, 90, slide.channels)
    assert slide.planes == len(planes)
    for number, plane in enumerate(planes):
        same(whole(slide, plane=number), plane)


def arrays_of(group):
    image = group.attrs.get("ome", group.attrs)["multiscales"][0]
    axes = "".join(axis["name"] for axis in image["axes"])
    for dataset in image["datasets"]:
        values = group[dataset["path"]][...]
        full = axes + "".join(name for name in "tzc" if name not in axes)
        yield np.einsum(f"{full}->tzyxc", values.reshape(values.shape + (1,) * (5 - len(axes))))


@pytest.mark.parametrize("path", corpus("ome-zarr/*.zarr", "ome-zarr/*.zarr/labels/*[a-z]i"))
def test_the_corpus_equals_zarr_python(path):
    root = zarr.open_group(path, mode="r")
    is_one = "multiscales" in root.attrs.get("ome", root.attrs)
    for number, group in enumerate([root] if is_one else [root["0"], root["1"]]):
        slide, levels = tilecache.open(path, image=number), list(arrays_of(group))
        assert (slide.image_count, slide.level_count) == (1 if is_one else 2, len(levels))
        for level, values in enumerate(levels):
            # A level with fewer slices repeats them.
            step = levels[0].shape[1] // values.shape[1]
            for z in range(slide.planes):
                same(whole(slide, level, plane=z), values[0, z // step])


@pytest.mark.parametrize("path", corpus("zarr/*.zarr"))
def test_the_corpus_shards_equal_zarr_python(tmp_path, path):
    with pytest.raises(tilecache.UnsupportedFormatError, match="bare Zarr array"):
        tilecache.open(path)
    write_group(tmp_path / "a.zarr", {"multiscales": [multiscale("zyx", [1])]})
    (tmp_path / "a.zarr/0").symlink_to(path)
    slide = tilecache.open(tmp_path / "a.zarr")
    for z, plane in enumerate(zarr.open_array(path, mode="r")[...]):
        same(whole(slide, plane=z)[..., 0], plane)


@pytest.mark.parametrize(
    ("unit", "scale", "mpp"),
    [
        ("nanometer", 250, 0.25),
        ("millimeter", 0.002, 2),
        ("µm", 0.5, 0.5),
        (None, 1, None),
        ("pixel", 1, None),
    ],
)
def test_the_mpp_comes_from_the_units(tmp_path, unit, scale, mpp):
    image = multiscale("cyx", (1, 3), scale / 2, unit)
    image["coordinateTransformations"] = [{"type": "scale", "scale": [1, 2, 2]}]
    slide = tilecache.open(write_rgb(tmp_path / "a.zarr", PIXELS, steps=(1, 3), image=image))
    assert slide.mpp == pytest.approx(mpp)
    # The sizes' ratio is 200 / 67 along y.
    assert slide.level_downsamples == pytest.approx((1, 3))


def test_earlier_versions_and_levels_that_state_no_scale(tmp_path):
    image = {"datasets": [{"path": "0"}, {"path": "1"}]}
    values = np.moveaxis(PIXELS, -1, 0)[None, :, None]
    nested = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    path = write_image(tmp_path / "a", values, "tczyx", "0.2", image=image, **nested)
    # Chunks were nested from 0.2 on, before an array had a field to say so.
    edit_json(path / "0/.zarray", lambda metadata: metadata.pop("dimension_separator"))
    slide = tilecache.open(path)
    assert (slide.mpp, slide.level_downsamples) == (None, (1, 2))
    same(whole(slide), PIXELS)


def test_metadata_as_they_are_really_saved(tmp_path):
    image = multiscale("cyx", (1, 2)) | {"name": 'not "NaN'}
    # SpatialData adds registrations to other coordinate systems.
    registration = {"type": "affine", "affine": np.eye(3, 4).tolist(), "output": {"name": "global"}}
    image["coordinateTransformations"] = [registration]
    path = write_rgb(tmp_path / "a.zarr", PIXELS, "0.4", image=image)
    channels = [{"label": "NaN", "window": {"min": -np.inf, "max": np.nan}}]
    edit_json(path / ".zattrs", lambda metadata: metadata.update(omero={"channels": channels}))
    (path / ".zattrs").write_text((path / ".zattrs").read_text(), "utf-8-sig")
    slide = tilecache.open(path)
    assert slide.mpp == 0.5
    assert slide.properties["ome-zarr.name"] == 'not "NaN'
    assert slide.properties["ome-zarr.channel[0].name"] == "NaN"


def named_systems(transformation):
    image = multiscale("cyx", [1])
    image["coordinateSystems"] = [{"name": "glass", "axes": image.pop("axes")}]
    image["datasets"][0]["coordinateTransformations"] = [transformation | {"output": "glass"}]
    return {"version": "0.6", "steps": [1], "image": image}


def test_version_0_6_is_read_if_it_has_a_plain_scale(tmp_path):
    steps = [
        {"type": "scale", "scale": [1, 2, 2]},
        {"type": "translation", "translation": [0, 1, 1]},
    ]
    options = named_systems({"type": "sequence", "transformations": steps})
    assert tilecache.open(write_rgb(tmp_path / "a.zarr", PIXELS, **options)).mpp == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            named_systems({"type": "affine", "affine": np.eye(3, 4).tolist()}),
            'transformation "affine"',
        ),
        ({"version": "0.9"}, 'version "0.9"'),
        ({"version": "0.4", "compressors": numcodecs.BZ2()}, 'codec "bz2"'),
        ({"version": "0.4", "filters": [numcodecs.Delta("u1")]}, 'codec "delta"'),
        ({"compressors": [GzipCodec(), ZstdCodec()]}, "second compressor"),
        ({"dtype": "f2"}, 'data type "float16"'),
        ({"dtype": "c8", "version": "0.4"}, 'data type "<c8"'),
    ],
)
def test_what_is_not_supported_is_named(tmp_path, options, cause):
    options = dict(options)
    path = write_rgb(tmp_path / "a.zarr", PIXELS.astype(options.pop("dtype", "u1")), **options)
    with pytest.raises(tilecache.UnsupportedFormatError, match=f"a.zarr.*{cause}"):
        tilecache.open(path)


def edit_json(path, change):
    change(metadata := json.loads(path.read_text()))
    path.write_text(json.dumps(metadata))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": [3, 2**40, 9]}, "dimension is too large"),
        ({"chunks": [3, 2**32, 2**32]}, "chunk's size in bytes is too large"),
        ({"shape": [9999, 9, 9]}, "channels is too large"),
        ({"chunks": [0, 9, 9]}, "corrupt"),
        ({"chunks": [9, 9]}, "do not fit its 3 dimensions"),
        ({"fill_value": "many"}, "fill value"),
        ({"dtype": "<f4", "fill_value": "0xaéa"}, "fill value"),
    ],
)
def test_bad_metadata_is_named(tmp_path, change, cause):
    path = write_rgb(tmp_path / "a.zarr", PIXELS, "0.4")
    edit_json(path / "0/.zarray", lambda metadata: metadata.update(change))
    with pytest.raises(tilecache.TileCacheError, match=f"a.zarr.*{cause}"):
        tilecache.open(path)


def test_a_tile_cannot_cost_unbounded_decoding(tmp_path):
    path = write_rgb(tmp_path / "a.zarr", PIXELS, "0.4", steps=[1])
    edit_json(path / "0/.zarray", lambda metadata: metadata.update(chunks=[500_000, 32, 32]))
    with pytest.raises(tilecache.TileCacheError, match="chunks under a tile is too large"):
        whole(tilecache.open(path))


def test_the_metadata_of_all_images_share_one_limit(tmp_path):
    path = write_rgb(tmp_path / "a.zarr/0", PIXELS, "0.4")
    edit_json(path / ".zattrs", lambda metadata: metadata.update(comment="x" * 2**20))
    write_group(path.parent, {"well": {"images": [{"path": "0"}] * 20}}, "0.4")
    with pytest.raises(tilecache.TileCacheError, match="images' metadata is too large"):
        tilecache.open(path.parent)


def test_a_level_cannot_lie_outside_its_group(tmp_path):
    path = write_rgb(tmp_path / "a.zarr", PIXELS, "0.4")
    edit_json(path / ".zattrs", lambda it: it["multiscales"][0]["datasets"][1].update(path="../b"))
    with pytest.raises(tilecache.DamagedFileError, match="outside its group"):
        tilecache.open(path)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_series_wells_and_plates(tmp_path, version):
    images = [PIXELS[:50, :60], PIXELS]
    write_group(tmp_path / "series.zarr", {"bioformats2raw.layout": 3}, version)
    write_group(tmp_path / "plate.zarr", {"plate": {"wells": [{"path": "A/1"}]}}, version)
    write_group(
        tmp_path / "plate.zarr/A/1", {"well": {"images": [{"path": n} for n in "01"]}}, version
    )
    for root in (tmp_path / "series.zarr", tmp_path / "plate.zarr/A/1"):
        for number, pixels in enumerate(images):
            write_rgb(root / str(number), pixels, version)
        with pytest.warns(UserWarning, match="image=1"):
            same(whole(tilecache.open(root)), images[0])
        for slide in (tilecache.open(root, image=1), tilecache.open(root / "1")):
            same(whole(slide), PIXELS)
    with pytest.raises(tilecache.UnsupportedFormatError, match="plate of wells"):
        tilecache.open(tmp_path / "plate.zarr")


def test_a_store_goes_wherever_a_slide_does(tmp_path):
    paths = [
        write_rgb(tmp_path / name, PIXELS, version)
        for name, version in [("a.ome.zarr", "0.4"), ("b", "0.5")]
    ]
    assert tilecache.find_slides(tmp_path) == list(map(str, paths))
    for path in (*paths, f"{paths[0]}/", paths[1] / "zarr.json"):
        same(whole(pickle.loads(pickle.dumps(tilecache.open(path)))), PIXELS)
    image = tilecache.openslide.OpenSlide(paths[0]).read_region((10, 20), 0, (30, 40))
    same(np.asarray(image)[..., :3], PIXELS[20:60, 10:40])
    assert "2 readable (2 ome-zarr)" in command("info", "--verify", tmp_path).stdout
    for slides in (tmp_path, paths, paths[0], paths[1]):
        dataset = PatchDataset.from_grid(slides, 50, mpp=1.0)
        same(
            next(iter(PatchLoader(dataset, 1)))[0].numpy().transpose(1, 2, 0),
            PIXELS[:100:2, :100:2],
        )


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_labels_are_masks(tmp_path, version):
    labels = [(picture(300, 200, seed=seed)[..., 0] // 64).astype("u4") for seed in (1, 2)]
    paths = [write_rgb(tmp_path / f"{name}.ome.zarr", PIXELS, version) for name in "ab"]
    masks = [
        write_labels(path, "tumour", own, version) for path, own in zip(paths, labels, strict=True)
    ]
    slide = tilecache.open(paths[0])
    same(whole(tilecache.open(masks[0], mask_of=slide))[..., 0], labels[0])
    for given in (masks, f"{tmp_path}/*.zarr/labels/tumour", f"{tmp_path}/*.zarr/labels"):
        dataset = PatchDataset.from_grid(tmp_path, 200, masks=given)
        for (_, mask), own in zip(dataset, labels, strict=True):
            assert (np.asarray(mask).squeeze() == own[:, :200]).all()
    _, mask = PatchDataset.from_grid(slide, 200, masks=masks[1])[0]
    assert (np.asarray(mask).squeeze() == labels[1][:, :200]).all()

    write_labels(paths[0], "stroma", labels[1], version)
    with pytest.raises(tilecache.InvalidArgumentError, match="tumour.*stroma.*open one"):
        tilecache.open(paths[0] / "labels", mask_of=slide)


def test_labels_that_start_elsewhere_are_refused(tmp_path):
    path, image = write_rgb(tmp_path / "a.zarr", PIXELS), multiscale("yx", [1])
    image["datasets"][0]["coordinateTransformations"] += [
        {"type": "translation", "translation": [9, 9]}
    ]
    labels = write_labels(path, "part", PIXELS[:100, :150, 0], steps=[1], image=image)
    with pytest.raises(tilecache.UnsupportedFormatError, match="another translation"):
        PatchDataset.from_grid(path, 50, masks=labels)


def test_labels_of_another_area_are_refused(tmp_path):
    path = write_rgb(tmp_path / "a.zarr", PIXELS)
    part = write_labels(path, "part", PIXELS[:100, :150, 0])
    with pytest.raises(tilecache.UnsupportedFormatError, match="span 75 µm.*spans 150 µm"):
        tilecache.open(part, mask_of=tilecache.open(path))
    image = multiscale("yx", [1], mpp=1.0)
    coarse = write_labels(path, "coarse", PIXELS[::2, ::2, 0] // 64, steps=[1], image=image)
    mask = tilecache.open(coarse, mask_of=tilecache.open(path))
    same(whole(mask)[::2, ::2, 0], PIXELS[::2, ::2, 0] // 64)


def test_a_group_does_not_hide_the_slides_in_its_folder(tmp_path):
    write_group(tmp_path, {})
    paths = [write_rgb(tmp_path / name, PIXELS) for name in ("a.zarr", "b.zarr")]
    assert tilecache.find_slides(tmp_path) == list(map(str, paths))


def first_chunk(path):
    return min(file for file in (path / "0").rglob("*0") if file.is_file())


@pytest.mark.parametrize("name", [name for name in STORAGE if "512" not in str(STORAGE[name])])
def test_an_unreadable_chunk_is_an_error(tmp_path, name):
    version, options = STORAGE[name]
    path = write_rgb(tmp_path / "a.zarr", PIXELS, version, **options)
    stored = (chunk := first_chunk(path)).read_bytes()
    for damaged in (b"", stored[:9], stored[: len(stored) // 4], bytes(len(stored) + 1)):
        chunk.write_bytes(damaged)
        slide = tilecache.open(path)
        with pytest.raises(tilecache.DamagedFileError, match=r"a.zarr: level 0, tile \("):
            whole(slide)
        same(slide.read_region((280, 180), 0, 20), PIXELS[180:, 280:])
    chunk.unlink()
    chunk.mkdir()
    with pytest.raises(tilecache.TileCacheError, match="directory"):
        whole(tilecache.open(path))
    chunk.rmdir()
    chunk.symlink_to("not-fetched")
    with pytest.raises(tilecache.TileCacheError, match="link to a missing file"):
        whole(tilecache.open(path))


def test_a_folder_of_chunks_that_is_a_broken_link_is_an_error(tmp_path):
    path = write_rgb(tmp_path / "a.zarr", PIXELS)
    shutil.rmtree(path / "0/c/1")
    (path / "0/c/1").symlink_to("not-mounted")
    with pytest.raises(tilecache.TileCacheError, match="link to a missing file"):
        whole(tilecache.open(path))


@pytest.mark.parametrize("name", ["zarr.json", "0/zarr.json", "1/zarr.json"])
def test_truncated_metadata(tmp_path, name):
    path = write_rgb(tmp_path / "a.zarr", PIXELS)
    stored = (path / name).read_bytes()
    for length in range(0, len(stored), 50):
        (path / name).write_bytes(stored[:length])
        with pytest.raises(tilecache.DamagedFileError, match=f"{name}: it is truncated"):
            tilecache.open(path)


def mostly_absent(path, side, value):
    """A store of `side` x `side` chunks, of which one near the corner is present."""
    group = write_group(path, {"multiscales": [multiscale("yx", [1])]})
    array = group.create_array("0", shape=(16 * side,) * 2, chunks=(16, 16), dtype="u1")
    array[16:32, 16:32] = value
    return array


@pytest.mark.parametrize("side", [10, 1000])
def test_a_chunk_that_is_rewritten_gives_its_new_pixels(cache, tmp_path, side):
    array = mostly_absent(tmp_path / "a.zarr", side, 1)
    for value in (1, 2, 0, 3):
        array[16:32, 16:32] = value
        slide = cache.open(tmp_path / "a.zarr")
        assert (slide.read_region((16, 16), 0, 16) == value).all()
    # A copy of the handle shares its tiles, however large the store is.
    decoded = cache.stats()["tiles_decoded"]
    assert (cache.read_batch(pickle.loads(pickle.dumps(slide)), [(16, 16)], 16) == 3).all()
    if side == 10:
        cache.open(tmp_path / "a.zarr").read_region((16, 16), 0, 16)
    assert cache.stats()["tiles_decoded"] == decoded


@pytest.mark.parametrize("side", [10, 1000])
@pytest.mark.parametrize("gone", ["", "0"])
def test_a_store_that_has_gone_is_not_read_as_absent_chunks(tmp_path, side, gone):
    mostly_absent(tmp_path / "a.zarr", side, 1)
    slide = tilecache.open(tmp_path / "a.zarr")
    shutil.move(tmp_path / "a.zarr" / gone, tmp_path / "elsewhere")
    with pytest.raises((tilecache.FileChangedError, tilecache.NotFoundError), match="a.zarr"):
        slide.read_region((16, 16), 0, 16)


def test_stores_of_one_shape_have_different_fingerprints(tmp_path):
    paths = [write_rgb(tmp_path / f"{n}.zarr", picture(300, 200, seed=n)) for n in range(2)]
    saved = pickle.dumps(tilecache.open(paths[0]))
    shutil.rmtree(paths[0])
    paths[1].rename(paths[0])
    with pytest.raises(tilecache.FileChangedError):
        whole(pickle.loads(saved))
