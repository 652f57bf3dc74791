"""Learns from annotations, and stitches each slide's mask: `segment.py slides/ drawn/ out/`."""

import itertools
import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn

import tilecache
from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

slides, annotations, out = sys.argv[1], sys.argv[2], Path(sys.argv[3])
common: dict[str, Any] = {"mpp": 1.0, "tissue": "otsu", "default_mpp": 0.5, "skip_bad": True}
to_float = T.Compose([T.ToTensor(), T.Normalize([0.7] * 3, [0.2] * 3)])
train = RandomPatches(
    slides,
    128,
    # Every shape has label 1. For several classes, add mask_classes={"Tumor": 1, "Stroma": 2}.
    masks=annotations,
    class_weights={0: 1, 1: 1},
    transform=T.Compose([T.RandomRotate90(), T.HEDJitter(0.02), to_float]),
    **common,
)
train.preview(out / "previews")

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Conv2d(3, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 2, 1)).to(device)
optimiser = torch.optim.AdamW(model.parameters(), 0.02)
for patches, masks in itertools.islice(PatchLoader(train, 8, device=device), 40):
    loss = nn.functional.cross_entropy(model(patches), masks[:, 0].long())
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    optimiser.step()
    print(f"loss {loss.item():.3f}")

overlapping = PatchDataset.from_grid(
    slides,
    128,
    stride=96,
    min_tissue=0,
    edges=True,
    transform=to_float,
    with_locations=True,
    **common,
)
for slide, batches in PatchLoader(overlapping, 32, device=device).by_slide():
    path = out / Path(slide.path).relative_to(Path(slides).absolute())
    with tilecache.Stitcher(slide, f"{path}.mask.tif", mpp=1.0, reduce="argmax") as mask:
        for patches, locations in batches:
            with torch.inference_mode():
                mask.add(locations[:, 1:], model(patches))
    mask.preview(f"{path}.mask.png")
    print(mask.path)
