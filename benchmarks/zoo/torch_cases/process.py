"""Cases about the process: resumes, memory, speed, crashes and hangs."""

import copy
import ctypes
import os
import resource
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

import gradwatch

from ..cases import CLASSIFIERS, Trial, case
from .games import ADAPTIVE, dqn
from .loop import Batch, Training


def _resume(trial: Trial, *, weights: bool = True, optimizer: bool = True, rate: float = 1) -> Training:
    """Train, lose twenty steps past the checkpoint, and return the resumed training."""
    first = Training(trial, rate=rate)
    first.fit(300)
    saved = copy.deepcopy((first.model.state_dict(), first.optimizer.state_dict(), trial.run.state_dict()))
    first.fit(320, passes=0)
    trial.run.finish()
    second = Training(replace(trial, run=gradwatch.start("zoo", resume=trial.run.id)), rate=rate)
    torch.manual_seed(trial.seed + 1000)
    if weights:
        second.model.load_state_dict(saved[0])
    if optimizer:
        second.optimizer.load_state_dict(saved[1])
    second.run.load_state_dict(saved[2])
    second.step = 300
    return second


def _finish(t: Training) -> None:
    with t.run:
        t.fit(450, passes=9)


@case(None)
def correct_resume(trial: Trial) -> None:
    _finish(_resume(trial))


@case("resume_jump")
def weights_not_restored(trial: Trial) -> None:
    trial.expect(steps=(300, 301))
    _finish(_resume(trial, weights=False))


@case("resume_jump", ("mlp", "conv", "regression"), ("rmsprop", "adam"))
def optimizer_state_not_restored(trial: Trial) -> None:
    trial.expect(steps=(300, 305))
    _finish(_resume(trial, optimizer=False, rate=6 if trial.optimizer == "adam" else 2))


@case("resume_jump", ("language",))
def vocabulary_built_again(trial: Trial) -> None:
    trial.expect(steps=(300, 301))
    t = _resume(trial)
    order, data = t.rng.permutation(t.data.outputs), t.data
    data.x, data.y, data.held_x, data.held_y = (order[a] for a in (data.x, data.y, data.held_x, data.held_y))
    _finish(t)


@case("memory_leak", ("conv", "mlp"))
def losses_kept_with_their_graphs(trial: Trial) -> None:
    t, kept = Training(trial), []

    def log_a_second_loss() -> None:
        kept.append(t.loss(*(torch.cat(part) for part in zip(*t.held_out(), strict=True))))
        time.sleep(0.02)  # stands for the time that a GPU would take

    trial.expect("system/memory")
    t.fit(300 if trial.architecture == "conv" else 500, after=log_a_second_loss)


@case("memory_leak", ("dqn",), ADAPTIVE)
def replay_entries_kept_with_their_graphs(trial: Trial) -> None:
    def remember(network: nn.Module, state: np.ndarray) -> Tensor:
        time.sleep(0.005)
        values: Tensor = network(torch.from_numpy(state).expand(200, 4))
        return values

    trial.expect("system/memory")
    dqn(trial, 1500, capacity=100_000, remember=remember)


@case(None, ("dqn",), ADAPTIVE)
def replay_buffer_fills(trial: Trial) -> None:
    def frame(*_: object) -> np.ndarray:
        time.sleep(0.005)
        return np.ones(150_000, np.uint8)

    dqn(trial, 1800, capacity=1100, remember=frame)


@case(None, CLASSIFIERS)
def cache_fills_in_the_first_steps(trial: Trial) -> None:
    t, cache = Training(trial), []

    def load() -> None:
        time.sleep(0.02)
        if t.step < 150:
            cache.append(np.ones(1_000_000, np.uint8))

    t.fit(400, after=load)


@case("slowdown", ("mlp", "regression"))
def graph_that_grows_each_step(trial: Trial) -> None:
    t = Training(trial)
    scale = torch.ones((), requires_grad=True)
    carried = [scale]

    def update(loss: Tensor) -> None:
        for _ in range(12):  # a state that is carried over without detach()
            carried[0] = carried[0] * 0.999
        t.optimizer.zero_grad()
        torch.autograd.backward(loss + 0 * carried[0], retain_graph=True)
        t.optimizer.step()

    trial.expect("time/step")
    t.fit(400, update=update)


@case("input_bound")
def slow_loader(trial: Trial) -> None:
    t = Training(trial)

    def from_a_slow_disk() -> Iterator[Batch]:
        for batch in t.batches():
            time.sleep(0.03)
            yield batch

    trial.expect("time/data_wait")
    t.fit(120, batches=from_a_slow_disk())


@case("crashed", CLASSIFIERS)
def label_out_of_range(trial: Trial) -> None:
    t = Training(trial)
    trial.expect(steps=(69, 70))
    t.fit(loss=lambda x, y: t.loss(x, y + 10 * (t.step == 70)))


@case("crashed")
def killed(trial: Trial) -> None:
    t = Training(trial)
    trial.expect(steps=(69, 70))
    t.fit(after=lambda: t.step == 70 and os.kill(os.getpid(), signal.SIGKILL))


@case("crashed")
def segmentation_fault(trial: Trial) -> None:
    t = Training(trial)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    trial.expect(steps=(69, 70))
    t.fit(after=lambda: t.step == 70 and ctypes.string_at(0))


@case("stalled", ("mlp", "conv"))
def loader_that_deadlocks(trial: Trial) -> None:
    trial.expect(steps=(99, 100))
    Training(trial).fit(100)
    threading.Event().wait(65)  # the run is examined as it was just before this ends
