"""Trains an autoencoder on endless random patches of tissue: `pretrain.py slides/ STEPS`."""

import itertools
import sys

import torch
from torch import nn

from tilecache.torch import PatchLoader, RandomPatches

dataset = RandomPatches(
    sys.argv[1], 224, mpp=[0.5, 1.0], tissue="otsu", default_mpp=0.5, skip_bad=True, seed=0
)
device = "cuda" if torch.cuda.is_available() else "cpu"
loader = PatchLoader(dataset, 32, shuffle="blocks", device=device)

model = nn.Sequential(nn.Conv2d(3, 32, 8, 8), nn.ReLU(), nn.ConvTranspose2d(32, 3, 8, 8)).to(device)
optimiser = torch.optim.AdamW(model.parameters(), 0.01)
for step, patches in enumerate(itertools.islice(loader, int(sys.argv[2]))):
    pixels = patches / 255
    loss = nn.functional.mse_loss(model(pixels), pixels)
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    optimiser.step()
    print(f"step {step}: loss {loss.item():.4f}")
