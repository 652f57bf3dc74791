"""Trains a tiny model for a few steps to tell slides apart: `python train.py a.svs b.svs`."""

import itertools
import sys

import torch
from torch import nn

from tilecache.torch import PatchDataset, PatchLoader

slides = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
dataset = PatchDataset.from_grid(slides, 64, mpp=1.0, slide_labels=range(len(slides)))
loader = PatchLoader(dataset, batch_size=32, shuffle=True, pin_memory=device == "cuda")

layers = nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
model = nn.Sequential(*layers, nn.Linear(16, len(slides))).to(device)
optimiser = torch.optim.Adam(model.parameters(), 0.01)
for step, (patches, labels) in enumerate(itertools.islice(loader, 10)):
    # Patches travel as bytes, and become floats on the GPU.
    scores = model(patches.to(device, non_blocking=True) / 255)
    loss = nn.functional.cross_entropy(scores, labels.to(device))
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    optimiser.step()
    print(f"step {step}: loss {loss.item():.3f}")
