"""What release da52571 stored still opens. Its image handles have version 1.

`version-1.pickle` is the result of `objects` under that release, and `version-1-vendors.pickle` has
the slides that it opened from `write_vendor_files`.
"""

import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support.dicom import write_dicom
from support.ndpi import write_ndpi
from support.philips import write_philips
from support.pixels import (
    APERIO,
    DEFLATE,
    padded,
    picture,
    reduced,
    same,
    whole,
    write_pages,
    write_pyramid,
)
from support.vendors import write_mrxs, write_scn

import tilecache
import tilecache.openslide
from tilecache.torch import PatchDataset, PatchLoader

PIXELS = picture(320, 192)
STACK = picture(40, 30, 6).transpose(2, 0, 1)


def write_files(folder):
    write_pyramid(folder / "a.svs", PIXELS, codec=DEFLATE)
    write_pages(folder / "mask.tif", [PIXELS[::2, ::2, :1] // 99])
    write_pages(folder / "padded.tif", [PIXELS, reduced(padded(PIXELS[::2, ::2], 64))])
    tifffile.imwrite(folder / "stack.tif", STACK.reshape(3, 2, 30, 40), imagej=True)
    planes = [plane[::step, ::step] for plane in (PIXELS, PIXELS[::-1]) for step in (1, 4)]
    write_pages(folder / "planes.svs", planes, description=APERIO)
    np.save(folder / "a.npy", STACK.copy())


def write_vendor_files(folder):
    return [
        write_dicom(folder / "a.dcm", PIXELS),
        write_ndpi(folder / "a.ndpi", PIXELS, interval=64),
        write_philips(folder / "a.tif", PIXELS),
        write_scn(folder / "a.scn", PIXELS),
        write_mrxs(folder / "a.mrxs", picture(4 * 67, 4 * 67), overlap=0),
    ]


def objects(folder):
    masks = [folder / "mask.tif"]
    return {
        "slide": tilecache.open(folder / "a.svs", mpp=2),
        "padded": tilecache.open(folder / "padded.tif"),
        "stack": tilecache.open(folder / "stack.tif"),
        "planes": tilecache.open(folder / "planes.svs"),
        "volume": tilecache.open_volume(folder / "a.npy"),
        "drop-in": tilecache.openslide.OpenSlide(str(folder / "a.svs")),
        "dataset": PatchDataset.from_grid(folder / "a.svs", 64, masks=masks, slide_labels=["x"]),
    }


def varint(number):
    low = bytes([number & 127 | (128 if number > 127 else 0)])
    return low + varint(number >> 7) if number > 127 else low


def relocate_handle(saved, path):
    """Rewrite a version 1 handle with the path and the fingerprint of a copy of its file."""
    assert saved[:2] == b"\1\0"
    rest = saved[3 + saved[2] :]
    for _ in range(3):
        rest = rest.lstrip(bytes(range(128, 256)))[1:]
    status = path.stat()
    numbers = status.st_size, 2 * status.st_mtime_ns, zlib.crc32(path.read_bytes()[:4096])
    name = bytes(path)
    return saved[:2] + varint(len(name)) + name + b"".join(map(varint, numbers)) + rest


def load(name, folder):
    class RelocatingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            found = super().find_class(module, name)

            def restore(kind, cache, saved, path):
                return found(kind, cache, relocate_handle(saved, folder / Path(path).name), path)

            return restore if name == "_restore" else found

    with open(Path(__file__).with_name(name), "rb") as file:
        return RelocatingUnpickler(file).load()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    write_files(folder)
    return load("version-1.pickle", folder), objects(folder)


def test_handles_of_version_1(stored):
    old, _ = stored
    same(whole(old["slide"], 1), PIXELS[::4, ::4])
    assert (old["slide"].mpp, old["slide"].image_count) == (2, 1)
    same(old["volume"].read((0, 0, 0), STACK.shape)[0], STACK)
    same(np.asarray(old["drop-in"].read_region((0, 0), 0, (320, 192)))[..., :3], PIXELS)


def test_version_1_handles_keep_their_geometry(stored):
    old, new = stored
    old = pickle.loads(pickle.dumps(old))
    same(whole(old["padded"], 1), padded(PIXELS[::2, ::2], 64))
    same(whole(new["padded"], 1), PIXELS[::2, ::2])
    assert (old["stack"].planes, new["stack"].planes) == (6, 3)
    same(whole(old["stack"], plane=5)[..., 0], STACK[5])
    same(whole(old["planes"], 2), whole(new["planes"], plane=1))


def test_a_dataset_of_version_1(stored):
    [found], [expected] = (PatchLoader(each["dataset"], shuffle=True, seed=0) for each in stored)
    for column, expected_column in zip(found, expected, strict=True):
        same(column.numpy(), expected_column.numpy())
    assert stored[0]["dataset"].classes == ["x"]


def test_version_1_handles_of_vendor_formats(tmp_path):
    paths = write_vendor_files(tmp_path)
    for path, old in zip(paths, load("version-1-vendors.pickle", tmp_path), strict=True):
        for level in (0, 1):
            same(whole(old, level), whole(tilecache.open(path), level))
