"""Passes each kind of loader through Accelerate on one rank, and saves its patches."""

import itertools
import json
import sys
import warnings
from pathlib import Path

from accelerate import Accelerator
from torch.utils.data import DataLoader

from tilecache.torch import PatchDataset, PatchLoader, RandomPatches, SlideSampler

warnings.filterwarnings("error", category=UserWarning, module="__main__")
accelerator = Accelerator(cpu=True)
data = PatchDataset(sys.argv[1], [(n, 0) for n in range(24)], 8, with_locations=True)
endless = RandomPatches(sys.argv[1], 8, with_locations=True)
loaders = {
    "shuffled": PatchLoader(data, 4, shuffle=True),
    "in order": PatchLoader(data, 4),
    "sampler": PatchLoader(data, 4, sampler=SlideSampler(data)),
    "DataLoader": DataLoader(data, 4, shuffle=True),
    "DataLoader's sampler": DataLoader(data, 4, sampler=SlideSampler(data)),
    "DataLoader's blocks": DataLoader(data, 4, sampler=SlideSampler(data, shuffle="blocks")),
    "not sharded": PatchLoader(data, 4, shard=False),
    "endless": PatchLoader(endless, 4),
    "endless DataLoader": DataLoader(endless, 4),
}
found = {}
for name, loader in zip(loaders, accelerator.prepare(*loaders.values()), strict=True):
    passes = [list(itertools.islice(loader, 3 if "endless" in name else None)) for _ in range(2)]
    assert "endless" in name or len(passes[0]) == len(loader)
    found[name] = [[row for _, rows in own for row in rows.tolist()] for own in passes]
Path(f"{accelerator.process_index}.json").write_text(json.dumps(found))
accelerator.wait_for_everyone()
accelerator.end_training()
