"""Small data sets as NumPy arrays, and a control task. Nothing is downloaded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits, make_friedman1

VOCABULARY = 40
Array = NDArray[Any]


@dataclass
class Data:
    task: Any
    outputs: int
    x: Array
    y: Array
    held_x: Array
    held_y: Array

    def keep(self, which: Any) -> None:
        """Train on only these examples."""
        self.x, self.y = self.x[which], self.y[which]


def data_for(architecture: str, rng: np.random.Generator) -> Data:
    if architecture == "language":
        text = _markov_text(rng, sentences=1200, length=13)
        return _split("tokens", VOCABULARY, text[:, :-1], text[:, 1:], rng)
    if architecture == "regression":
        x, y = make_friedman1(1500, noise=1.0, random_state=int(rng.integers(2**31)))
        x, y = (x - 0.5) * 3.5, (y - y.mean()) / y.std()
        return _split("regression", 1, x.astype("float32"), y.astype("float32")[:, None], rng)
    digits = load_digits()
    return _split("multiclass", 10, (digits.data / 16).astype("float32"), digits.target, rng)


def _split(task: str, outputs: int, x: Array, y: Array, rng: np.random.Generator) -> Data:
    held, train = np.split(rng.permutation(len(x)), [300])
    return Data(task, outputs, x[train], y[train], x[held], y[held])


def _markov_text(rng: np.random.Generator, sentences: int, length: int) -> Array:
    """Each token has a few likely successors."""
    successors = rng.dirichlet(np.full(VOCABULARY, 0.05), VOCABULARY).cumsum(axis=1)
    text = np.empty((sentences, length), np.int64)
    text[:, 0] = rng.integers(VOCABULARY, size=sentences)
    for at in range(1, length):
        draws = rng.random((sentences, 1))
        text[:, at] = (draws > successors[text[:, at - 1]]).sum(axis=1).clip(max=VOCABULARY - 1)
    return text


def ring(rng: np.random.Generator, count: int) -> Array:
    """Points around eight modes on a circle, for a GAN to imitate."""
    angles = rng.integers(8, size=count) * np.pi / 4
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1) * 2 + rng.normal(0, 0.1, (count, 2))
    return np.asarray(points, "float32")


class Pole:
    """Balancing a pole on a cart: a reward of 1 for each step until it falls, for at most 200 steps."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.reset()

    def reset(self) -> None:
        self.state: Array = self._rng.uniform(-0.05, 0.05, 4).astype("float32")
        self.age = 0

    def push(self, right: int) -> bool:
        """Return whether the episode is over."""
        _, speed, angle, spin = self.state
        force = ((10.0 if right else -10.0) + 0.05 * spin**2 * np.sin(angle)) / 1.1
        turning = (9.8 * np.sin(angle) - np.cos(angle) * force) / (2 / 3 - np.cos(angle) ** 2 / 22)
        rates = [speed, force - turning * np.cos(angle) / 22, spin, turning]
        self.state = (self.state + 0.02 * np.array(rates)).astype("float32")
        self.age += 1
        return bool(abs(self.state[0]) > 2.4 or abs(self.state[2]) > 0.21 or self.age >= 200)
