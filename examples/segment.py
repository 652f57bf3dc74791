"""Trains a segmentation model on annotations: `segment.py slides/ annotations/`."""

import sys

import torch
from torch import nn

from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader

dataset = PatchDataset.from_grid(
    sys.argv[1],
    256,
    mpp=1.0,
    tissue="otsu",
    default_mpp=0.5,
    skip_bad=True,
    # Every shape has label 1. For several classes, add mask_classes={"Tumor": 1, "Stroma": 2}.
    masks=sys.argv[2],
    transform=T.Compose([T.RandomCrop(224), T.RandomHorizontalFlip()]),
)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Conv2d(3, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 2, 1)).to(device)
optimiser = torch.optim.AdamW(model.parameters(), 0.01)
for patches, masks in PatchLoader(dataset, 8, shuffle=True, device=device):
    loss = nn.functional.cross_entropy(model(patches / 255), masks[:, 0].long())
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    optimiser.step()
    print(f"loss {loss.item():.3f}, with {masks.float().mean():.0%} of the pixels annotated")
