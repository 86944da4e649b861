"""A correct PyTorch training, with a seam wherever a case makes its mistake."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np
import torch
import torch._dynamo  # the first optimizer imports it, which each forked case would do again
from torch import Tensor, nn
from torch.nn import functional

from ..cases import Trial
from ..data import VOCABULARY, data_for

WIDTH = 32
RATES = {"adam": 3e-3, "adamw": 3e-3, "rmsprop": 2e-3, "sgd": 0.05}
Batch = tuple[Tensor, Tensor]


class Apply(nn.Module):
    def __init__(self, function: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Any) -> Tensor:
        return self.function(x)


def body_of(architecture: str) -> list[nn.Module]:
    rows = nn.Unflatten(1, (8, 8))
    if architecture == "conv":  # its first bias stands before a batch norm, and so has no gradient
        first = [nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU()]
        return [*first, nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, WIDTH), nn.ReLU()]
    if architecture == "recurrent":
        return [rows, nn.GRU(8, WIDTH, batch_first=True), Apply(lambda out: out[0][:, -1]), nn.Dropout(0.1)]
    if architecture == "transformer":
        block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)
        return [rows, nn.Linear(8, 16), block, nn.Flatten(), nn.Linear(128, WIDTH), nn.GELU()]
    if architecture == "language":
        return [nn.Embedding(VOCABULARY, 16), nn.LSTM(16, WIDTH, batch_first=True), Apply(lambda out: out[0])]
    inputs = 10 if architecture == "regression" else 64
    return [nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, WIDTH), nn.ReLU()]


class Training:
    def __init__(self, trial: Trial, body: Iterable[nn.Module] | None = None, rate: float = 1.0) -> None:
        """`rate` multiplies the learning rate that suits the optimizer."""
        torch.manual_seed(trial.seed)
        self.trial, self.run = trial, trial.run
        self.rng = np.random.default_rng(trial.seed)
        self.data = data_for(trial.architecture, self.rng)
        layers = nn.Sequential(*(body_of(trial.architecture) if body is None else body))
        self.model: Any = nn.Sequential(OrderedDict(body=layers, head=nn.Linear(WIDTH, self.data.outputs)))
        self.rate = rate * RATES[trial.optimizer]
        self.optimizer = self.optimizer_for(self.model.parameters())
        self.batch_size = int(self.rng.choice([16, 32, 64]))
        self.step = 0

    def optimizer_for(self, parameters: Any) -> torch.optim.Optimizer:
        return make_optimizer(self.trial.optimizer, parameters, self.rate)

    def batches(self) -> Iterator[Batch]:
        for _ in count():
            x, y = torch.from_numpy(self.data.x), torch.from_numpy(self.data.y)
            for chosen in torch.randperm(len(x)).split(self.batch_size):
                yield x[chosen], y[chosen]

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self.data.task == "regression":
            return functional.mse_loss(outputs, y)
        return functional.cross_entropy(outputs.flatten(0, -2), y.flatten())

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return self.criterion(self.model(x), y)

    def update(self, loss: Any) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def held_out(self) -> list[Batch]:
        x, y = torch.from_numpy(self.data.held_x), torch.from_numpy(self.data.held_y)
        return list(zip(x.split(128), y.split(128), strict=True))

    def validate(self, batches: Iterable[Batch] | None = None, *, switch_mode: bool = True) -> None:
        self.model.train(not switch_mode)
        with torch.no_grad(), self.run.validation(self.data.task) as val:
            for x, y in self.held_out() if batches is None else batches:
                outputs = self.model(x)
                val.update(outputs, y, loss=self.criterion(outputs, y))
        self.model.train()

    def fit(
        self,
        steps: int = 300,
        *,
        batches: Iterable[Batch] | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        update: Callable[[Tensor], object] | None = None,
        after: Callable[[], object] = lambda: None,
        validate: Callable[[], object] | None = None,
        passes: int = 6,
    ) -> None:
        """Train up to step `steps`. Each function that is given replaces the method of its name."""
        self.run.watch(self.model, self.optimizer)
        for x, y in self.run.batches(self.batches() if batches is None else batches):
            value = (loss or self.loss)(x, y)
            (update or self.update)(value)
            self.run.log({"train/loss": value})
            self.step += 1
            if passes and self.step % (steps // passes) == 0:
                (validate or self.validate)()
            after()
            if self.step >= steps:
                break


def make_optimizer(name: str, parameters: Any, rate: float) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD(parameters, rate, momentum=0.9)
    kinds: Any = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "rmsprop": torch.optim.RMSprop}
    optimizer: torch.optim.Optimizer = kinds[name](parameters, rate)
    return optimizer


def initialize(layer: Any) -> None:
    if hasattr(layer, "reset_parameters"):
        layer.reset_parameters()
