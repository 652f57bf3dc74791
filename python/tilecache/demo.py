"""Reads an epoch of random tissue patches with worker processes, and reports speed and memory."""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tilecache

from ._cohort.cohort import Cohort
from ._cohort.placement import make_placings
from ._common.arguments import Array
from ._common.progress import progress_bar
from ._reading.tissue_mask import Tissue

_SIZE = 224
_BATCH = 64
_slides: list[tilecache.Slide] = []


def _generate(folder: str) -> str:
    paths = [os.path.join(folder, f"slide-{number}.svs") for number in range(4)]
    search_path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    print(f"No slides were named: generating {len(paths)}.", flush=True)
    subprocess.run([shutil.which("tilecache", path=search_path) or "tilecache", "generate", *paths])
    return folder


def _sample(sources: list[str], total: int) -> Array:
    """Open the usable slides into `_slides`, and return rows of (slide number, x, y)."""
    cohort = Cohort(sources, None, skip_bad=True)
    [placing] = make_placings(_SIZE, 0, None, 0.5)
    cohort.drop_unsuitable(placing)
    each = -(-total // max(len(cohort.slides), 1))

    slides = dict(cohort.slides)

    def draw(at: int, tissue: Tissue | None) -> Array:
        placing.check_readable(slides[at], tissue)
        return placing.random(slides[at], tissue, 0, each)

    found = cohort.map_tissue(cohort.tissue_sources("otsu"), None, placing, draw)
    empty = [at for at, locations in found.items() if not len(locations)]
    cohort.record_empty(empty, placing.why_empty)
    for reason in cohort.skipped.values():
        print(f"skipped: {reason}", file=sys.stderr)
    found = {at: locations for at, locations in found.items() if len(locations)}
    if not found:
        raise tilecache.TileCacheError("there is no slide to read")
    _slides.extend(cohort.slides[at] for at in found)
    rows = np.column_stack([np.arange(len(found)).repeat(each), np.concatenate([*found.values()])])
    return np.resize(np.random.default_rng(0).permutation(rows), (total, 3))


def _read(rows: Array) -> tuple[int, list[str]]:
    """Read one batch in a worker. Returns its size, and the errors of its patches."""
    slides = [_slides[number] for number in rows[:, 0]]
    batch = tilecache.read_batch(slides, rows[:, 1:], _SIZE, on_error="fill")
    return len(rows), [str(error) for error in batch.errors.values()]


def _read_mappings(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/smaps_rollup").read_text()
    except FileNotFoundError:
        # gVisor has only the longer form, in which a shared page counts for each process.
        return Path(f"/proc/{pid}/smaps").read_text()


def _memory(pids: set[int]) -> int:
    """The processes' total proportional set size in MiB, which counts shared pages once."""
    lines = "".join(map(_read_mappings, pids)).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) // 1024


def _epoch(rows: Array, workers: int) -> int:
    """Read all the rows and print the results. Returns the number of patches that failed."""
    total = len(rows)
    print(f"Reading {total:,} random {_SIZE} px patches of {len(_slides)} slides", end=" ")
    print(f"from their tissue, with {workers} workers.", flush=True)
    batches = [rows[first : first + _BATCH] for first in range(0, total, _BATCH)]
    errors, before = [], tilecache.stats()
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        began = time.perf_counter()
        with progress_bar("reading patches", total, sys.stderr.isatty()) as progress:
            for count, failed in pool.imap_unordered(_read, batches):
                errors += failed
                progress.update(count)
        seconds, stats = time.perf_counter() - began, tilecache.stats()
        children = {child.pid or 0 for child in multiprocessing.active_children()}
        memory = _memory({os.getpid(), stats["pid"], *children})
    hits, misses = (stats[name] - before[name] for name in ("hits", "misses"))
    print(f"{total / seconds:,.0f} patches/s, with {hits / max(hits + misses, 1):.0%} hits")
    print(f"{memory:,} MiB for the whole job: the workers, this process and the daemon,", end=" ")
    print(f"whose budget is {round(stats['arena_bytes'] / 2**20):,} MiB")
    if errors:
        print(f"{len(errors)} patches could not be read. The first: {errors[0]}", file=sys.stderr)
    return len(errors)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tilecache.demo", description=__doc__)
    about = "folders, globs or slides; by default, synthetic slides are generated"
    parser.add_argument("slides", nargs="*", help=about)
    parser.add_argument("--patches", type=_positive, default=20_000, help="default: %(default)s")
    parser.add_argument("--workers", type=_positive, default=4, help="default: %(default)s")
    arguments = parser.parse_args()
    os.environ.setdefault("TILECACHE_MEMORY", "256MiB")
    try:
        with tempfile.TemporaryDirectory() as folder:
            rows = _sample(arguments.slides or [_generate(folder)], arguments.patches)
            sys.exit(1 if _epoch(rows, arguments.workers) else 0)
    except (tilecache.TileCacheError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
