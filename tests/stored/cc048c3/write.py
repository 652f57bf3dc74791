"""Wrote this folder, under release cc048c3. Later releases must not run it again.

Each stored object comes with what it gave then. Paths start with `ORIGIN`, which a test replaces
with a folder whose name is as long.
"""

import itertools
import json
import os
import pickle
import shutil
from pathlib import Path

import nibabel
import numpy as np
import torch
import torchio as tio
from monai import transforms as T
from PIL import Image
from support.cohort import box, ellipse, feature, stained, write_geojson
from support.daemon import Daemon
from support.dicom import write_dicom, write_instance
from support.ndpi import LONG, page, write_ndpi_pages
from support.pixels import DEFLATE, YCBCR_JPEG, padded, whole, write_pyramid
from support.stored import DISK_HOST, ORDERS, ORIGIN, STEPS, grid, square
from support.vendors import write_mrxs, write_scn
from support.web import Web

import tilecache
import tilecache.monai
import tilecache.openslide
import tilecache.torchio
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

HERE = Path(__file__).parent
FILES = Path(ORIGIN)
PIXELS = stained(ellipse(256, 192), noise=0)


def write_files():
    FILES.mkdir(parents=True)
    write_pyramid(FILES / "a.svs", PIXELS, tile=64, codec=YCBCR_JPEG)
    write_mrxs(FILES / "a.mrxs", PIXELS[:128, :128], overlap=4)
    write_scn(FILES / "a.scn", PIXELS)
    write_dicom(FILES / "exact/a.dcm", PIXELS[:150, :250])
    for step in STEPS:
        level = padded(square()[::step, ::step], 64, 255)
        write_instance(FILES / f"padded/{step}.dcm", level, mpp=step / 4, codec="lossless")
    # The JPEG of the small level is a row higher than its tags say.
    small = page(PIXELS[::4, ::4], 10, tags={257: (LONG, [47]), 278: (LONG, [47])})
    write_ndpi_pages(FILES / "a.ndpi", [page(PIXELS, 40, interval=64), small])

    labels = (square()[..., :1] < 128).astype("u1")
    write_pyramid(FILES / "square.tif", padded(labels, 64), tile=64, steps=(1,), codec=DEFLATE)
    write_geojson(FILES / "square.geojson", feature([box(384, 256, 512, 384)]))
    write_pyramid(FILES / "oblong.tif", PIXELS[:64, :, 1:2] // 200, steps=(1,), codec=DEFLATE)
    Image.fromarray(PIXELS[::4, ::4, 1] // 200).save(FILES / "mask.png")
    inner, outer = feature([box(80, 60, 120, 90)], "in"), feature([box(20, 20, 100, 150)], "out")
    write_geojson(FILES / "a.geojson", inner, outer)
    voxels = np.arange(12**3, dtype="i2").reshape(12, 12, 12)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), FILES / "image.nii.gz")
    nibabel.save(nibabel.Nifti1Image((voxels > 999).astype("u1"), np.eye(4)), FILES / "label.nii")


def handles():
    slide = tilecache.open(FILES / "a.svs")
    slides = {name: tilecache.open(FILES / name) for name in ("a.mrxs", "a.scn", "a.ndpi", "exact")}
    slides |= {
        "a.svs": slide,
        "with an mpp": tilecache.open(FILES / "a.svs", mpp=2, srgb=True),
        "stretched mask": tilecache.open(FILES / "oblong.tif", mask_of=slide),
        "annotations": tilecache.open_annotations(FILES / "a.geojson", slide, {"in": 1, "out": 2}),
    }
    return {
        name: (each, [each.read_region((16, 8), level, 96 >> level) for level in (0, 1)])
        for name, each in slides.items()
    }


def padded_dicom():
    slide = tilecache.open(FILES / "padded")
    labels = padded((square()[..., :1] < 128).astype("u1"), 64)
    return {
        "slide": slide,
        "drop-in": tilecache.openslide.OpenSlide(str(FILES / "padded/1.dcm")),
        "annotations": tilecache.open_annotations(FILES / "square.geojson", slide),
        "mask": tilecache.open(FILES / "square.tif", mask_of=slide),
        "dataset": PatchDataset(slide, [(320, 192)], 64, 2, masks=labels[::2, ::2]),
    }


def slide_datasets():
    options = {"masks": FILES / "mask.png", "slide_labels": ["x"], "tissue": "otsu"}
    dataset = PatchDataset.from_grid(FILES / "a.svs", 16, mpp=2, **options)
    endless = RandomPatches(FILES / "a.svs", 16, **options)
    loader = PatchLoader(dataset, 4, shuffle="blocks", seed=1, window="1MiB")
    stored = {}
    for name, each in {"PatchDataset": dataset, "RandomPatches": endless, "loader": loader}.items():
        stored[name] = each, [part.numpy() for part in next(iter(pickle.loads(pickle.dumps(each))))]
    return stored


def volume_datasets():
    keys = {"image": str(FILES / "image.nii.gz"), "label": str(FILES / "label.nii")}
    load = T.LoadImaged(list(keys), ensure_channel_first=True)
    crop = T.RandCropByPosNegLabeld(list(keys), "label", 4)
    subject = tio.Subject(image=tio.ScalarImage(keys["image"]), label=tio.LabelMap(keys["label"]))
    store = {"cache_dir": FILES / "prepared"}
    return {
        "volume": tilecache.open_volume(keys["image"]),
        "monai": tilecache.monai.CacheDataset([keys], [load, crop], **store),
        "torchio": tilecache.torchio.PatchDataset([subject], 2, tio.UniformSampler(4)),
        "prepared": tilecache.torchio.PatchDataset([subject], 2, tio.UniformSampler(4), **store),
        "grid": tilecache.torchio.GridSampler(subject, 6),
    }


def loader_states():
    def take(batches, count):
        return [places.tolist() for _, places in itertools.islice(batches, count)]

    states = {}
    for name, make in ORDERS.items():
        torch.manual_seed(0)
        loader = make(grid(FILES))
        loader.set_epoch(2)
        take(batches := iter(loader), 3)
        states[name] = {"state": loader.state_dict(), "next": take(batches, 1)}
    loader = ORDERS["in order"](grid(FILES))
    batches = (batch for _, own in loader.by_slide() for batch in own)
    take(batches, 3)
    states["by slide"] = {"state": loader.state_dict(), "next": take(batches, 1)}
    return states


def disk_cache():
    os.utime(FILES / "a.svs", (0, 0))
    os.environ["TILECACHE_DISK"] = str(FILES / "disk")
    with Web(FILES, address=DISK_HOST) as web, Daemon() as daemon:
        whole(daemon.connect().open(f"{web.url}/a.svs"))
    next((FILES / "disk").iterdir()).rename(HERE / "disk")
    (FILES / "disk").rmdir()


write_files()
for write in (handles, padded_dicom, slide_datasets, volume_datasets):
    (HERE / f"{write.__name__}.pickle").write_bytes(pickle.dumps(write()))
lines = (f"{json.dumps(name)}: {json.dumps(state)}" for name, state in loader_states().items())
(HERE / "loader_states.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
disk_cache()
shutil.move(FILES, HERE / "files")
