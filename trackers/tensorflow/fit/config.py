"""The settings of a `fit` that join the run's config: optimizer, learning rate, loss and batch size."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import versions


def optimizer_settings(optimizer: Any) -> dict[str, Any]:
    """Its class, its rate or schedule, and those of its arguments that are set."""
    optimizer = versions.inner(optimizer)
    arguments = {key: value for key, value in optimizer.get_config().items() if value is not None}
    rate = arguments.pop("learning_rate", None)
    settings: dict[str, Any] = {"optimizer": type(optimizer).__name__}
    if isinstance(rate, Mapping):
        schedule = {
            key: value for key, value in rate["config"].items() if key != "name" and value is not None
        }
        settings |= {f"learning_rate.{key}": value for key, value in schedule.items()}
        rate = rate["class_name"]
    settings |= {} if rate is None else {"learning_rate": rate}
    settings |= {f"optimizer.{key}": value for key, value in arguments.items() if key != "name"}
    return {key: _as_written(value) for key, value in settings.items()}


def loss_name(loss: Any) -> Any:
    if isinstance(loss, Mapping):
        return {name: loss_name(each) for name, each in loss.items()}
    if isinstance(loss, list | tuple):
        return [loss_name(each) for each in loss]
    return loss if loss is None or isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)


def add_settings(config: dict[str, Any], model_name: str | None, settings: Mapping[str, Any]) -> None:
    """Add settings to `config`, except those that the user or an earlier `fit` has set."""
    prefix = "" if model_name is None else model_name.replace("/", ".") + "."
    taken = {prefix + key.removeprefix(prefix).partition(".")[0] for key in config if key.startswith(prefix)}
    new = {
        prefix + key: value
        for key, value in settings.items()
        if value is not None and prefix + key.partition(".")[0] not in taken
    }
    if new:
        config.update(new)


def _as_written(value: Any) -> Any:
    """Keras keeps 0.001 in float32, and gives it back as 0.0010000000474974513."""
    if isinstance(value, float | np.floating) and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    return value
