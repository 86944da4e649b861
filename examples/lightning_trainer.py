"""Lightning's Trainer on the UCI handwritten digits (Alpaydin and Kaynak), as bundled with scikit-learn."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import gradwatch


class Classifier(lightning.LightningModule):
    def __init__(self, lr=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val/accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


torch.manual_seed(0)
images, labels = load_digits(return_X_y=True)
digits = TensorDataset(torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels))
train_set, val_set = random_split(digits, [0.8, 0.2])

with gradwatch.start("examples", name="lightning") as run:
    trainer = lightning.Trainer(
        logger=gradwatch.LightningLogger(run),
        max_epochs=3,
        gradient_clip_val=1.0,
        devices=1,
        enable_checkpointing=False,
    )
    trainer.fit(Classifier(), DataLoader(train_set, 32, shuffle=True), DataLoader(val_set, 128))
