"""Trains on two ranks, uninterrupted and then resumed, and saves each rank's patches."""

import json
import sys
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader

from tilecache.torch import PatchDataset, PatchLoader, SlideSampler

DATASET = PatchDataset(sys.argv[1], [(n, n) for n in range(48)], 8, labels=range(48))
LOADERS = {
    "shuffle": lambda: PatchLoader(DATASET, 5, shuffle=True, seed=7),
    "sampler": lambda: PatchLoader(DATASET, 5, sampler=SlideSampler(DATASET)),
    "dataloader": lambda: DataLoader(DATASET, 5, sampler=SlideSampler(DATASET)),
}


class Model(lightning.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)
        self.name = name
        self.seen = {}
        self.validated = []

    def training_step(self, batch, _):
        self.seen.setdefault(self.current_epoch, []).extend(batch[1].tolist())
        return self.layer(batch[0].float().mean((2, 3))).mean()

    def val_dataloader(self):
        return PatchLoader(DATASET, 5, shard=True)

    def validation_step(self, batch, _):
        self.validated += batch[1].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)

    def on_train_end(self):
        Path(f"{self.name}-{self.global_rank}.json").write_text(json.dumps(self.seen))
        Path(f"{self.name}-{self.global_rank}-validated.json").write_text(
            json.dumps(self.validated)
        )


def fit(kind, run, checkpoint=None):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(f"{kind}-{run}", "{epoch}", save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp_fork",
        max_epochs=3,
        callbacks=[saver],
        num_sanity_val_steps=0,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    model = Model(f"{kind}-{run}")
    # The first run creates its loader before the ranks are forked, and the resumed run after.
    if checkpoint is None:
        trainer.fit(model, LOADERS[kind]())
    else:
        model.train_dataloader = LOADERS[kind]
        trainer.fit(model, ckpt_path=checkpoint)


torch.set_num_threads(1)
for kind in LOADERS:
    fit(kind, "whole")
    fit(kind, "resumed", f"{kind}-whole/epoch=0.ckpt")
