"""GANs and reinforcement learning, whose losses need not fall."""

import copy
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..cases import Trial, case
from ..data import Pole, ring
from .loop import make_optimizer

ADAPTIVE = ("adam", "rmsprop")


def _network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


def _descend(optimizer: torch.optim.Optimizer, loss: Any, clear: bool = True) -> None:
    if clear:
        optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _gan(trial: Trial, *, wasserstein: bool = False, mistake: str = "") -> None:
    torch.manual_seed(trial.seed)
    rng, run = np.random.default_rng(trial.seed), trial.run
    generator, judge = _network(8, 2), _network(2, 1)
    optimizers = [make_optimizer(trial.optimizer, net.parameters(), 1e-3) for net in (generator, judge)]
    run.watch(generator, optimizers[0], name="generator")
    run.watch(judge, optimizers[1], name="discriminator")
    cost: Any = (lambda scores: scores) if wasserstein else functional.softplus
    for _ in range(200 if mistake else 700):
        real, fake = torch.from_numpy(ring(rng, 64)), generator(torch.randn(64, 8))
        d_loss = (cost(-judge(real)) + cost(judge(fake.detach()))).mean()
        _descend(optimizers[1], d_loss, clear=mistake != "clear")
        for weight in judge.parameters() if wasserstein else ():
            weight.data.clamp_(-0.1, 0.1)
        g_loss = cost(-judge(fake.detach() if mistake == "detach" else fake)).mean()
        _descend(optimizers[0], g_loss)
        run.log({"train/d_loss": d_loss, "train/g_loss": g_loss})


@case(None, ("gan",), ADAPTIVE)
def gan(trial: Trial) -> None:
    _gan(trial)


@case(None, ("gan",), ADAPTIVE)
def wasserstein_gan(trial: Trial) -> None:
    _gan(trial, wasserstein=True)


@case("no_gradient", ("gan",), ADAPTIVE)
def generator_trained_on_detached_fakes(trial: Trial) -> None:
    trial.expect("generator/")
    _gan(trial, mistake="detach")


@case("gradients_not_cleared", ("gan",), ADAPTIVE)
def discriminator_never_cleared(trial: Trial) -> None:
    trial.expect("discriminator/")
    _gan(trial, mistake="clear")


def dqn(trial: Trial, steps: int, *, capacity: int, remember: Any = None, wrong_net: bool = False) -> None:
    """`remember` turns the network and a state into something more to keep with each replay entry."""
    torch.manual_seed(trial.seed)
    rng, run = np.random.default_rng(trial.seed), trial.run
    pole, online = Pole(rng), _network(4, 2)
    target = copy.deepcopy(online)
    optimizer = make_optimizer(trial.optimizer, (target if wrong_net else online).parameters(), 1e-3)
    run.watch(online, optimizer)
    replay: deque[tuple[Any, ...]] = deque(maxlen=capacity)
    for step in range(steps):
        run.step, state = step, pole.state
        with torch.no_grad():
            best = int(online(torch.from_numpy(state)).argmax())
        action = int(rng.integers(2)) if rng.random() < max(0.05, 1 - step / 1000) else best
        over = pole.push(action)
        replay.append((state, action, pole.state, over, remember and remember(online, state)))
        if over:
            run.log({"episode/return": pole.age})
            pole.reset()
        if step >= 200 and step % 2 == 0:
            entries = [replay[at][:4] for at in rng.integers(len(replay), size=32)]
            states, actions, nexts, ends = (torch.tensor(np.array(c)) for c in zip(*entries, strict=True))
            goal = 1 + 0.99 * target(nexts).detach().amax(1) * ~ends
            loss = functional.mse_loss(online(states).gather(1, actions[:, None])[:, 0], goal)
            _descend(optimizer, loss)
            run.log({"train/loss": loss})
        if step % 100 == 0:
            target.load_state_dict(online.state_dict())


@case(None, ("dqn",), ADAPTIVE)
def deep_q_learning(trial: Trial) -> None:
    dqn(trial, 3000, capacity=2000)


@case("not_updated", ("dqn",), ADAPTIVE)
def optimizer_holds_the_target_network(trial: Trial) -> None:
    trial.expect(steps=(0, 202))
    dqn(trial, 800, capacity=2000, wrong_net=True)


def _actor_critic(trial: Trial, episodes: int, stored_outputs: bool) -> None:
    torch.manual_seed(trial.seed)
    pole = Pole(np.random.default_rng(trial.seed))
    model = nn.ModuleDict({"actor": _network(4, 2), "critic": _network(4, 1)})
    optimizer = make_optimizer(trial.optimizer, model.parameters(), 2e-3)
    trial.run.watch(model, optimizer)
    for _ in range(episodes):
        pole.reset()
        taken: list[tuple[Tensor, Tensor, Tensor]] = []
        while not taken or not pole.push(int(taken[-1][2])):
            with torch.no_grad():
                logits = model["actor"](state := torch.from_numpy(pole.state))
            taken.append((state, logits, logits.softmax(0).multinomial(1)[0]))
        states, stored, actions = (torch.stack(column) for column in zip(*taken, strict=True))
        advantage = (1 - 0.98 ** torch.arange(len(taken), 0, -1)) * 5 - model["critic"](states)[:, 0]
        logits = stored if stored_outputs else model["actor"](states)
        policy = (functional.cross_entropy(logits, actions, reduction="none") * advantage.detach()).mean()
        _descend(optimizer, loss := policy + advantage.square().mean())
        trial.run.log({"loss": loss, "return": pole.age})


@case(None, ("actor-critic",), ADAPTIVE)
def noisy_returns(trial: Trial) -> None:
    _actor_critic(trial, 200, stored_outputs=False)


@case("no_gradient", ("actor-critic",), ADAPTIVE)
def actor_loss_from_stored_outputs(trial: Trial) -> None:
    trial.expect("actor/")
    _actor_critic(trial, 100, stored_outputs=True)
