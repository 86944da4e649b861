"""Resuming from a checkpoint. Run it twice: the first time it stops 30 steps after its last checkpoint.

The second time those 30 steps are superseded, and the run reads as one unbroken curve.
"""

from pathlib import Path

import torch
from torch import nn

import gradwatch

CHECKPOINT = Path("pytorch_resume.pt")
torch.manual_seed(0)
x = torch.rand(200, 32, 1) * 6 - 3
model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

with gradwatch.start("examples", name="pytorch-resume", resume=True) as run:
    parts = {"model": model, "optimizer": optimizer, "run": run}
    first, last = 0, 130
    if CHECKPOINT.exists():
        for name, state in torch.load(CHECKPOINT).items():
            parts[name].load_state_dict(state)
        first, last = run.step, 200

    run.watch(model, optimizer)
    for step in range(first, last):
        run.step = step
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x[step]), x[step].sin())
        loss.backward()
        optimizer.step()
        run.log({"train/loss": loss})
        if step % 50 == 49:
            torch.save({name: part.state_dict() for name, part in parts.items()}, CHECKPOINT)
    print(f"trained from step {first} up to {last}")
