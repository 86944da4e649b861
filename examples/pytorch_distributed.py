"""Data-parallel training that makes one run, validated over the shards of all ranks.

    torchrun --nproc-per-node 2 examples/pytorch_distributed.py

The data is the UCI handwritten digits (E. Alpaydin and C. Kaynak) that scikit-learn bundles.
"""

import argparse

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split

import gradwatch


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=0.01)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    images, labels = load_digits(return_X_y=True)
    digits = TensorDataset(torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels))
    train, valid = random_split(digits, [0.8, 0.2])
    sampler = DistributedSampler(train)
    train_loader = DataLoader(train, 32, sampler=sampler)
    val_loader = DataLoader(valid, 64, sampler=DistributedSampler(valid, shuffle=False))

    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    )
    optimizer = torch.optim.Adam(model.parameters(), args.lr)

    # Every rank runs the same lines. Rank 0 stores the run.
    with gradwatch.start("digits", name="ddp", config=args) as run:
        run.watch(model, optimizer)
        for epoch in range(args.epochs):
            sampler.set_epoch(epoch)
            model.train()
            for x, y in run.batches(train_loader):
                optimizer.zero_grad()
                loss = cross_entropy(model(x), y)
                loss.backward()
                optimizer.step()
                run.log({"train/loss": loss})

            model.eval()
            with torch.no_grad(), run.validation("multiclass") as val:
                for x, y in val_loader:
                    logits = model(x)
                    val.update(logits, y, loss=cross_entropy(logits, y))
            if dist.get_rank() == 0:
                print(f"epoch {epoch}: accuracy {val.result['accuracy']:.3f} on {val.result['count']} digits")

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
