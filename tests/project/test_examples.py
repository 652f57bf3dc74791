"""The jobs of `examples` run on a folder that has a corrupt slide, and one with no mpp."""

import re
import sys

import h5py
import numpy as np
import tifffile
from support import ROOT
from support.cohort import box, ellipse, feature, stained, write_geojson
from support.daemon import run
from support.pixels import write_pyramid

import tilecache


def example(name, *arguments):
    return run(sys.executable, ROOT / f"examples/{name}.py", *arguments)


def test_classify(cohort):
    printed = example("classify", cohort)
    assert "['normal', 'tumour']" in printed and re.search(r"\d of [1-9]\d* validation", printed)


def test_pretrain(cohort):
    losses = [float(line.split()[-1]) for line in example("pretrain", cohort, "12").splitlines()]
    assert len(losses) == 12 and losses[-1] < losses[0]


def test_extract_features(cohort, tmp_path):
    assert "4 slides have features, and 1 have none" in example(
        "extract_features", cohort, tmp_path
    )
    with h5py.File(tmp_path / "e.h5") as saved:
        assert saved["coords"][()].tolist() == [[224, 224], [448, 224], [224, 448]]
        assert saved["features"].shape == (3, 128)


def test_mil(cohort, tmp_path):
    assert "epoch 2" in example("mil", cohort, tmp_path)
    [heat_map] = tmp_path.glob("*.tif")
    probabilities = tifffile.imread(heat_map).sum(axis=-1)
    assert np.unique(probabilities.round(3)).tolist() == [0, 1]
    assert heat_map.with_suffix(".png").exists() and len([*tmp_path.glob("previews/*.png")]) == 3


def test_segment(tmp_path):
    """The annotated part has another stain, which the model learns to find."""
    tissue, drawn = ellipse(1600, 1100), np.zeros((1100, 1600), bool)
    drawn[400:700, 500:900] = True
    pixels = np.where(drawn[..., None], stained(tissue, stain=(130, 70, 170)), stained(tissue))
    (tmp_path / "slides").mkdir()
    slide = tilecache.open(write_pyramid(tmp_path / "slides/a.svs", pixels))
    write_geojson(tmp_path / "drawn/a.geojson", feature([box(500, 400, 900, 700)]))
    example("segment", tmp_path / "slides", tmp_path / "drawn", tmp_path / "out")
    mask = tilecache.open(tmp_path / "out/a.svs.mask.tif", mask_of=slide)
    found = mask.read_region((0, 0), 0, slide.dimensions)[..., 0] == 1
    assert (found & drawn).sum() / (found | drawn).sum() > 0.9


def test_resume(cohort, tmp_path):
    whole = example("resume", cohort, tmp_path / "whole.pt")
    parts = [example("resume", cohort, tmp_path / "parts.pt", steps) for steps in ("1", "1", "9")]
    assert all(parts) and "".join(parts) == whole
