"""A plain PyTorch loop on the UCI handwritten digits (Alpaydin and Kaynak), as bundled with scikit-learn."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import gradwatch

torch.manual_seed(0)
images, labels = load_digits(return_X_y=True)
digits = TensorDataset(torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels))
train_set, val_set = random_split(digits, [0.8, 0.2])
train_loader = DataLoader(train_set, batch_size=32, shuffle=True)
val_loader = DataLoader(val_set, batch_size=128)

model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
criterion = nn.CrossEntropyLoss()

with gradwatch.start("examples", name="pytorch-plain", config={"lr": 0.01}) as run:
    run.watch(model, optimizer)
    for epoch in range(5):
        model.train()
        for x, y in run.batches(train_loader):
            optimizer.zero_grad()
            loss = criterion(model(x), y)
            loss.backward()
            optimizer.step()
            run.log({"train/loss": loss})

        model.eval()
        with torch.no_grad(), run.validation("multiclass") as val:
            for x, y in val_loader:
                logits = model(x)
                val.update(logits, y, loss=criterion(logits, y))
        print(f"epoch {epoch}: accuracy {val.result['accuracy']:.3f}")
