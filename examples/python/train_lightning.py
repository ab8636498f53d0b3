"""A Lightning Trainer whose accelerator and devices come from the priority chain."""

import tempfile

import lightning
import torch
from lightning.pytorch.callbacks import DeviceStatsMonitor
from lightning.pytorch.loggers import CSVLogger
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import accelport.lightning


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(16, 1)

    def training_step(self, batch: list[Tensor], step: int) -> Tensor:
        loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
        self.print(f"step {step} loss {loss.item():.4f}")
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = torch.randn(1280, 16)
    data = DataLoader(TensorDataset(inputs, inputs.sum(dim=1, keepdim=True)), batch_size=32)
    with tempfile.TemporaryDirectory() as logs:
        trainer = lightning.Trainer(
            **accelport.lightning.select(),
            callbacks=[DeviceStatsMonitor()],
            logger=CSVLogger(logs),
            max_epochs=1,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        trainer.fit(Regression(), data)
