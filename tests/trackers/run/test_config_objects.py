"""The config libraries that programs use, and a config in a checkpoint."""

import collections
import copy
import enum
import pickle
from pathlib import Path

import attrs
import ml_collections
import numpy as np
import pydantic
import pytest
import torch
from omegaconf import OmegaConf

import gradwatch

FIELDS = {"lr": 0.01, "max_new_token": 5, "password": "made-up-word"}
STORED = FIELDS | {"password": "***"}


class Model(pydantic.BaseModel, extra="allow"):
    lr: float
    password: pydantic.SecretStr


class TrainConfig:
    lr = 0.01

    def __init__(self):
        self.max_new_token, self.password, self._cache = 5, "made-up-word", {}

    @property
    def broken(self):
        raise RuntimeError


class Converting:
    def to_dict(self):
        return dict(FIELDS)


KINDS = {
    "pydantic": lambda: Model(**FIELDS),
    "attrs": lambda: attrs.make_class("Job", list(FIELDS), slots=True)(**FIELDS),
    "named tuple": lambda: collections.namedtuple("Job", FIELDS)(**FIELDS),
    "ConfigDict": lambda: ml_collections.ConfigDict(FIELDS),
    "frozen ConfigDict": lambda: ml_collections.FrozenConfigDict(FIELDS),
    "OmegaConf": lambda: OmegaConf.create(FIELDS),
    "attributes": TrainConfig,
    "to_dict": Converting,
}


def stored(config):
    with gradwatch.start(config=config) as run:
        pass
    return gradwatch.open().run(run.id).config


@pytest.mark.parametrize("kind", KINDS)
def test_an_object_gives_its_fields_alone_nested_or_listed(kind):
    config = KINDS[kind]()
    assert stored(config) == STORED
    nested = {f"job.{key}": value for key, value in STORED.items()}
    assert stored({"job": config, "stages": [config]}) == nested | {"stages": [STORED]}


def test_a_class_of_constants_is_a_config_and_other_classes_are_values():
    assert stored(type("CFG", (), {"lr": 0.5, "optimizer": torch.optim.SGD})) == {
        "lr": 0.5,
        "optimizer": "SGD",
    }


def test_what_is_unset_or_unresolved_costs_no_other_setting(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "made-up-word")
    written = {
        "width": 32,
        "head": "${width}",
        "classes": "???",
        "lost": "${nowhere}",
        "sizes": [1, "???", "${width}"],
    }
    config = OmegaConf.create(written | {"url": "https://example.org/${oc.env:MY_API_KEY}"})
    assert stored(config) == written | {"head": 32, "sizes": [1, "???", 32], "url": "***"}
    with gradwatch.start(config=config) as run:
        assert run.config["url"] == "https://example.org/made-up-word"

    required = ml_collections.config_dict.required_placeholder(int)
    assert stored(ml_collections.ConfigDict({"lr": 1, "classes": required})) == {"lr": 1, "classes": "???"}


def test_a_config_in_a_checkpoint_loads_with_weights_only(tmp_path):
    mode = enum.IntEnum("Mode", ["FAST"]).FAST
    given = {"out": Path("a"), "mode": mode, "lr": np.float64(0.5), "betas": (0.9, 1), "token": "mine"}
    with gradwatch.start(config={"job": given, "sizes": OmegaConf.create([1, 2])}) as run:
        torch.save({"config": run.config}, tmp_path / "checkpoint.pt")
    plain = {f"job.{key}": value for key, value in (given | {"out": "a", "mode": "FAST"}).items()}
    assert torch.load(tmp_path / "checkpoint.pt", weights_only=True)["config"] == plain | {"sizes": [1, 2]}
    assert copy.deepcopy(run.config) == run.config


def test_a_config_that_is_pickled_for_a_worker_keeps_its_objects():
    with gradwatch.start(config={"out": Path("a")}) as run:
        assert pickle.loads(pickle.dumps(run.config)) == {"out": Path("a")}
