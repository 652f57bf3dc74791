"""Saves each slide's patch features and positions: `extract_features.py slides/ features/`."""

import sys
from pathlib import Path

import torch
from torchvision.models import resnet18

from tilecache.torch import PatchDataset, PatchLoader

dataset = PatchDataset.from_grid(
    sys.argv[1], 224, mpp=0.5, tissue="otsu", default_mpp=0.5, skip_bad=True, with_locations=True
)
device = "cuda" if torch.cuda.is_available() else "cpu"
# Put your pretrained encoder here.
encoder = resnet18(num_classes=128).to(device).eval()

folder = Path(sys.argv[2])
folder.mkdir(exist_ok=True)
for slide, batches in PatchLoader(dataset, 32, device=device).by_slide():
    path = folder / f"{Path(slide.path).name}.pt"
    if path.exists():
        continue
    with torch.no_grad():
        parts = [(encoder(patches / 255), places[:, 1:]) for patches, places in batches]
    features, coords = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
    torch.save({"features": features, "coords": coords}, path)
    print(f"{path}: {len(features)} patches")
