"""Healthy runs, most of which look ill."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import lr_scheduler

from ..cases import CLASSIFIERS, Trial, case
from ..data import VOCABULARY
from .loop import WIDTH, Apply, Training


def _scheduled(trial: Trial, schedule: Callable[[Any], Any], steps: int = 400) -> None:
    t = Training(trial)
    t.fit(steps, after=schedule(t.optimizer).step, passes=10)


@case(None)
def plain(trial: Trial) -> None:
    Training(trial).fit(600, passes=12)


@case(None)
def warm_up_and_decay_to_zero(trial: Trial) -> None:
    _scheduled(trial, lambda o: lr_scheduler.LambdaLR(o, lambda s: min(s / 200, (400 - s) / 200)))


@case(None)
def cosine_restarts(trial: Trial) -> None:
    _scheduled(trial, lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 100))


@case(None)
def one_cycle(trial: Trial) -> None:
    _scheduled(trial, lambda o: lr_scheduler.OneCycleLR(o, 3 * o.param_groups[0]["lr"], 401))


@case(None)
def backbone_frozen_then_unfrozen(trial: Trial) -> None:
    t = Training(trial)
    t.model.body.requires_grad_(False)
    t.fit(400, after=lambda: t.step == 200 and t.model.body.requires_grad_(True))


@case(None)
def backbone_left_out_of_the_optimizer(trial: Trial) -> None:
    t = Training(trial)
    t.optimizer = t.optimizer_for(t.model.head.parameters())
    body = {"params": t.model.body.parameters()}

    def unfreeze() -> None:
        if t.step == 200:
            t.model.body.zero_grad()
            t.optimizer.add_param_group(body)

    t.fit(400, after=unfreeze)


@case(None)
def gradient_accumulation(trial: Trial) -> None:
    t, parts = Training(trial), (4, 20)[trial.seed % 2]
    t.batch_size = 8

    def update(loss: Any) -> None:
        (loss / parts).backward()
        if (t.step + 1) % parts == 0:
            t.optimizer.step()
            t.optimizer.zero_grad()

    t.fit(800, update=update)


@case(None, ("mlp", "regression"))
def loss_scaling_overflows(trial: Trial) -> None:
    t = Training(trial)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, growth_interval=20)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.float16):
            outputs = t.model(x)
        return t.criterion(outputs.float(), y)

    def update(loss: Tensor) -> None:
        t.optimizer.zero_grad()
        torch.autograd.backward(scaler.scale(loss))
        scaler.unscale_(t.optimizer)
        t.run.log({"grad_norm/unclipped": nn.utils.clip_grad_norm_(t.model.parameters(), 1.0)})
        scaler.step(t.optimizer)
        scaler.update()

    t.fit(loss=loss, update=update)


@case(None, ("regression",), ("adam", "adamw", "rmsprop"))
def negative_loss(trial: Trial) -> None:
    t = Training(trial)
    t.model.head = nn.Linear(WIDTH, 2)
    t.optimizer = t.optimizer_for(t.model.parameters())

    def gaussian_likelihood(x: Tensor, y: Tensor) -> Tensor:
        mean, log_variance = t.model(x).chunk(2, dim=-1)
        return ((log_variance + (mean - y) ** 2 / log_variance.exp()) / 2).mean()

    t.fit(600, loss=gaussian_likelihood, passes=0)


@case(None, ("mlp", "conv"))
def converged_near_zero(trial: Trial) -> None:
    t = Training(trial, rate=3)
    t.data.keep(t.data.y < 2)
    t.data.held_x, t.data.held_y = t.data.held_x[t.data.held_y < 2], t.data.held_y[t.data.held_y < 2]
    t.fit(1000, passes=10)


@case(None, ("mlp", "regression", "recurrent", "transformer"))
def very_small_batches(trial: Trial) -> None:
    t = Training(trial, rate=0.1 if trial.optimizer == "sgd" else 0.5)
    t.batch_size = 1 + trial.seed % 2
    t.fit(1500 if trial.architecture in ("mlp", "regression") else 700)


@case(None, ("conv",))
def bias_before_batch_norm(trial: Trial) -> None:
    Training(trial).fit()


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        return x + functional.scaled_dot_product_attention(self.query(x), self.key(x), self.value(x))


@case(None, ("transformer",))
def attention_key_bias(trial: Trial) -> None:
    body = [nn.Unflatten(1, (8, 8)), nn.Linear(8, 16), _Attention(16), _Attention(16), nn.Flatten()]
    Training(trial, [*body, nn.Linear(128, WIDTH), nn.Tanh()]).fit()


@case(None, ("language",), ("sgd",))
def sparse_embeddings(trial: Trial) -> None:
    table = nn.Embedding(100 * VOCABULARY, WIDTH, sparse=bool(trial.seed % 2))
    t = Training(trial, [Apply(lambda tokens: 100 * tokens), table])
    t.optimizer = torch.optim.Adagrad(t.model.parameters(), 0.1)
    t.fit()


@case(None, CLASSIFIERS)
def pauses_for_validation_and_checkpoints(trial: Trial) -> None:
    t = Training(trial)
    t.fit(after=lambda: t.step % 100 == 0 and time.sleep(2))


@case(None)
def twenty_steps(trial: Trial) -> None:
    Training(trial).fit(20, passes=2)


@case(None, ("mlp",))
def zero_initialised_adapter(trial: Trial) -> None:
    t = Training(trial)
    adapter: Any = nn.Sequential(nn.Linear(WIDTH, 4, bias=False), nn.Linear(4, WIDTH, bias=False))
    nn.init.zeros_(adapter[1].weight)
    t.model.body.append(Apply(lambda h: h + adapter(h)))
    t.model.body[-1].adapter = adapter
    t.optimizer = t.optimizer_for(t.model.parameters())
    t.fit()


@case(None, ("mlp",), ("adam", "sgd"))
def deep_relu_stack(trial: Trial) -> None:
    stack = [layer for at in range(6) for layer in (nn.Linear(WIDTH if at else 64, WIDTH), nn.ReLU())]
    for layer in stack[::2]:
        nn.init.kaiming_normal_(layer.get_parameter("weight"))
    Training(trial, stack, rate=0.5).fit(500)
