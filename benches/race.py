"""Races slide readers on the same patches, the same cores and the same cache budget."""

import argparse
import contextlib
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import job
import numpy as np
import readers
import slides
from readers import SIZE, STORED, Form, Patch

SECONDS = 2.5


@dataclass(frozen=True)
class Workload:
    kind: str = "rgb.svs"
    files: int = 1
    #: Patches lie within this many pixels of the top left corner.
    reach: int = 2**31
    mib: int = 256
    in_order: bool = False
    #: Batches that each worker reads before the clock starts.
    warm_up: int = 0
    #: Whether patches are spread out so that no two touch the same chunk.
    apart: bool = False
    form: Form = STORED


WORKLOADS = {
    "cohort": Workload("small.svs", 3000, apart=True, form=Form(2, channels_first=True)),
    "many": Workload("small.svs", 3000, apart=True),
    "mpp": Workload(files=4, form=Form(2)),
    "mpp-opencv": Workload(files=4, form=Form(2, with_opencv=True)),
    "tcga": Workload("j2k.svs", 8, mib=64, form=Form(2)),
    "cold": Workload(files=4),
    "cold-ycbcr": Workload("ycbcr.tif", 4),
    "ten-times": Workload(reach=15000, mib=64, warm_up=4),
    "grid": Workload(in_order=True),
    "hot": Workload(reach=4000, warm_up=12),
    "philips": Workload("philips.tif", 100),
    "dicom": Workload("wsi.dcm", 100),
    "ndpi": Workload("hamamatsu.ndpi", 100),
    "mrxs": Workload("mirax.mrxs", 200),
    "mrxs-overlap": Workload("overlap.mrxs", 200),
    "mrxs-grid": Workload("unrepeated.mrxs", in_order=True),
    "scn": Workload("leica.scn", 200),
    "scn-grid": Workload("wide-leica.scn", 4, in_order=True),
    "bif": Workload("ventana.bif", 200),
    "bif-grid": Workload("wide-ventana.bif", 4, in_order=True),
}


def patches_of(load: Workload, paths: list[str]) -> list[Patch]:
    import tilecache

    with tilecache.in_process() as cache:
        opened = cache.open_many(paths)
    sizes = [slide.dimensions for slide in opened]
    span = SIZE * load.form.shrink
    if load.apart:
        return readers.patches_apart(sizes, opened[0].level_tile_sizes[0][0], span)
    sizes = [(min(width, load.reach), min(height, load.reach)) for width, height in sizes]
    if not load.in_order:
        return readers.random_patches(sizes, 200_000, span=span)
    return [
        (number, x, y)
        for number, (width, height) in enumerate(sizes)
        for y in range(0, max(height - SIZE, 1), SIZE)
        for x in range(0, max(width - SIZE, 1), SIZE)
    ]


def measure(
    name: str, load: Workload, paths: list[str], patches: list[Patch], count: int
) -> dict[str, float]:
    batches = readers.in_batches(patches)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        if name.startswith("tilecache"):
            stack.enter_context(job.daemon(load.mib))
        read = readers.open_reader(name, paths, load.mib, count, scratch, load.form)

        def work(rank: int, task: str) -> Any:
            if task == "sample":
                return np.stack(read(batches[0][:16]))
            if task == "warm up":
                return [len(read(batch)) for batch in batches[::-1][: load.warm_up]]
            done, deadline = 0, time.perf_counter() + SECONDS
            for batch in batches[rank::count]:
                done += len(read(batch))
                if time.perf_counter() > deadline:
                    break
            return done

        workers = stack.enter_context(job.Workers(count, work))
        workers.run("warm up")
        began = time.perf_counter()
        rate = sum(workers.run("race")) / (time.perf_counter() - began)
        mib, found = job.memory(), workers.run("sample")[0].astype(int)
        # Open only the sampled patches' slides, because OpenSlide caches 32 MiB for each slide.
        some = [paths[number] for number, _, _ in batches[0][:16]]
        reference = readers.open_reader("openslide-default", some, 1, 1, scratch, load.form)
        errors = np.abs(
            found - reference([(n, x, y) for n, (_, x, y) in enumerate(batches[0][:16])])
        )
        return {"rate": rate, "mib": mib, "diff": int(errors.max()), "mean": float(errors.mean())}


def race(
    load: Workload, paths: list[str], options: argparse.Namespace
) -> dict[str, dict[str, float]]:
    """Each reader's median results. Readers alternate, so that machine noise affects all alike."""
    patches = patches_of(load, paths)
    runs: dict[str, list[dict[str, float]]] = {n: [] for n in readers.installed(options.readers)}
    if load.form.shrink == 1:
        runs.pop("tilecache-fast", None)
    for _ in range(options.rounds):
        for name in list(runs):
            try:
                runs[name].append(job.alone(measure, name, load, paths, patches, options.workers))
            except Exception as error:
                print(f"{name} failed: {error!r}", file=sys.stderr)
                del runs[name]
    return {
        name: {key: statistics.median(row[key] for row in rows) for key in rows[0]}
        for name, rows in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="*", help="8-bit RGB slides; with none, some are made")
    parser.add_argument("--tissue", type=Path, help="a slide to make them of")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--readers", nargs="+", choices=readers.NAMES, default=readers.NAMES)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="a line of JSON for each workload")
    parser.add_argument("--plot", metavar="OUT.png")
    options = parser.parse_args()
    # Other readers keep a descriptor for each slide.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    results = {}
    for name in options.workloads or (
        ["mpp", "cold", "grid", "hot"] if options.slides else WORKLOADS
    ):
        load = WORKLOADS[name]
        own = options.slides if load.files > 1 else options.slides[:1]
        make = slides.mosaics if load.kind in slides.KINDS else slides.of_vendor
        paths = own or make(load.kind, load.files, options.tissue)
        results[name] = rows = race(load, paths, options)
        if options.json:
            print(json.dumps({"workload": name, **rows}), flush=True)
            continue
        others = [row["rate"] for reader, row in rows.items() if "tilecache" not in reader]
        print(
            f"\n{name:<22}{'patches/s':>10}{'vs others':>11}{'MiB':>8}{'max diff':>10}{'mean':>7}"
        )
        for reader, row in rows.items():
            ratio = f"{row['rate'] / max(others):.2f}x" if others else "-"
            line = f"{reader:<22}{row['rate']:>10.0f}{ratio:>11}{row['mib']:>8.0f}"
            print(f"{line}{row['diff']:>10.0f}{row['mean']:>7.2f}", flush=True)
    if options.plot:
        import plots

        plots.speed(results, options.plot)


if __name__ == "__main__":
    main()
