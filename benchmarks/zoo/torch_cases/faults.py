"""Mistakes in the model, the data or the loop."""

from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..cases import CLASSIFIERS, Trial, case
from .loop import WIDTH, Apply, Training, initialize

ON_FLOATS = (*CLASSIFIERS, "regression")


@case("non_finite", ON_FLOATS)
def nan_in_one_batch(trial: Trial) -> None:
    t, at = Training(trial), 40 + 23 * trial.seed % 100
    trial.expect(steps=(at, at))
    t.fit(200, loss=lambda x, y: t.loss(x * (torch.nan if t.step == at else 1), y))


@case("non_finite", ("mlp", "conv"))
def log_of_zero(trial: Trial) -> None:
    t = Training(trial)
    trial.expect("train/loss")

    def loss(x: Tensor, y: Tensor) -> Tensor:
        probabilities = (t.model(x) * (1 + t.step / 5)).softmax(-1)  # a temperature that is annealed
        return -(functional.one_hot(y, 10) * probabilities.log()).sum(-1).mean()

    t.fit(loss=loss, passes=0)


@case("non_finite", ("mlp", "regression"))
def root_of_zero_in_a_layer(trial: Trial) -> None:
    t = Training(trial)
    t.model.body.append(Apply(lambda h: (h * (h > 0.1)).sqrt()))  # finite forwards, 0 / 0 backwards
    trial.expect("body/2")
    t.fit(100)


@case("diverged", optimizers=("sgd", "adam", "rmsprop"))
def rate_far_too_high(trial: Trial) -> None:
    trial.expect(steps=(0, 25))
    Training(trial, rate=1000).fit(200)


@case("diverged", optimizers=("sgd", "adam"))
def schedule_that_keeps_rising(trial: Trial) -> None:
    t = Training(trial)
    schedule = torch.optim.lr_scheduler.LambdaLR(t.optimizer, lambda s: min(1.1 ** max(s - 150, 0), 1000))
    trial.expect(steps=(150, 230))
    t.fit(after=schedule.step)


@case("loss_spike", ("mlp", "regression"), ("adam", "adamw"))
def one_unscaled_batch(trial: Trial) -> None:
    t, at = Training(trial), 120 + 17 * trial.seed % 60
    trial.expect(steps=(at, at))
    t.fit(400, loss=lambda x, y: t.loss(x * 255, y.flip(0)) if t.step == at else t.loss(x, y))


@case("loss_spike", (*CLASSIFIERS, "language"))
def one_batch_with_wrong_labels(trial: Trial) -> None:
    t, at = Training(trial), 200 + 17 * trial.seed % 60
    trial.expect(steps=(at, at))
    t.fit(350, loss=lambda x, y: t.loss(x, (y + 1) % t.data.outputs if t.step == at else y))


@case("exploding_gradients", ("recurrent",), ("sgd", "adam"))
def tanh_rnn_without_clipping(trial: Trial) -> None:
    cell: Any = nn.RNN(1, WIDTH, batch_first=True)
    t = Training(trial, [nn.Unflatten(1, (64, 1)), cell, Apply(lambda out: out[0][:, -1])])
    nn.init.normal_(cell.weight_hh_l0, std=0.7)
    trial.expect("body/1")
    t.fit(150)


@case("exploding_gradients", ("recurrent",), ("sgd",))
def relu_rnn_without_clipping(trial: Trial) -> None:
    cell: Any = nn.RNN(1, WIDTH, nonlinearity="relu", batch_first=True)
    t = Training(trial, [nn.Unflatten(1, (64, 1)), cell, Apply(lambda out: out[0][:, -1])])
    nn.init.eye_(cell.weight_hh_l0)
    trial.expect("body/1")
    t.fit(150)


@case("vanishing_gradients", ("mlp",), ("sgd", "adam"))
def deep_sigmoid_stack(trial: Trial) -> None:
    depth = (8, 12, 10, 16)[trial.seed % 4] + 8 * (trial.optimizer == "adam")
    stack = [layer for at in range(depth) for layer in (nn.Linear(WIDTH if at else 64, WIDTH), nn.Sigmoid())]
    trial.expect("body/0")
    Training(trial, stack).fit(200)


@case("no_gradient")
def detached_features(trial: Trial) -> None:
    t = Training(trial)
    t.model.body.append(Apply(Tensor.detach))
    trial.expect("body/")
    t.fit(150)


@case("no_gradient", ON_FLOATS)
def features_through_numpy(trial: Trial) -> None:
    t = Training(trial)
    t.model.body.append(Apply(lambda h: torch.from_numpy(np.tanh(h.detach().numpy()))))
    trial.expect("body/")
    t.fit(150)


@case("no_gradient", CLASSIFIERS)
def gate_through_argmax(trial: Trial) -> None:
    t = Training(trial)
    gate = nn.Sequential(nn.Linear(WIDTH, 2), Apply(lambda scores: scores.argmax(-1, keepdim=True)))
    t.model.body.append(Apply(lambda h: h * (1 + gate(h))))
    t.model.body[-1].gate = gate
    t.optimizer = t.optimizer_for(t.model.parameters())
    trial.expect(f"body/{len(t.model.body) - 1}/gate")
    t.fit(150)


@case("no_gradient", ("mlp", "transformer", "regression"))
def rounded_features(trial: Trial) -> None:
    t = Training(trial)
    t.model.body.append(Apply(lambda h: (16 * h).round() / 16))  # its gradient is there, and is zero
    trial.expect("body/")
    t.fit(150)


