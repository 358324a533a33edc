"""A short Lightning fit. Spawned processes import it from here."""

import lightning
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tests.cases import mlp


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), mlp())

    def training_step(self, batch):
        return self.net(batch[0]).square().mean()

    def validation_step(self, batch):
        self.net(batch[0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def fit(folder, callbacks, epochs=2, resume=None, **options):
    torch.manual_seed(0)
    task, data = Task(), TensorDataset(torch.randn(16, 8))
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=callbacks,
        accumulate_grad_batches=2,
        logger=TensorBoardLogger(folder),
        **quiet,
        **options,
    )
    trainer.fit(task, DataLoader(data, 4, shuffle=True), DataLoader(data, 4), ckpt_path=resume)
    return trainer
