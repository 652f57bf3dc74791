"""Large Zarr chunks, of which a patch fetches only the bytes or Blosc blocks that it needs."""

import numpy as np
import pytest
from support.ome_zarr import write_rgb
from support.pixels import crops, overwrite, picture, places, same, whole
from zarr.codecs import BloscCodec

import tilecache

CHUNK = (3, 1024, 1024)
BLOCKS = {"compressors": BloscCodec(cname="zstd", clevel=1, blocksize=1 << 16)}
STORAGE = {
    "uncompressed": {"compressors": None},
    "Blosc": BLOCKS,
    "Blosc, bit-shuffled": {"compressors": BloscCodec(cname="lz4", shuffle="bitshuffle")},
    "Blosc, stored": {"compressors": BloscCodec(clevel=0)},
    "Blosc, with a long table": {"compressors": BloscCodec(cname="zstd", clevel=1, blocksize=999)},
    "Blosc, sharded": BLOCKS | {"shards": (3, 1024, 2048)},
}


def write(folder, options, dtype="uint8"):
    pixels = picture(1100, 1024, dtype=dtype) // 8
    return write_rgb(folder / "a.zarr", pixels, steps=[1], chunks=CHUNK, **options), pixels


def check(slide, pixels):
    for location in places(pixels, 12):
        same(slide.read_region(location, 0, 99, fill=7), crops(pixels, [location], (99, 99), 7)[0])
    same(whole(slide), pixels)


def block_table(stream):
    size, block = np.frombuffer(stream, "<u4", 2, 4)
    return np.frombuffer(stream, "<u4", -(-int(size) // int(block)), 16)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("name", STORAGE)
def test_every_kind_of_storage(cache, tmp_path, name, dtype):
    path, pixels = write(tmp_path, STORAGE[name], dtype)
    check(cache.open(path), pixels)


def test_blocks_in_the_order_that_threads_finished_them(cache, tmp_path):
    path, pixels = write(tmp_path, BLOCKS)
    stream = (chunk := path / "0/c/0/0/0").read_bytes()
    starts, body = block_table(stream), b""
    moved, ends = starts.copy(), [*sorted(starts)[1:], len(stream)]
    end_of = dict(zip(sorted(starts), ends, strict=True))
    for number in np.random.default_rng(0).permutation(len(starts)):
        moved[number] = starts.min() + len(body)
        body += stream[starts[number] : end_of[starts[number]]]
    chunk.write_bytes(stream[:16] + moved.tobytes() + body)
    check(cache.open(path), pixels)


@pytest.mark.parametrize("name", STORAGE)
def test_a_truncated_chunk_is_an_error_even_for_a_patch_at_its_start(tmp_path, name):
    path, _ = write(tmp_path, STORAGE[name])
    stream = (chunk := path / "0/c/0/0/0").read_bytes()
    for length in (0, 10, 100, len(stream) // 2, len(stream) - 1):
        chunk.write_bytes(stream[:length])
        with pytest.raises(tilecache.DamagedFileError, match=r"level 0, tile \(0, 0\)"):
            tilecache.open(path).read_region((0, 0), 0, 8)


@pytest.mark.parametrize("offset", [0, 20, 2**31 - 1, 2**32 - 1])
def test_a_block_outside_its_stream_is_an_error(tmp_path, offset):
    path, _ = write(tmp_path, BLOCKS)
    overwrite(path / "0/c/0/0/0", 16, offset.to_bytes(4, "little"))
    with pytest.raises(tilecache.DamagedFileError, match="Blosc"):
        tilecache.open(path).read_region((0, 0), 0, 8)


def test_blocks_that_split_an_item_are_an_error(tmp_path):
    path, _ = write(tmp_path, BLOCKS, "uint16")
    overwrite(path / "0/c/0/0/0", 8, (2**16 + 1).to_bytes(4, "little"))
    with pytest.raises(tilecache.DamagedFileError, match="Blosc"):
        tilecache.open(path).read_region((0, 0), 0, 8)


@pytest.mark.parametrize("name", ["uncompressed", "Blosc", "Blosc, sharded"])
def test_a_patch_downloads_little_of_a_chunk_and_nothing_twice(web, cache, name):
    pixels = picture(2048, 4096, 1)
    options = STORAGE[name] | {"chunks": (1, 4096, 2048)}
    if "shards" in options:
        options["shards"] = (1, 4096, 4096)
    path = write_rgb(web.folder / "a.zarr", pixels, steps=[1], **options)
    slide = cache.open(f"{web.url}/a.zarr")
    web.forget()
    same(slide.read_region((900, 2000), 0, 99), pixels[2000:2099, 900:999])
    assert sum(web.sizes) < (path / "0/c/0/0/0").stat().st_size / 8
    requests = [(url, headers["Range"]) for url, headers in web.requests]
    assert len(requests) == len(set(requests))
