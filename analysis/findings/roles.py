"""Tells from their names which series are losses, and what sort of training they come from."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from ...core.names import DIAGNOSTIC_SCOPES, is_under, spaced, word_set
from ..goals import goal_of

_MOST = 6  # series read in each role

_LOSS = word_set("loss losses cost")
_LOSS_BY_ANOTHER_NAME = word_set("nll mse crossentropy xent ce bce")
_HELD_OUT = word_set("val valid validation validate eval evaluation dev test testing holdout")
_PLAIN = word_set("train training trn total batch step iter iteration epoch avg average mean running per vs")
_NO_VALUE = word_set(
    "scale scaler scaling weight weights std var coef count min max best lambda time grad norm"
)
_REINFORCEMENT = word_set(
    "reward rewards rew return returns episode episodes episodic rollout epsilon actor critic policy td"
    " dqn ppo replay q qf"
)
_REINFORCEMENT_SETTINGS = word_set("replay exploration greedy episodes discount gae dqn ppo")
DISCRIMINATOR, GENERATOR = word_set("d disc dis discriminator"), word_set("g gen generator")
_ADVERSARIAL = DISCRIMINATOR | GENERATOR | word_set("adv adversarial gan wasserstein")
_RUN_TOGETHER = re.compile(r"(train|val|valid|test|eval|total|gen|disc|[dgq])?(loss|err(?=[dg]))([dg])?")
_DIMENSIONS = re.compile(r"(?<=\d)d(?![a-z])")  # the d of `loss_3d` is no discriminator's

_Role = Literal["loss", "part", "stand-in", "held-out loss", "score"]


@dataclass(frozen=True)
class Roles:
    losses: tuple[str, ...]  # what is minimised: the total, or failing that its parts
    every_loss: tuple[str, ...]  # the parts as well
    held_out_losses: tuple[str, ...]
    scores: tuple[str, ...]  # metrics that should rise
    reinforcement: bool
    unsteady: bool  # the losses chase a target that moves, and so need not fall
    in_parts: bool  # there is no total, and one part may rise for another to fall


def assign_roles(
    names: Iterable[str], meta: Mapping[str, Mapping[str, Any]], config: Mapping[str, Any]
) -> Roles:
    own = [name for name in names if not is_under(name, DIAGNOSTIC_SCOPES)]
    by_role: dict[_Role | None, list[str]] = {}
    for name in sorted(own, key=lambda name: (name not in ("train/loss", "val/loss"), len(name), name)):
        by_role.setdefault(role_of(name), []).append(name)
    defined = [name for name, about in meta.items() if about.get("role") == "loss" and name in own]
    totals = sorted(by_role.get("loss", []), key=lambda name: "epoch" in name.lower())
    parts = by_role.get("part", [])
    losses = (defined or totals[:1] or parts or by_role.get("stand-in", [])[:1])[:_MOST]

    reinforcement = any(map(hints_at_reinforcement, own)) or any(
        words_of(key) & _REINFORCEMENT_SETTINGS for key in config
    )
    adversarial = any(words_of(name) & _ADVERSARIAL for name in (*losses, *parts))
    return Roles(
        losses=tuple(losses),
        every_loss=tuple(dict.fromkeys([*losses, *totals, *parts]))[: 2 * _MOST],
        held_out_losses=tuple(by_role.get("held-out loss", [])[:_MOST]),
        scores=tuple(by_role.get("score", [])[:_MOST]),
        reinforcement=reinforcement,
        unsteady=reinforcement or adversarial,
        in_parts=len(losses) > 1 and not defined,
    )


@lru_cache(maxsize=16384)
def role_of(name: str) -> _Role | None:
    if is_under(name, DIAGNOSTIC_SCOPES):
        return None
    words = words_of(name)
    if words & _NO_VALUE:
        return None
    if words & _LOSS:
        if words & _HELD_OUT:
            return "held-out loss"
        return "loss" if words <= _LOSS | _PLAIN else "part"
    if words & _LOSS_BY_ANOTHER_NAME and words <= _LOSS_BY_ANOTHER_NAME | _PLAIN:
        return "stand-in"
    return "score" if goal_of(name) == "max" else None


def hints_at_reinforcement(name: str) -> bool:
    return not is_under(name, DIAGNOSTIC_SCOPES) and bool(words_of(name) & _REINFORCEMENT)


def measure_of(name: str) -> frozenset[str]:
    """What a name says besides the set: the same for `train/box_loss` and `val/box_loss`."""
    return words_of(name) - _HELD_OUT - _PLAIN


def is_held_out(name: str) -> bool:
    return bool(words_of(name) & _HELD_OUT)


@lru_cache(maxsize=16384)
def words_of(name: str) -> frozenset[str]:
    """The words of a name in lower case, however they were joined: `trainLoss`, `errD`, `dloss`."""
    words = set()
    for word in re.findall(r"[a-z]+", _DIMENSIONS.sub(" ", spaced(name))):
        joined = _RUN_TOGETHER.fullmatch(word)
        words |= {joined[1], "loss", joined[3]} - {None} if joined else {word}
    return frozenset(words)
