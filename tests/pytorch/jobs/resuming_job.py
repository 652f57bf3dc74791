"""Resumes Lightning from mid-epoch checkpoints on two ranks, and saves each rank's patches."""

import json
import sys
from pathlib import Path

import lightning
import torch

from tilecache.torch import PatchDataset, PatchLoader, RandomPatches, SlideSampler

DATASET = PatchDataset(sys.argv[1], [(n, n) for n in range(40)], 8, with_locations=True)
ENDLESS = RandomPatches(sys.argv[1], 8, with_locations=True)
# Each loader, with its `limit_train_batches`. All run for 8 steps, in epochs of 4 or in one epoch.
LOADERS = {
    "shuffle": (lambda: PatchLoader(DATASET, 5, shuffle=True), None),
    "blocks": (lambda: PatchLoader(DATASET, 5, shuffle="blocks", seed=1), None),
    "sampler": (lambda: PatchLoader(DATASET, 5, sampler=SlideSampler(DATASET)), None),
    "limited": (lambda: PatchLoader(DATASET, 2, shard=True), 4),
    "endless": (lambda: PatchLoader(ENDLESS, 5), None),
    "endless in epochs": (lambda: PatchLoader(ENDLESS, 5, shuffle="blocks"), 4),
}


class Model(lightning.LightningModule):
    def __init__(self, kind, run):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)
        self.kind = kind
        self.run = run
        self.seen = []

    def train_dataloader(self):
        # Give each rank of each run a different seed.
        torch.seed()
        return LOADERS[self.kind][0]()

    def training_step(self, batch, _):
        self.seen.append(batch[1].tolist())
        return self.layer(batch[0].float().mean((2, 3))).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)

    def on_train_end(self):
        Path(f"{self.kind}-{self.run}-{self.global_rank}.json").write_text(json.dumps(self.seen))


def fit(kind, run, checkpoint=None):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        f"{kind}-{run}", "{step}", save_top_k=-1, every_n_train_steps=1
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp_fork",
        max_steps=8,
        limit_train_batches=LOADERS[kind][1],
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Model(kind, run), ckpt_path=checkpoint)


torch.set_num_threads(1)
for kind in LOADERS:
    fit(kind, 0)
    fit(kind, 4, f"{kind}-0/step=4.ckpt")
    fit(kind, 5, f"{kind}-0/step=5.ckpt")
    fit(kind, 7, f"{kind}-5/step=7.ckpt")
