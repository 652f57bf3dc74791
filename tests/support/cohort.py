"""Synthetic slides with tissue on glass, and their annotations."""

import json

import numpy as np

from .pixels import DEFLATE, write_pyramid

GLASS = (242, 241, 243)
EOSIN = (215, 130, 180)


def ellipse(width, height, middle=(0.45, 0.5), radii=(0.3, 0.35)):
    y, x = np.ogrid[:height, :width]
    across = ((x + 0.5) / width - middle[0]) / radii[0]
    down = ((y + 0.5) / height - middle[1]) / radii[1]
    return across**2 + down**2 < 1


def stained(tissue, stain=EOSIN, glass=GLASS, noise=2.0, seed=0):
    """Glass that darkens to one side, with grainy tissue on it."""
    rng = np.random.default_rng(seed)
    shade = np.linspace(0, -12, tissue.shape[1])[:, None]
    grain = rng.normal(0, 5, (*tissue.shape, 1)) * tissue[..., None]
    colours = np.where(tissue[..., None], stain, glass) + shade + grain
    return (colours + rng.normal(0, noise, colours.shape)).clip(0, 255).astype("uint8")


def write_slide(path, size=(900, 700), seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_pyramid(path, stained(ellipse(*size), seed=seed), **{"codec": DEFLATE} | options)


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def feature(rings, name=None, kind="Polygon"):
    classification = {"classification": {"name": name, "color": [200, 0, 0]}} if name else {}
    return {
        "type": "Feature",
        "geometry": {"type": kind, "coordinates": rings},
        "properties": {"objectType": "annotation", **classification},
    }


def write_geojson(path, *features):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def write_cohort(folder):
    """A folder sorted by class, with a corrupt slide, one with no mpp, and unrelated files."""
    slides = folder / "slides"
    names = ["normal/a.svs", "normal/b.svs", "tumour/c.svs", "tumour/e.tif"]
    for seed, name in enumerate(names):
        write_slide(slides / name, seed=seed, mpp=None)
        outline = feature([box(200 + 20 * seed, 200, 500, 450)], "Tumor")
        write_geojson(folder / "annotations" / f"{name[-5]}.geojson", outline)
    (slides / "tumour/d.svs").write_bytes((slides / "tumour/c.svs").read_bytes()[:100])
    (slides / "labels.csv").write_text("slide,label\n")
    (slides / "normal/._a.svs").write_bytes(b"\0\5\26\7")
    return slides
