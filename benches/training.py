"""ResNet-50 fed with augmented 0.5 mpp patches of 40x slides, against the device's own rate."""

import argparse
import itertools
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import job
import recipes
import slides
import torch
from readers import SIZE
from torchvision.models import resnet50

from tilecache.torch import PatchDataset, PatchLoader


def train(batches: Iterable[list[torch.Tensor]], device: torch.device, steps: int) -> float:
    """Patches per second while training, after a warm-up of a fifth as many steps."""
    model = resnet50(num_classes=2).to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def run(some: Iterable[list[torch.Tensor]]) -> float:
        began = time.perf_counter()
        count = 0
        for patches, labels in some:
            inputs = patches.contiguous(memory_format=torch.channels_last)
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            count += len(patches)
        # Reading the loss waits for the device to finish.
        loss.item()
        return count / (time.perf_counter() - began)

    iterator = iter(batches)
    run(itertools.islice(iterator, steps // 5 + 1))
    return run(itertools.islice(iterator, steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissue", type=Path, help="a slide to make the slides of")
    parser.add_argument("--slides", type=int, default=32, help="each takes up to 250 MB of disk")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    device = options.device
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU: to try the script, pass --device cpu --batch-size 8")
    torch.backends.cudnn.benchmark = True
    paths = slides.mosaics("rgb.svs", options.slides, options.tissue)
    labels = [number % 2 for number in range(len(paths))]

    shape = options.batch_size, 3, SIZE, SIZE
    batch = [torch.randn(shape), torch.randint(2, shape[:1])]
    alone = train(itertools.repeat([part.to(device) for part in batch]), device, options.steps)
    print(f"{'the device alone':<32}{alone:>10.0f} patches/s")
    [augment] = recipes.native("supervised").transforms
    orders: list[Any] = [True, "blocks"]
    for shuffle, resample in itertools.product(orders, ("bilinear", "fast")):
        with job.daemon(1024):
            dataset = PatchDataset.from_grid(
                paths, SIZE, mpp=0.5, resample=resample, slide_labels=labels, transform=augment
            )
            loader = PatchLoader(
                dataset, options.batch_size, shuffle=shuffle, drop_last=True, device=device
            )
            rate = train(loader, device, options.steps)
        print(f"{f'shuffle={shuffle}, {resample}':<32}{rate:>10.0f}{rate / alone:>10.0%}")


if __name__ == "__main__":
    main()
