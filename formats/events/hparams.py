"""Hyperparameters in event files: the HParams plugin's summaries, and settings logged as text."""

import json
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from ...core.errors import FormatError
from ...core.limits import storable
from ..json_text import parse_json
from ..settings import as_setting, flatten

PLUGIN = "hparams"
SESSION_START = "_hparams_/session_start_info"
SESSION_END = "_hparams_/session_end_info"


def config_of(value: Any) -> dict[str, Any]:
    """The hyperparameters in one of the plugin's summaries."""
    hparams = HParamsPluginData.FromString(value.metadata.plugin_data.content).session_start_info.hparams
    config = {}
    for key in sorted(hparams):
        kind = hparams[key].WhichOneof("kind")
        setting = (
            getattr(hparams[key], kind) if kind in ("number_value", "string_value", "bool_value") else None
        )
        config[key] = as_setting(setting) if isinstance(setting, float) else setting
    return config


def config_in_text(name: str, text: str) -> dict[str, Any]:
    """Settings logged as text: Hugging Face's JSON, or a Markdown table of names and values."""
    if name not in ("args", "model_config", "config", "hparams", "hyperparameters"):
        return {}
    try:
        settings = _table(text) if text.startswith("|") else parse_json(text)
        if not isinstance(settings, dict):
            return {}
        if name == "model_config":  # its nested parts are label tables, which can be huge
            return {f"model.{key}": item for key, item in settings.items() if not isinstance(item, dict)}
        return flatten(settings)
    except FormatError:
        return {}  # ordinary prose; it is still kept as text


def value_of(config: Mapping[str, Any]) -> Any:
    """The summary that puts a run in TensorBoard's HParams table.

    No experiment summary goes with it: TensorBoard would take one run's for all, whereas without any it
    works the columns out from every run.
    """
    data = HParamsPluginData()
    data.session_start_info.SetInParent()
    for key, setting in config.items():
        stored = data.session_start_info.hparams[storable(key)]
        if isinstance(setting, bool):
            stored.bool_value = setting
        elif isinstance(setting, int | float) and abs(setting) <= 1e308:
            stored.number_value = setting
        else:
            text = setting if isinstance(setting, str) else json.dumps(setting, default=str)
            stored.string_value = storable(text)  # a path need not be UTF-8, and protobuf's text must be
    value = Summary.Value(tag=SESSION_START)
    value.metadata.plugin_data.plugin_name = PLUGIN
    value.metadata.plugin_data.content = data.SerializeToString()
    return value


def _table(text: str) -> dict[str, Any]:
    rows = [line.strip().strip("|").split("|") for line in text.splitlines()[2:]]
    return {row[0].strip(): _literal(row[1].strip()) for row in rows if len(row) == 2}


def _literal(text: str) -> Any:
    try:
        return parse_json({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except FormatError:
        return text