@case("no_gradient", ("mlp", "conv", "regression"))
def functional_call_on_copies(trial: Trial) -> None:
    t = Training(trial)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        copies = {name: p.detach().clone().requires_grad_() for name, p in t.model.named_parameters()}
        return t.criterion(torch.func.functional_call(t.model, copies, (x,)), y)

    trial.expect(steps=(0, 1))
    t.fit(150, loss=loss)


@case("not_updated")
def head_replaced_after_the_optimizer(trial: Trial) -> None:
    t = Training(trial)
    t.model.head = nn.Linear(WIDTH, t.data.outputs)
    trial.expect("head/")
    t.fit(150)


@case("not_updated")
def network_grown_midway(trial: Trial) -> None:
    t = Training(trial)
    trial.expect(f"body/{len(t.model.body)}/")
    t.fit(200, after=lambda: t.step == 80 and t.model.body.append(nn.Linear(WIDTH, WIDTH)))


@case("not_updated", ("language", "mlp", "conv"))
def step_never_called(trial: Trial) -> None:
    t = Training(trial)

    def update(loss: Any) -> None:
        t.optimizer.zero_grad()
        loss.backward()

    trial.expect(steps=(0, 1))
    t.fit(150, update=update)


@case("not_updated")
def learning_rate_of_zero(trial: Trial) -> None:
    trial.expect(steps=(0, 1))
    Training(trial, rate=0).fit(150)


@case("gradients_not_cleared")
def no_zero_grad(trial: Trial) -> None:
    t = Training(trial)

    def update(loss: Any) -> None:
        loss.backward()
        t.optimizer.step()

    trial.expect(steps=(0, 2))
    t.fit(150, update=update)


@case("weights_reset")
def initializer_each_epoch(trial: Trial) -> None:
    t = Training(trial)
    trial.expect(steps=(49, 51))
    t.fit(250, after=lambda: t.step % 50 == 0 and t.model.apply(initialize), passes=5)


@case("weights_reset")
def layer_made_in_forward(trial: Trial) -> None:
    t = Training(trial)
    t.model.body.append(Apply(lambda h: nn.Linear(WIDTH, WIDTH)(h)))
    trial.expect(steps=(0, 2))
    t.fit(150)


@case("dead_units", ("mlp", "regression"))
def relu_layer_dead_from_the_start(trial: Trial) -> None:
    t = Training(trial)
    nn.init.constant_(t.model.body[2].bias, -5)
    trial.expect("body/2")
    t.fit(200)


@case("dead_units", ("mlp", "conv", "regression"))
def most_relus_dead(trial: Trial) -> None:
    t = Training(trial)
    at = 7 if trial.architecture == "conv" else 0
    bias = t.model.body[at].bias
    nn.init.constant_(bias[: int(0.85 * len(bias))], -8)
    trial.expect(f"body/{at}")
    t.fit(200)


@case("not_learning", ON_FLOATS)
def labels_shuffled_apart_from_inputs(trial: Trial) -> None:
    t = Training(trial)
    trial.expect("train/loss")
    t.fit(loss=lambda x, y: t.loss(x, y[torch.randperm(len(y))]))


@case("not_learning")
def rate_far_too_low(trial: Trial) -> None:
    trial.expect("train/loss")
    Training(trial, rate=1e-4).fit()


@case("unscaled_inputs", ("mlp", "regression", "recurrent", "transformer"))
def raw_features_in_the_thousands(trial: Trial) -> None:
    t = Training(trial)
    scales = t.rng.uniform(500, 5000, t.data.x.shape[1]).astype("float32")
    t.data.x, t.data.held_x = (t.data.x + 2) * scales, (t.data.held_x + 2) * scales
    trial.expect("body/")
    t.fit(200)


@case("overfitting", (*CLASSIFIERS, "language"), ("adam", "adamw", "rmsprop"))
def few_noisy_examples(trial: Trial) -> None:
    t = Training(trial, rate=2)
    t.data.keep(slice(60 if trial.architecture == "language" else 120))
    t.data.y[::4] = t.rng.permutation(t.data.y[::4])
    trial.expect("val/loss")
    t.fit(500, passes=20)


@case("one_class", CLASSIFIERS)
def rare_class_never_predicted(trial: Trial) -> None:
    t = Training(trial)
    t.data.y, t.data.held_y = ((t.rng.random(len(y)) < 0.05).astype(int) for y in (t.data.y, t.data.held_y))
    trial.expect("val/")
    t.fit(150)


@case("one_class", CLASSIFIERS)
def labels_truncated_to_zero(trial: Trial) -> None:
    t = Training(trial)
    t.data.y = (t.data.y / 255).astype(int)  # rescaled along with the images
    trial.expect("val/")
    t.fit(150)


@case("validation_count")
def validation_set_that_repeats(trial: Trial) -> None:
    t = Training(trial)
    endless = cycle(t.held_out())
    trial.expect("val/count")
    t.fit(150, validate=lambda: t.validate(islice(endless, 4)))


@case("validation_count")
def validation_iterator_not_reset(trial: Trial) -> None:
    t = Training(trial)
    once = iter(t.held_out())
    trial.expect("val/count")
    t.fit(150, validate=lambda: t.validate(once))


@case("validation_in_train_mode", ("conv", "recurrent", "transformer"))
def eval_never_called(trial: Trial) -> None:
    t = Training(trial)
    trial.expect("body/")
    t.fit(150, validate=lambda: t.validate(switch_mode=False))
