"""TileCacheWSIReader against MONAI's OpenSlide reader."""

import numpy as np
import pytest
from monai.data import (
    DataLoader,
    MaskedPatchWSIDataset,
    OpenSlideWSIReader,
    PatchWSIDataset,
    SlidingPatchWSIDataset,
)
from support.pixels import same

from tilecache.monai import TileCacheWSIReader

READERS = (TileCacheWSIReader, OpenSlideWSIReader)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (PatchWSIDataset, {"patch_size": (40, 64), "patch_level": 1}),
        (SlidingPatchWSIDataset, {"patch_size": (300, 500), "patch_level": 0, "overlap": 0.25}),
        (MaskedPatchWSIDataset, {"patch_size": 16, "patch_level": 0, "mask_level": 1}),
    ],
)
def test_datasets_give_the_same_patches(sample, kind, options):
    places = [(10, 1901), (803, 402)] if kind is PatchWSIDataset else [None]
    data = [
        {"image": str(sample.path), "label": 1} | ({"location": at} if at else {}) for at in places
    ]
    found, expected = (kind(data, reader=reader, **options) for reader in READERS)
    assert len(found) == len(expected) > 1
    picks = np.linspace(0, len(found) - 1, 6, dtype=int).tolist()
    for index, batch in zip(picks, DataLoader(found, sampler=picks, num_workers=1), strict=True):
        same(batch["image"][0].numpy(), expected[index]["image"].numpy())
        for key in ("location", "size", "level", "path"):
            assert np.all(found[index]["image"].meta[key] == expected[index]["image"].meta[key])
    assert found.backend != "openslide"


@pytest.mark.parametrize("options", [{"mpp": 2}, {"power": 20, "mode": "RGBA", "channel_dim": -1}])
def test_readers_take_the_same_options(sample, options):
    readers = [reader(**options) for reader in READERS]
    patches = [each.get_data(each.read(sample.path), (8, 16), (9, 30))[0] for each in readers]
    same(*patches)
    same(*(each.get_wsi_at_mpp(each.read(sample.path), 3) for each in readers))
