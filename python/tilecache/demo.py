"""An epoch of random patches of tissue, read by workers: `python -m tilecache.demo [FOLDER]`."""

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

from ._arguments import Array
from ._cohort import Cohort
from ._places import placings
from ._tissue import Tissue

_SIZE = 224
_BATCH = 64
_slides: list[tilecache.Slide] = []


def _generate(folder: str) -> str:
    paths = [os.path.join(folder, f"slide-{number}.svs") for number in range(4)]
    beside = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    print(f"No slides were named: generating {len(paths)}.", flush=True)
    subprocess.run([shutil.which("tilecache", path=beside) or "tilecache", "generate", *paths])
    return folder


def _sample(places: list[str], total: int) -> Array:
    """Fills `_slides`, and gives rows of (slide number, x, y). What cannot be used is left out."""
    cohort = Cohort(places, None, skip_bad=True)
    [placing] = placings(_SIZE, 0, None, 0.5)
    cohort.suit(placing)
    each = -(-total // max(len(cohort.slides), 1))

    def draw(slide: tilecache.Slide, tissue: Tissue | None) -> Array:
        placing.try_reading(slide, tissue)
        return placing.random(slide, tissue, 0, each)

    found = cohort.in_tissue(cohort.tissue_sources("otsu"), placing, draw)
    empty = [at for at, locations in found.items() if not len(locations)]
    cohort.note_empty(empty, placing.why_empty)
    for reason in cohort.skipped.values():
        print(f"skipped: {reason}", file=sys.stderr)
    found = {at: locations for at, locations in found.items() if len(locations)}
    if not found:
        raise tilecache.TileCacheError("there is no slide to read")
    _slides.extend(cohort.slides[at] for at in found)
    rows = np.column_stack([np.arange(len(found)).repeat(each), np.concatenate([*found.values()])])
    return np.resize(np.random.default_rng(0).permutation(rows), (total, 3))


def _read(rows: Array) -> tuple[int, list[str]]:
    """A worker reads a batch. Returns its size, and the errors of its patches."""
    slides = [_slides[number] for number in rows[:, 0]]
    batch = tilecache.read_batch(slides, rows[:, 1:], _SIZE, on_error="fill")
    return len(rows), [str(error) for error in batch.errors.values()]


def _memory(pids: set[int]) -> int:
    """Summed proportional set size in MiB, which counts shared pages once."""
    lines = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) // 1024


def _show(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = "#" * (40 * done // total)
        end = "\n" if done == total else ""
        print(f"\r[{bar:<40}] {done:,}/{total:,} patches", end=end, file=sys.stderr, flush=True)


def _epoch(rows: Array, workers: int) -> int:
    """Returns the number of patches that could not be read."""
    total = len(rows)
    print(f"Reading {total:,} random {_SIZE} px patches of {len(_slides)} slides", end=" ")
    print(f"from their tissue, with {workers} workers.", flush=True)
    jobs = [rows[first : first + _BATCH] for first in range(0, total, _BATCH)]
    done, errors, before = 0, [], tilecache.stats()
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        began = time.perf_counter()
        for count, failed in pool.imap_unordered(_read, jobs):
            done += count
            errors += failed
            _show(done, total)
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
    parser.add_argument(
        "slides", nargs="*", help="folders, globs or slides; with none, some are made"
    )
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
