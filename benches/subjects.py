"""The memory of a job that loads whole subjects, made from tensors, with 4 workers."""

import argparse
import contextlib
import gc
import os
import tempfile
import warnings
from typing import Any

import job
import torch
import torchio as tio

import tilecache.torchio

WORKERS, ARENA_MIB, EPOCHS = 4, 256, 2
SLICE = (512, 512)


def measure(kind: str, start_method: str, count: int, mib: int) -> tuple[float, float]:
    """Subjects per second, and the peak memory in MiB of the job and any daemon."""
    warnings.filterwarnings("ignore", "This DataLoader will create")
    is_ours = kind == "tilecache"
    with contextlib.ExitStack() as stack:
        if is_ours:
            os.environ["TILECACHE_PREPARED"] = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(job.daemon(ARENA_MIB))
        images = [tio.ScalarImage(tensor=torch.rand(1, mib, *SLICE)) for _ in range(count)]
        transform = tio.Compose([tio.RandomFlip(flip_probability=1), tio.CropOrPad(64)])
        make: Any = tilecache.torchio.SubjectsDataset if is_ours else tio.SubjectsDataset
        dataset = make([tio.Subject(scan=image) for image in images], transform)
        del images
        gc.collect()
        options: dict[str, Any] = {"num_workers": WORKERS, "persistent_workers": True}
        loader = tio.SubjectsLoader(dataset, multiprocessing_context=start_method, **options)
        sum(1 for _ in loader)
        return job.with_peak(lambda: sum(1 for _ in range(EPOCHS) for _ in loader))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=24)
    parser.add_argument("--mib", type=int, default=256, help="the size of each subject")
    parser.add_argument("--start-methods", nargs="+", default=["fork", "spawn"])
    options = parser.parse_args()
    for method in options.start_methods:
        for kind in "TorchIO", "tilecache":
            rate, peak = job.alone(measure, kind, method, options.subjects, options.mib)
            print(f"{kind:<10}{method:<6}{peak:>8.0f} MiB{rate:>8.1f} subjects/s", flush=True)


if __name__ == "__main__":
    main()
