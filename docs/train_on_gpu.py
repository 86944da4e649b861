"""Trains runs for a screenshot of GPU curves: ResNet-50 on random pictures, with 1 to 12 loading workers.

python docs/train_on_gpu.py gpu.db
"""

import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import models
from torchvision.transforms import v2

import gradwatch

SECONDS = 20


class Pictures(Dataset):
    """Noise with a colour for each of ten classes."""

    augment = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(128, (64, 3, 375, 500), generator=generator, dtype=torch.uint8)
    colours = torch.randint(24, (10, 3, 1, 1), generator=generator, dtype=torch.uint8)

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        return self.augment(self.noise[index % 63] + self.colours[index % 10]), index % 10


def train(workers, db):
    torch.manual_seed(0)
    model = models.resnet50(num_classes=10).to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    loader = DataLoader(Pictures(), 128, shuffle=True, num_workers=workers, pin_memory=True)
    with gradwatch.start("resnet-50", name=f"workers-{workers}", config={"workers": workers}, db=db) as run:
        run.watch(model, optimizer)
        end = time.monotonic() + SECONDS
        for pictures, labels in run.batches(loader):
            pictures = pictures.to("cuda", non_blocking=True, memory_format=torch.channels_last) / 64 - 1
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(pictures), labels.cuda(non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"train/loss": loss})
            if time.monotonic() > end:
                break


if __name__ == "__main__":
    for count in (12, 3, 1):
        train(count, sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
