"""A run's settings: flattened, and stored as soon as they change."""

import json
import math
import os
import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from functools import wraps
from typing import Any, Self

from ...core.errors import LimitError
from ...core.limits import MAX_CONFIG_BYTES
from ...core.secrets import MASK, mask_secrets, secrets_in
from ..recording.recorder import Recorder
from .config_objects import Secret, fields_of, items_of

_SMALLEST_SETTING = len('"abc": 0, ')  # among so many keys, few can be shorter
_MAX_DEPTH = 32
_MAX_ARRAY_VALUES = 1024


def flatten(config: object) -> dict[str, Any]:
    """Join nested keys with dots."""
    settings = fields_of(config, is_config=True)
    if settings is None:
        raise TypeError(
            "config must be a mapping or an object with named fields, such as a dataclass or an "
            f"argparse.Namespace, but got {type(config).__name__}."
        )
    flat: dict[str, Any] = {}
    _flatten(settings, "", flat, [config])
    return flat


def as_stored(flat: Mapping[str, Any]) -> dict[str, Any]:
    """What the database gets: JSON values, with secrets masked."""
    room = _Room()
    plain = {}
    for key, value in flat.items():
        room.key = key
        plain[key] = _plain(value, 0, room)
    _check_size(len(json.dumps(plain)), plain)
    return mask_secrets(plain)


class _Room:
    """Counts values as they are converted, so that a huge config is refused before it has all been read."""

    def __init__(self) -> None:
        self.key = ""
        self._left = MAX_CONFIG_BYTES
        self._taken: Counter[str] = Counter()

    def take(self, value: object) -> None:
        size = len(value) + 2 if isinstance(value, str) else 3
        self._left -= size
        self._taken[self.key] += size
        if self._left < 0:
            raise _too_large(self._taken.most_common(1)[0][0])


def _check_size(size: int, stored: Mapping[str, Any]) -> None:
    if size > MAX_CONFIG_BYTES:
        raise _too_large(max(stored, key=lambda key: len(json.dumps(stored[key]))))


def _too_large(key: str) -> LimitError:
    return LimitError(
        f"config may take {MAX_CONFIG_BYTES:,} bytes as JSON, but takes more; its largest key is "
        f"{key!r:.80}. Keep data out of the config."
    )


def _storing(method: Callable[..., Any]) -> Any:
    @wraps(method)
    def change(self: "Config", *args: Any, **kwargs: Any) -> Any:
        draft = dict(self)
        result = method(draft, *args, **kwargs)
        self.replace(draft)
        return result

    return change


class Config(dict[str, Any]):
    """A flat dictionary that reports each change. A change that is refused leaves it as it was."""

    def __init__(self, settings: object, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self.replace(settings)

    def replace(self, settings: object) -> None:
        flat = flatten(settings)
        self.stored = as_stored(flat)
        self._size = _size_of(self.stored, self.stored)
        self._recorder.secrets.update(secrets_in(flat))
        self._recorder.configure(self.stored)
        dict.clear(self)
        dict.update(self, flat)

    def update(self, settings: Any = (), /, **more: Any) -> None:
        """As for a dictionary; any config object is taken too. Its cost is that of what changes."""
        mapping = fields_of(settings, is_config=True)
        flat = flatten(dict(settings) if mapping is None else mapping) | flatten(more)
        changed = as_stored(flat)
        size = self._size + _size_of(changed, changed) - _size_of(self.stored, changed)
        _check_size(size, changed)
        self._size = size
        self.stored.update(changed)
        self._recorder.secrets.update(secrets_in(flat))
        self._recorder.configure(self.stored, changed)
        dict.update(self, flat)

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self and fields_of(value):  # its parts take the place of the setting
            self.replace({**self, key: value})
        else:
            self.update({key: value})

    def __ior__(self, settings: Any) -> Self:  # type: ignore[override,misc]
        self.update(settings)
        return self

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self.get(key, default)

    __delitem__ = _storing(dict.__delitem__)
    clear = _storing(dict.clear)
    pop = _storing(dict.pop)
    popitem = _storing(dict.popitem)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dictionary."""
        if sys._getframe(1).f_globals.get("__name__") != "torch.serialization":
            return dict, (dict(self),)
        # By default `torch.load` refuses a whole checkpoint over one path, enum or call of `dict`.
        return OrderedDict, (), None, None, ((key, _loadable(value)) for key, value in self.items())


def _loadable(value: Any) -> Any:
    """The value in Python's own types, with its secrets."""
    if type(value) in (list, tuple):
        return type(value)(map(_loadable, value))
    if isinstance(value, Secret):
        return str(value)
    return json.loads(json.dumps(_plain(value, 0, _Room())))


def _size_of(stored: Mapping[str, Any], keys: Iterable[str]) -> int:
    """The bytes that these settings add to the whole as JSON."""
    return sum(len(json.dumps({key: stored[key]})) for key in keys if key in stored)


def _check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise LimitError(f"config is nested over {_MAX_DEPTH} deep. Does it contain itself?")


def _flatten(settings: Mapping[Any, Any], prefix: str, flat: dict[str, Any], parents: list[object]) -> None:
    _check_depth(len(parents) - 1)
    if (len(flat) + len(settings)) * _SMALLEST_SETTING > MAX_CONFIG_BYTES:
        raise _too_large(prefix.rstrip(".") or str(next(iter(settings))))
    for key, value in settings.items():
        if any(value is parent for parent in parents) and not isinstance(value, Mapping):
            continue  # an object's link back to its owner is no setting
        if nested := fields_of(value):
            _flatten(nested, f"{prefix}{key}.", flat, [*parents, value])
        else:
            flat[f"{prefix}{key}"] = value


def _plain(value: Any, depth: int, room: _Room) -> Any:
    _check_depth(depth)
    room.take(value)
    if isinstance(value, Secret):
        return MASK
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if (mapping := fields_of(value)) is not None:
        return {str(key): _plain(item, depth + 1, room) for key, item in mapping.items()}
    if isinstance(value, Set):
        return sorted((_plain(item, depth + 1, room) for item in value), key=str)
    if isinstance(value, Sequence) and not isinstance(value, bytes | range):
        return [_plain(item, depth + 1, room) for item in items_of(value)]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    with suppress(Exception):  # any other object of the user's, which may only look like these
        if isinstance(name := getattr(value, "__qualname__", None), str):
            return name
        if hasattr(value, "tolist"):
            if math.prod(value.shape) > _MAX_ARRAY_VALUES:
                return f"{type(value).__name__} of shape {tuple(value.shape)}"
            if type(listed := value.tolist()) is not type(value):
                return _plain(listed, depth + 1, room)
    # An object's address would make equal settings look different in every run.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
