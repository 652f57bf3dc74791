"""An epoch of random patches, read by several workers: `python -m tilecache.demo [SLIDE...]`."""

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

_SIZE, _BATCH = 224, 64
_slides: list[tilecache.Slide] = []


def _generate(folder: str) -> list[str]:
    paths = [os.path.join(folder, f"slide-{number}.svs") for number in range(4)]
    beside = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    print(f"No slides were named: generating {len(paths)}.", flush=True)
    subprocess.run([shutil.which("tilecache", path=beside) or "tilecache", "generate", *paths])
    return paths


def _open(paths: list[str]) -> None:
    """Fills `_slides`. What cannot be used is reported and left out."""
    for path in map(Path, paths):
        for file in sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]:
            try:
                _slides.append(tilecache.open(file))
            except tilecache.DaemonError:
                raise
            except tilecache.TileCacheError as error:
                print(f"skipped: {error}", file=sys.stderr)
    if not _slides:
        raise tilecache.TileCacheError("there is no slide to read")


def _read(job: tuple[int, int]) -> tuple[int, list[str]]:
    """A worker reads a batch. Returns its size, and the errors of its patches."""
    seed, count = job
    generator = np.random.default_rng(seed)
    first = _slides[generator.integers(len(_slides))]
    alike = [s for s in _slides if (s.channels, s.dtype) == (first.channels, first.dtype)]
    slides = [alike[at] for at in generator.integers(len(alike), size=count)]
    room = np.maximum(np.array([slide.dimensions for slide in slides]) - _SIZE, 1)
    batch = tilecache.read_batch(slides, generator.integers(room), _SIZE, on_error="fill")
    return count, [str(error) for error in batch.errors.values()]


def _memory(pids: set[int]) -> int:
    """Summed proportional set size in MiB, which counts shared pages once."""
    lines = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) // 1024


def _show(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = "#" * (40 * done // total)
        end = "\n" if done == total else ""
        print(f"\r[{bar:<40}] {done:,}/{total:,} patches", end=end, file=sys.stderr, flush=True)


def _epoch(total: int, workers: int) -> int:
    """Returns the number of patches that could not be read."""
    print(f"Reading {total:,} random {_SIZE} px patches of {len(_slides)} slides", end=" ")
    print(f"with {workers} workers.", flush=True)
    jobs = [(first, min(_BATCH, total - first)) for first in range(0, total, _BATCH)]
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
    parser.add_argument("slides", nargs="*", help="slides or folders; with none, some are made")
    parser.add_argument("--patches", type=_positive, default=20_000, help="default: %(default)s")
    parser.add_argument("--workers", type=_positive, default=4, help="default: %(default)s")
    arguments = parser.parse_args()
    os.environ.setdefault("TILECACHE_MEMORY", "256MiB")
    try:
        with tempfile.TemporaryDirectory() as folder:
            _open(arguments.slides or _generate(folder))
            sys.exit(1 if _epoch(arguments.patches, arguments.workers) else 0)
    except (tilecache.TileCacheError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
