"""A character model with its own counter and no loader, with accumulation, loss scaling and clipping.

It learns the text of Python's `argparse` module, which every installation has.
"""

import argparse
import inspect

import torch
from torch import nn

import gradwatch

CONTEXT, BATCH, ACCUMULATION = 8, 32, 2
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
text = torch.tensor(list(inspect.getsource(argparse).encode()))
windows = text.unfold(0, CONTEXT + 1, 1).to(device)
train_windows, val_windows = windows[:-2000], windows[-2000 + CONTEXT :]

model = nn.Sequential(
    nn.Embedding(256, 16), nn.Flatten(), nn.Linear(16 * CONTEXT, 128), nn.GELU(), nn.Linear(128, 256)
).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.005)
scaler = torch.amp.GradScaler(device, enabled=device == "cuda")

with gradwatch.start("examples", name="pytorch-own-counter") as run:
    run.watch(model, optimizer)
    for iteration in range(200):
        run.step = iteration
        batch_loss = 0.0
        for _ in range(ACCUMULATION):
            with run.loading(samples=BATCH):
                batch = train_windows[torch.randint(len(train_windows), (BATCH,))]
            with torch.autocast(device, enabled=device == "cuda"):
                loss = nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, -1]) / ACCUMULATION
            scaler.scale(loss).backward()
            batch_loss += loss.detach()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        run.log({"train/loss": batch_loss})

        if iteration % 50 == 49:
            with torch.no_grad(), run.validation("tokens") as val:
                for batch in val_windows.split(512):
                    val.update(model(batch[:, :-1]), batch[:, -1])
            print(f"iteration {iteration}: perplexity {val.result['perplexity']:.1f}")
