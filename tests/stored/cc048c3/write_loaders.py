"""Wrote `loaders.pickle`, under release cc048c3. Later releases must not run it again.

It holds the loaders of rank 1 of 3, each with a loaded state, that state, and the next batches.
"""

import itertools
import os
import pickle
import shutil
from pathlib import Path

import torch
from support.stored import ORIGIN, RANK_1_OF_3, SHARDED_ORDERS, mixed_grid

HERE = Path(__file__).parent

shutil.copytree(HERE / "files", ORIGIN)
os.environ |= RANK_1_OF_3
torch.manual_seed(0)
data = mixed_grid(Path(ORIGIN))
stored = {}
for name, make in SHARDED_ORDERS.items():
    (running := make(data)).set_epoch(2)
    next(batches := iter(running))
    (loaded := make(data)).load_state_dict(state := running.state_dict())
    stored[name] = loaded, state, [rows.tolist() for _, rows in itertools.islice(batches, 20)]
(HERE / "loaders.pickle").write_bytes(pickle.dumps(stored))
shutil.rmtree(ORIGIN)
