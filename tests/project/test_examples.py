"""The five jobs of `examples` run on a folder that has a corrupt slide, and one with no mpp."""

import re
import sys

import torch
from support import ROOT
from support.cohort import box, feature, write_geojson, write_slide
from support.daemon import run


def example(name, *arguments):
    return run(sys.executable, ROOT / f"examples/{name}.py", *arguments)


def test_classify(cohort):
    printed = example("classify", cohort)
    assert "['normal', 'tumour']" in printed and re.search(r"\d of [1-9]\d* validation", printed)


def test_pretrain(cohort):
    losses = [float(line.split()[-1]) for line in example("pretrain", cohort, "12").splitlines()]
    assert len(losses) == 12 and losses[-1] < losses[0]


def test_extract_features(cohort, tmp_path):
    (tmp_path / "b.svs.pt").touch()
    assert len(example("extract_features", cohort, tmp_path).splitlines()) == 3
    saved = torch.load(tmp_path / "e.tif.pt")
    assert saved["coords"].tolist() == [[224, 224], [448, 224], [224, 448]]
    assert saved["features"].shape == (3, 128)


def test_segment(tmp_path):
    write_slide(tmp_path / "slides/a.svs", (1600, 1100))
    write_geojson(tmp_path / "drawn/a.geojson", feature([box(0, 0, 1600, 1100)]))
    assert "100% of the pixels" in example("segment", tmp_path / "slides", tmp_path / "drawn")


def test_resume(cohort, tmp_path):
    whole = example("resume", cohort, tmp_path / "whole.pt")
    parts = [example("resume", cohort, tmp_path / "parts.pt", steps) for steps in ("1", "1", "9")]
    assert all(parts) and "".join(parts) == whole
