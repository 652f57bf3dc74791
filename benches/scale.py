"""Start-up on a large cohort: a rank's memory, and the wait for each order's first batch."""

import argparse
import contextlib
import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import job
import numpy as np
import slides
from readers import BATCH, SIZE

#: The distinct files behind the cohort. Its slides are hard links to them.
FILES = 100
#: Each slide is a 40x scan of this many pixels, with tissue on part of it.
WIDTH, HEIGHT = 96_000, 72_000


def write_cohort(folder: Path, count: int, patches: int) -> None:
    """Write slides whose tissue has about `patches` patches at 0.5 mpp, with ragged outlines."""
    share = patches * (2 * SIZE) ** 2 / WIDTH / HEIGHT
    for number in range(count):
        path = folder / f"{number:06}.svs"
        if number < FILES:
            slides.write_large(path, (WIDTH, HEIGHT), tissue_mask(number, share))
        else:
            os.link(folder / f"{number % FILES:06}.svs", path)


def tissue_mask(seed: int, share: float) -> Any:
    """Threshold noise whose spectrum falls steeply, which gives islands with holes and inlets."""
    random = np.random.default_rng(seed)
    shape = HEIGHT // 64, WIDTH // 64
    frequency = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])) + 1 / 400
    field = np.fft.irfft2(np.fft.rfft2(random.normal(size=shape)) / frequency**2.2, shape)
    return field > np.quantile(field, 1 - share)


@contextlib.contextmanager
def sampled_memory() -> Iterator[list[float]]:
    """Sample this process's own memory in MiB, which leaves out the arena and mapped libraries."""
    samples, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(job.mib_of(os.getpid(), "status", "RssAnon"))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def first_batch_seconds(batches: Callable[[], Iterator[Any]]) -> float:
    began = time.perf_counter()
    next(batches())
    return time.perf_counter() - began


def time_order(make: Callable[[], Any], by_slide: bool, late: int) -> list[float]:
    """The wait in a new loader's first epoch, in its second, and after resuming at `late`."""

    def batches(loader: Any) -> Iterator[Any]:
        return (one for _, own in loader.by_slide() for one in own) if by_slide else iter(loader)

    began = time.perf_counter()
    loader = make()
    made = time.perf_counter() - began
    waits = [made + first_batch_seconds(lambda: batches(loader))]
    waits.append(first_batch_seconds(lambda: batches(loader)))
    state = json.loads(json.dumps(loader.state_dict())) | {"patches": late}

    def resumed() -> Iterator[Any]:
        other = make()
        other.load_state_dict(state)
        return batches(other)

    return [*waits, first_batch_seconds(resumed)]


def measure(folder: str, ranks: int, is_endless: bool) -> None:
    """Print the figures of one rank. The others do not run."""
    from tilecache.torch import PatchDataset, PatchLoader, RandomPatches, SlideSampler

    os.environ |= {"RANK": "0", "WORLD_SIZE": str(ranks), "TILECACHE_PROGRESS": "0"}
    with job.daemon(4096), sampled_memory() as memory:
        began = time.perf_counter()
        make: Any = RandomPatches if is_endless else PatchDataset.from_grid
        names = {"slide_labels": lambda slide: len(slide.path) % 2}
        dataset = make(folder, SIZE, mpp=0.5, tissue="otsu", **names)
        print(f"{dataset!r} in {time.perf_counter() - began:.0f} s", flush=True)
        late = 10**9 if is_endless else len(dataset) // ranks * 9 // 10

        def loader(**options: Any) -> Callable[[], Any]:
            return lambda: PatchLoader(dataset, BATCH, shard=True, **options)

        def with_sampler(shuffle: Any) -> Callable[[], Any]:
            machines = [rank % 2 for rank in range(ranks)]
            options = {"shuffle": shuffle, "rank": 0, "machines": machines}
            return lambda: PatchLoader(dataset, BATCH, sampler=SlideSampler(dataset, **options))

        orders = {
            "shuffle=True": loader(shuffle=True),
            "shuffle='blocks'": loader(shuffle="blocks"),
        }
        if not is_endless:
            orders |= {"in order": loader(), "by_slide": loader()}
            orders |= {
                "SlideSampler": with_sampler(True),
                "the same, blocks": with_sampler("blocks"),
            }
        print(f"  {'Seconds to a first batch':<26}{'epoch 0':>9}{'epoch 1':>9}{'resumed':>9}")
        for name, order in orders.items():
            waits = time_order(order, name == "by_slide", late)
            print(f"  {name:<26}" + "".join(f"{wait:>9.2f}" for wait in waits), flush=True)
    print(f"  The rank's peak: {max(memory):.0f} MiB, of which {memory[0]:.0f} for its imports")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=100_000)
    parser.add_argument("--patches", type=int, default=5100, help="about how many for each slide")
    parser.add_argument("--ranks", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_cohort(Path(folder), options.slides, options.patches)
        for is_endless in (False, True):
            job.alone(measure, folder, options.ranks, is_endless)


if __name__ == "__main__":
    main()
