"""Compares tilecache's wsidata reader with wsidata's own OpenSlide reader, on each slide named."""

import pickle
import sys

import numpy as np
import wsidata
from torch.utils.data import DataLoader

import tilecache
import tilecache.wsidata


def same(found, expected):
    # Between pixels, and for JPEG 2000, a grey level may round the other way.
    assert found.shape == expected.shape and found.dtype == expected.dtype
    assert np.abs(found.astype(int) - expected).max() <= 2


for path in sys.argv[1:]:
    assert wsidata.open_wsi(path, store=None).reader.name == "openslide"
    ours, theirs = (
        wsidata.open_wsi(path, store=None, reader=name) for name in ("tilecache", "openslide")
    )
    assert ours.reader.name == "tilecache" and ours.properties == theirs.properties
    height, width = ours.properties.shape
    for level in range(ours.properties.n_level):
        for x, y in [(0, 0), (width // 2, height // 2), (width - 50, height - 50)]:
            same(*(wsi.read_region(x, y, 128, 96, level) for wsi in (ours, theirs)))
    same(*(wsi.reader.get_thumbnail(100) for wsi in (ours, theirs)))
    assert set(ours.reader.associated_images) == set(theirs.reader.associated_images)
    for name in theirs.reader.associated_images:
        same(*(wsi.reader.associated_images[name] for wsi in (ours, theirs)))
    copy = pickle.loads(pickle.dumps(ours.reader))
    same(copy.get_region(9, 9, 64, 64), theirs.read_region(9, 9, 64, 64))

    # LazySlide extracts features from this dataset.
    before, batches = tilecache.stats()["patches"], []
    for wsi in (ours, theirs):
        spec = wsidata.TileSpec.from_wsidata(wsi, 64)
        corners = np.array([(width // 2 + 64 * step, height // 2) for step in range(4)])
        wsidata.io.add_tiles(wsi, "tiles", corners, spec, tissue_ids=[0] * 4)
        batches.append(next(iter(DataLoader(wsi.ds.tile_images(), 4, num_workers=1)))["image"])
    same(*(batch.numpy() for batch in batches))
    assert tilecache.stats()["patches"] == before + 4
print(len(sys.argv) - 1)
