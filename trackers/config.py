"""A run's settings: flattened, and stored as soon as they change."""

import dataclasses
import json
import math
import os
import re
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from functools import wraps
from types import SimpleNamespace
from typing import Any

from ..db.limits import MAX_CONFIG_BYTES
from ..db.secrets import mask_secrets
from ..errors import LimitError

_MAX_DEPTH = 32
_MAX_ARRAY_VALUES = 1024


def flatten(config: object) -> dict[str, Any]:
    """Join nested keys with dots."""
    settings = _as_mapping(config)
    if settings is None:
        raise TypeError(
            f"config must be a mapping, an argparse.Namespace or a dataclass, but got "
            f"{type(config).__name__}."
        )
    flat: dict[str, Any] = {}
    _flatten(settings, "", flat, 0)
    return flat


def as_stored(flat: Mapping[str, Any]) -> dict[str, Any]:
    """What the database gets: JSON values, with secrets masked."""
    stored = mask_secrets({key: _plain(value, 0) for key, value in flat.items()})
    if (size := len(json.dumps(stored))) > MAX_CONFIG_BYTES:
        largest = max(stored, key=lambda key: len(json.dumps(stored[key])))
        raise LimitError(
            f"config may take {MAX_CONFIG_BYTES:,} bytes as JSON, but takes {size:,}; its largest key is "
            f"{largest!r}. Keep data out of the config."
        )
    return dict(stored)


def _storing(method: Callable[..., Any]) -> Any:
    @wraps(method)
    def change(self: "Config", *args: Any, **kwargs: Any) -> Any:
        draft = dict(self)
        result = method(draft, *args, **kwargs)
        self.replace(draft)
        return self if result is draft else result

    return change


class Config(dict[str, Any]):
    """A flat dictionary that reports each change. A change that is refused leaves it as it was."""

    def __init__(self, settings: object, store: Callable[[dict[str, Any]], None]) -> None:
        super().__init__()
        self._store = store
        self.replace(settings)

    def replace(self, settings: object) -> None:
        flat = flatten(settings)
        self._store(as_stored(flat))
        dict.clear(self)
        dict.update(self, flat)

    def update(self, settings: Any = (), /, **more: Any) -> None:
        """As for a dictionary; a Namespace or a dataclass is taken too."""
        mapping = _as_mapping(settings)
        self.replace({**self, **flatten({**(dict(settings) if mapping is None else mapping), **more})})

    __setitem__ = _storing(dict.__setitem__)
    __delitem__ = _storing(dict.__delitem__)
    __ior__ = _storing(dict.__ior__)
    clear = _storing(dict.clear)
    pop = _storing(dict.pop)
    popitem = _storing(dict.popitem)
    setdefault = _storing(dict.setdefault)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # a copy, as in a checkpoint, is a plain dictionary


def _as_mapping(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Namespace | SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def _check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise LimitError(f"config is nested over {_MAX_DEPTH} deep. Does it contain itself?")


def _flatten(settings: Mapping[Any, Any], prefix: str, flat: dict[str, Any], depth: int) -> None:
    _check_depth(depth)
    for key, value in settings.items():
        if nested := _as_mapping(value):
            _flatten(nested, f"{prefix}{key}.", flat, depth + 1)
        else:
            flat[f"{prefix}{key}"] = value


def _plain(value: Any, depth: int) -> Any:
    _check_depth(depth)
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if (mapping := _as_mapping(value)) is not None:
        return {str(key): _plain(item, depth + 1) for key, item in mapping.items()}
    if isinstance(value, Set):
        return sorted((_plain(item, depth + 1) for item in value), key=str)
    if isinstance(value, Sequence) and not isinstance(value, bytes | range):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    with suppress(Exception):  # any other object of the user's, which may only look like these
        if isinstance(name := getattr(value, "__qualname__", None), str):
            return name
        if hasattr(value, "tolist"):
            if math.prod(value.shape) > _MAX_ARRAY_VALUES:
                return f"{type(value).__name__} of shape {tuple(value.shape)}"
            if type(listed := value.tolist()) is not type(value):
                return _plain(listed, depth + 1)
    # An object's address would make equal settings look different in every run.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
