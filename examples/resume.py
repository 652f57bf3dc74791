"""Trains for two epochs, resuming from a checkpoint: `resume.py slides/ run.pt [STEPS]`."""

import os
import sys

import torch
from torch import nn

from tilecache.torch import PatchDataset, PatchLoader

slides, checkpoint, *steps = sys.argv[1:]
dataset = PatchDataset.from_grid(
    slides, 224, mpp=0.5, tissue="otsu", default_mpp=0.5, skip_bad=True
)
loader = PatchLoader(dataset, 8, shuffle=True, seed=0)
torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 32, 8, 8), nn.ReLU(), nn.ConvTranspose2d(32, 3, 8, 8))
optimiser = torch.optim.AdamW(model.parameters(), 0.01)

if os.path.exists(checkpoint):
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimiser.load_state_dict(saved["optimiser"])
    loader.load_state_dict(saved["loader"])

done = 0
for epoch in range(loader.epoch, 2):
    for patches in loader:
        loss = nn.functional.mse_loss(model(patches / 255), patches / 255)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        print(f"epoch {epoch}: loss {loss.item():.6f}")

        states = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
        torch.save({**states, "loader": loader.state_dict()}, f"{checkpoint}.new")
        os.replace(f"{checkpoint}.new", checkpoint)
        done += 1
        if steps and done == int(steps[0]):
            sys.exit()
