"""Learns each slide's class from its folder, and draws where it shows: `mil.py slides/ out/`."""

import sys
from pathlib import Path

import h5py
import torch
from torch import nn

import tilecache
from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader, extract

slides, out = sys.argv[1], Path(sys.argv[2])
dataset = PatchDataset.from_grid(
    slides,
    224,
    mpp=0.5,
    tissue="otsu",
    default_mpp=0.5,
    skip_bad=True,
    slide_labels=lambda slide: Path(slide.path).parent.name,
    transform=T.ToTensor(),
)
train, val = dataset.split(0.2, seed=0)
train = train.with_transform(T.Compose([T.RandomRotate90(), T.HEDJitter(0.05), T.ToTensor()]))
train.preview(out / "previews")

# Multiple-instance learning: the model scores patches, and a bag has its best patch's scores.
device = "cuda" if torch.cuda.is_available() else "cpu"
layers = [nn.Conv2d(3, 32, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
model = nn.Sequential(*layers, nn.Linear(32, len(dataset.classes or []))).to(device)
optimiser = torch.optim.AdamW(model.parameters(), 0.01)
loader = PatchLoader(train, 2, bag=32, shuffle=True, device=device)
for epoch in range(3):
    for bags, labels in loader:
        scores = model(bags.flatten(0, 1)).unflatten(0, bags.shape[:2])
        loss = nn.functional.cross_entropy(scores.amax(1), labels)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")

done = extract(val, nn.Sequential(model, nn.Softmax(1)), out / "scores")
for number, slide in enumerate(val.slides):
    path = Path(done.files[slide.path])
    with (
        h5py.File(path) as file,
        tilecache.Stitcher(slide, out / f"{path.stem}.tif", mpp=16) as heat,
    ):
        heat.add(file["coords"], file["features"], extents=val.extents[val.slide_index == number])
    heat.preview(out / f"{path.stem}.png", limits=(0, 1))
    print(f"{out / path.stem}.png shows the probability of the last class")
