"""Saves each slide's features for CLAM or TRIDENT: `extract_features.py slides/ features/`."""

import sys

import torch
from torchvision.models import resnet18

from tilecache import transforms as T
from tilecache.torch import PatchDataset, extract

normalize = T.Compose([T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
dataset = PatchDataset.from_grid(
    sys.argv[1], 224, mpp=0.5, tissue="otsu", default_mpp=0.5, skip_bad=True, transform=normalize
)
# Put your pretrained encoder here. The seed gives a rerun the same one, so it skips what is done.
torch.manual_seed(0)
encoder = resnet18(num_classes=128).to("cuda" if torch.cuda.is_available() else "cpu")

done = extract(dataset, encoder, sys.argv[2])
print(f"{len(done.files)} slides have features, and {len(done.failed)} have none")
