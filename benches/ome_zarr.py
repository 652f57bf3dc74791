"""Random patches of OME-Zarr slides, from tilecache, zarr-python and tensorstore."""

import argparse
import contextlib
import functools
import os
import shutil
import statistics
import time
from pathlib import Path
from typing import Any, Literal

import job
import numcodecs
import numpy as np
import readers
import slides
import zarr
from readers import SIZE, Patch, Read

SIDE, COPIES, MIB, SECONDS = 16384, 4, 256, 3
#: Each layout's version of Zarr, and its options. The first is bioformats2raw's default.
LAYOUTS: dict[str, tuple[Literal[2, 3], dict[str, Any]]] = {
    "blosc-1024": (2, {"chunks": (1, 1024, 1024), "compressors": numcodecs.Blosc("lz4")}),
    "blosc-256": (2, {"chunks": (1, 256, 256), "compressors": numcodecs.Blosc("lz4")}),
    "blosc-zstd-512": (2, {"chunks": (3, 512, 512), "compressors": numcodecs.Blosc("zstd")}),
    "gzip-512": (2, {"chunks": (1, 512, 512), "compressors": numcodecs.GZip()}),
    "zstd-1024": (3, {"chunks": (1, 1024, 1024)}),
    "zstd-256": (3, {"chunks": (3, 256, 256)}),
    "sharded-256": (3, {"chunks": (1, 256, 256), "shards": (3, 4096, 4096)}),
}
PEERS = ["zarr", "tensorstore", "tensorstore-cached"]
NAMES = [*PEERS, "tilecache", "tilecache-batch"]


def write_stores(layout: str, tissue: Path | None) -> list[str]:
    """Stores of the same pixels, whose files are linked, and are in the page cache."""
    folder = slides.FOLDER / (tissue.stem if tissue else "made-up")
    paths = [folder / f"{n}-{layout}.zarr" for n in range(COPIES)]
    if not paths[-1].exists():
        version, options = LAYOUTS[layout]
        level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1] * 3}]}
        ome = {"multiscales": [{"axes": [{"name": name} for name in "cyx"], "datasets": [level]}]}
        attributes = ome if version == 2 else {"ome": {"version": "0.5", **ome}}
        group = zarr.create_group(
            paths[0], zarr_format=version, attributes=attributes, overwrite=True
        )
        block = np.moveaxis(slides.tissue_block(tissue), -1, 0)
        pixels = np.pad(block, [(0, 0), *((0, SIDE - side) for side in block.shape[1:])], "wrap")
        group.create_array("0", data=pixels, **options)
        for path in paths[1:]:
            shutil.rmtree(path, ignore_errors=True)
            shutil.copytree(paths[0], path, copy_function=os.link)
    for path in filter(Path.is_file, paths[0].rglob("*")):
        path.read_bytes()
    return [str(path) for path in paths]


def open_peer(name: str, paths: list[str], mib: int) -> Read:
    """tensorstore reads a whole batch at once, which is its fastest way."""
    if name == "zarr":
        arrays: list[Any] = [zarr.open_array(f"{path}/0", mode="r") for path in paths]
        return lambda batch: [
            np.moveaxis(arrays[n][:, y : y + SIZE, x : x + SIZE], 0, -1) for n, x, y in batch
        ]
    import tensorstore

    pool = {"total_bytes_limit": mib << 20 if name.endswith("cached") else 0}
    context = tensorstore.Context({"cache_pool": pool})

    def open_store(path: str) -> Any:
        driver = "zarr3" if os.path.exists(f"{path}/zarr.json") else "zarr"
        spec = {"driver": driver, "kvstore": f"file://{path}/0/", "recheck_cached_data": False}
        return tensorstore.open(spec, context=context).result()

    def read(batch: list[Patch]) -> Any:
        futures = [stores[n][:, y : y + SIZE, x : x + SIZE].read() for n, x, y in batch]
        return [np.moveaxis(future.result(), 0, -1) for future in futures]

    stores = list(map(open_store, paths))
    return read


def measure(name: str, paths: list[str], count: int) -> float:
    batches = readers.in_batches(readers.random_patches([(SIDE, SIDE)] * len(paths), 100_000))

    # zarr-python and tensorstore have threads, so each worker opens its own stores.
    @functools.cache
    def reader(name: str) -> Read:
        if name in PEERS:
            return open_peer(name, paths, MIB // count)
        return readers.open_reader(name, paths, MIB, count, "")

    def work(rank: int, task: str) -> int:
        if task == "check":
            return int(np.array_equal(reader(name)(batches[-1]), reader("zarr")(batches[-1])))
        done, deadline = 0, time.perf_counter() + SECONDS
        for batch in batches[rank::count]:
            done += len(reader(name)(batch))
            if time.perf_counter() > deadline:
                break
        return done

    daemon = contextlib.nullcontext() if name in PEERS else job.daemon(MIB)
    with daemon, job.Workers(count, work) as workers:
        if not all(workers.run("check")):
            raise RuntimeError(f"the pixels of {name} differ from zarr-python's")
        began = time.perf_counter()
        return sum(workers.run("race")) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissue", type=Path, help="a slide to make the stores of")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--readers", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    names = readers.installed(options.readers)
    print(f"{'patches/s':<16}" + "".join(f"{name:>20}" for name in names))
    for layout in options.layouts:
        paths = write_stores(layout, options.tissue)
        # Readers alternate, so that machine noise affects all alike.
        rounds = range(options.rounds)
        runs = [
            [job.alone(measure, name, paths, options.workers) for name in names] for _ in rounds
        ]
        rates = dict(zip(names, map(statistics.median, zip(*runs, strict=True)), strict=True))
        best = max((rates[name] for name in PEERS if name in rates), default=1)
        cells = (f"{rate:.0f} ({rate / best:.2f}x)" for rate in rates.values())
        print(f"{layout:<16}" + "".join(f"{cell:>20}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
