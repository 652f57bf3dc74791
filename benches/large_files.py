"""The time and the peak memory of loading large annotations, tables and masks."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import job
import numpy as np
import slides
from PIL import Image

import tilecache

CELLS = 500_000
ROWS = 10_000_000
MASK_SIDE = 20_000


def write_cells(path: Path, side: int) -> None:
    """Write a GeoJSON file like QuPath's export of cells, each with a nucleus and measurements."""
    rng = np.random.default_rng(0)
    turns = np.linspace(0, 2 * np.pi, 25)
    circle = np.column_stack([np.cos(turns), np.sin(turns)])
    with path.open("w") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for number, middle in enumerate(rng.uniform(0, side, (CELLS, 2))):
            cell, nucleus = (
                {"type": "Polygon", "coordinates": [(middle + radius * circle).round(2).tolist()]}
                for radius in (12, 6)
            )
            properties = {
                "objectType": "cell",
                "classification": {"name": ("Tumor", "Stroma")[number % 2], "color": [200, 0, 0]},
                "measurements": {f"Nucleus: feature {n}": 0.1234 for n in range(20)},
            }
            shapes = {"geometry": cell, "nucleusGeometry": nucleus}
            feature = {"type": "Feature", **shapes, "properties": properties}
            file.write("," * bool(number) + json.dumps(feature))
        file.write("]}")


def write_table(path: Path, side: int) -> None:
    labels = ["invasive ductal carcinoma", "normal", "ductal carcinoma in situ"]
    with path.open("w") as file:
        file.write("slide,x,y,label\n")
        file.writelines(f"a,{n % side},{n // side},{labels[n % 3]}\n" for n in range(ROWS))


def write_mask(path: Path, _side: int) -> None:
    blobs = np.random.default_rng(0).integers(0, 4, (200, 200), "u1")
    Image.fromarray(blobs).resize((MASK_SIDE, MASK_SIDE), Image.Resampling.NEAREST).save(path)


FILES: dict[str, Callable[[Path, int], None]] = {
    "cells.geojson": write_cells,
    "patches.csv": write_table,
    "mask.png": write_mask,
}


def mebibytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def load(path: Path) -> tuple[float, float, float]:
    """Seconds until the first item, and the process's MiB before loading and at its peak."""
    from tilecache.torch import PatchDataset

    with job.daemon(256):
        before, began = mebibytes("VmRSS"), time.perf_counter()
        if path.suffix == ".csv":
            PatchDataset.from_csv(path, 224)[0]
        else:
            PatchDataset(path.with_name("a.svs"), [(0, 0)], 224, masks=path)[0]
        return time.perf_counter() - began, before, mebibytes("VmHWM")


def main() -> None:
    [slide] = slides.mosaics("rgb.svs", 1, None)
    with tilecache.in_process() as cache:
        side = cache.open(slide).dimensions[0]
    print(f"{'':<16}{'MB':>8}{'seconds':>10}{'MiB before':>12}{'at the peak':>13}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.svs").symlink_to(slide)
        for name, write in FILES.items():
            write(path := Path(folder, name), side)
            seconds, before, peak = job.alone(load, path)
            size = path.stat().st_size / 1e6
            print(f"{name:<16}{size:>8.0f}{seconds:>10.1f}{before:>12.0f}{peak:>13.0f}", flush=True)


if __name__ == "__main__":
    main()
