"""A benchmark's processes: the daemon, workers, and their speed and memory."""

import contextlib
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import psutil

MIB = 2**20
PROGRAM = str(Path(sys.executable).with_name("tilecache"))
SHIM = Path(__file__).resolve().parent.parent / "tests/support/storage.c"
T = TypeVar("T")


def _start() -> None:
    multiprocessing.set_start_method("fork", force=True)
    warnings.filterwarnings("ignore", "This DataLoader will create")


def alone(function: Callable[..., T], *arguments: Any) -> T:
    """Run a measurement in a fresh interpreter, so that earlier ones cannot affect it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start) as pool:
        return pool.submit(function, *arguments).result()


@contextlib.contextmanager
def daemon(mib: int, prefix: Sequence[str] = ()) -> Iterator[int]:
    """Start the daemon that `tilecache.open` uses, with no cached tissue, and yield its pid."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILECACHE_TISSUE"] = folder
        socket = os.environ["TILECACHE_SOCKET"] = f"{folder}/socket"
        command = [*prefix, PROGRAM, "serve", f"--memory={mib}MiB"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                while subprocess.run([PROGRAM, "stats", "--json"], capture_output=True).returncode:
                    if process.poll() is not None:
                        raise RuntimeError(f"no daemon of {mib} MiB can be started on {socket}")
                    time.sleep(0.02)
                yield process.pid
            finally:
                process.terminate()


@contextlib.contextmanager
def slowed_daemon(mib: int) -> Iterator[int]:
    """Start a daemon whose reads of FILE take 10 ms longer if FILE.slow exists."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", f"{folder}/shim.so", SHIM], check=True)
        with daemon(mib, ["env", f"LD_PRELOAD={folder}/shim.so"]) as pid:
            yield pid


def rate(batches: Iterable[Any], count: int = 100) -> float:
    """Patches per second over `count` batches, not counting the wait for the first."""
    iterator = iter(batches)
    next(iterator)
    began = time.perf_counter()
    return sum(map(len, itertools.islice(iterator, count))) / (time.perf_counter() - began)


def mib_of(pid: int, file: str, *fields: str) -> float:
    lines = map(str.split, Path(f"/proc/{pid}/{file}").read_text().splitlines())
    return sum(int(line[1]) for line in lines if line and line[0][:-1] in fields) / 1024


def peak_mib_outside_arena(pid: int) -> float:
    return mib_of(pid, "status", "VmHWM") - mib_of(pid, "status", "RssShmem")


def memory() -> float:
    """The total PSS of this process and its descendants, in MiB, excluding file-backed pages."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(mib_of(each.pid, "smaps_rollup", "Pss_Anon", "Pss_Shmem") for each in processes)


def with_peak(work: Callable[[], int]) -> tuple[float, float]:
    """Run `work`, and return patches per second and the peak memory in MiB."""
    seen, done = [0.0], threading.Event()

    def watch() -> None:
        while True:
            try:
                seen.append(memory())
            except (OSError, psutil.Error):
                continue
            if done.wait(0.5):
                return

    (watcher := threading.Thread(target=watch)).start()
    began = time.perf_counter()
    rate = work() / (time.perf_counter() - began)
    done.set()
    watcher.join()
    return rate, max(seen)


class Workers:
    """Worker processes, forked like a DataLoader's. Each runs `work(rank, task)` for every task."""

    def __init__(self, count: int, work: Callable[[int, Any], Any]) -> None:
        def serve(rank: int, pipe: Connection) -> None:
            while True:
                pipe.send(work(rank, pipe.recv()))

        context = multiprocessing.get_context("fork")
        self._pipes, self._processes = [], []
        for rank in range(count):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            self._processes.append(context.Process(target=serve, args=(rank, theirs)))
            self._processes[-1].start()
            theirs.close()

    def run(self, task: Any) -> list[Any]:
        for pipe in self._pipes:
            pipe.send(task)
        return [pipe.recv() for pipe in self._pipes]

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *error: object) -> None:
        for process in self._processes:
            process.kill()
            process.join()
