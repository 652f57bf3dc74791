"""Learns the class of each patch from the folder that its slide is in: `classify.py slides/`."""

import sys
from pathlib import Path

import torch
from torchvision.models import resnet18

from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader

dataset = PatchDataset.from_grid(
    sys.argv[1],
    224,
    mpp=[0.5, 1.0],
    tissue="otsu",
    default_mpp=0.5,
    skip_bad=True,
    slide_labels=lambda slide: Path(slide.path).parent.name,
)
train, val = dataset.split(0.2, seed=0)
train = train.with_transform(T.Compose([T.RandomHorizontalFlip(), T.HEDJitter(0.05)]))
print(train, val, dataset.classes, sep="\n")

device = "cuda" if torch.cuda.is_available() else "cpu"
model = resnet18(num_classes=len(dataset.classes or [])).to(device)
optimiser = torch.optim.AdamW(model.parameters())
for patches, labels in PatchLoader(train, 16, shuffle=True, device=device):
    # Patches are copied to the device as uint8, and converted to float there.
    loss = torch.nn.functional.cross_entropy(model(patches / 255), labels)
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    optimiser.step()

model.eval()
right = 0
with torch.no_grad():
    for patches, labels in PatchLoader(val, 16, device=device):
        right += int((model(patches / 255).argmax(1) == labels).sum())
print(f"{right} of {len(val)} validation patches are right")
