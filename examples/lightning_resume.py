"""A Lightning checkpoint holds the loader's state, so training resumes mid-epoch."""

import tempfile
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import twinset as ts


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.line = torch.nn.Linear(1, 1)
        self.seen: list[list[int]] = []

    def training_step(self, batch: dict[str, torch.Tensor], number: int) -> torch.Tensor:
        self.seen.append(batch["row"].tolist())
        return torch.nn.functional.mse_loss(self.line(batch["x"]), 2 * batch["x"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(folder: str, resume_from: Path | None = None) -> list[list[int]]:
    dataset = ts.TensorDataset(x=torch.linspace(0, 1, 40)[:, None], row=torch.arange(40))
    loader = ts.DataLoader(dataset, batch_size=4, shuffle=True, seed=1)
    checkpoints = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    trainer = lightning.Trainer(
        max_epochs=3,
        callbacks=[checkpoints],
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    model = Regression()
    trainer.fit(model, loader, ckpt_path=resume_from)
    return model.seen


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        whole = fit(first)
        same = all(fit(second, Path(first, f"step={k}.ckpt")) == whole[k:] for k in (3, 10, 13))
    print(f"Resumed after 3, 10 and 13 of {len(whole)} steps, with the same batches: {same}")
