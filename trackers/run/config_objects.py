"""Read the fields of any kind of config object, by the protocols that such objects share."""

import dataclasses
import inspect
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from ...core.secrets import names_a_secret

_UNSET = "???"
_CONVERTERS = ("model_dump", "_asdict", "to_dict", "as_dict", "flag_values_dict", "dict")
_CONFIG_CLASS = re.compile(
    r"(config(uration)?|cfg|settings|options|opts|args|arguments|params|parameters)$", re.I
)


class Secret(str):
    """A text into which a secret was interpolated, so that its own key does not give it away."""

    __slots__ = ()


def fields_of(value: Any, *, is_config: bool = False) -> Mapping[Any, Any] | None:
    """Give an object's settings by name, or None if it is a value.

    An object that follows no protocol gives its attributes, if it `is_config` or its class is named like one.
    """
    kind = type(value)
    if kind is dict:
        return value  # type: ignore[no-any-return]
    if value is None or kind in (bool, int, float, str, list, tuple):
        return None
    if isinstance(value, Mapping):
        return {key: _item(value, key) for key in value}
    if isinstance(value, Namespace | SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    with suppress(Exception):  # any object of the user's, which may only look like these
        return _by_protocol(value) or _attributes(value, is_config)
    return None


def items_of(values: Sequence[Any]) -> Any:
    """Give a sequence's items, of which a config library may fail to resolve some."""
    if isinstance(values, list | tuple):
        return values
    return (_item(values, index) for index in range(len(values)))


def _by_protocol(value: Any) -> Mapping[Any, Any] | None:
    kind = type(value)  # on the class, since a config may answer to any attribute
    if hasattr(kind, "shape"):
        return None  # a table or a set of data, which also has `to_dict`
    declared = [field.name for field in getattr(kind, "__attrs_attrs__", ())]
    if names := declared or getattr(kind, "__struct_fields__", []):
        return {name: getattr(value, name, None) for name in names}
    for name in _CONVERTERS:
        if callable(getattr(kind, name, None)):
            with suppress(Exception):  # as for a field that is required and not set
                if isinstance(fields := getattr(value, name)(), Mapping):
                    return fields
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__") and not callable(value):
        return {key: _item(value, key) for key in value.keys()}  # noqa: SIM118
    return None


def _attributes(value: Any, is_config: bool) -> Mapping[str, Any] | None:
    kind = value if inspect.isclass(value) else type(value)
    if not (is_config or (_CONFIG_CLASS.search(kind.__name__) and kind is not value)):
        return None
    if isinstance(value, Sequence) or (callable(value) and kind is not value):
        return None
    found = {name: each for owner in (*kind.__mro__[-2::-1], value) for name, each in vars(owner).items()}
    return {
        name: each
        for name, each in found.items()
        if not (name.startswith("_") or hasattr(type(each), "__get__") or inspect.ismodule(each))
    } or None


def _item(container: Any, key: Any) -> Any:
    """Give a value as the program would read it, or else as it was written."""
    written = _as_written(container, key)
    try:
        value = container[key]
    except Exception:  # noqa: BLE001  # each library has errors of its own for what is unset or unresolved
        return written or _UNSET
    if (
        written
        and isinstance(value, str)
        and any(map(names_a_secret, re.findall(r"[\w.-]+(?=[,}])", written)))
    ):
        return Secret(value)
    return value


def _as_written(container: Any, key: Any) -> str | None:
    """Give the text of an OmegaConf interpolation, such as "${model.width}"."""
    if not hasattr(type(container), "_get_node"):
        return None
    with suppress(Exception):
        if isinstance(text := container._get_node(key)._value(), str) and "${" in text:
            return text
    return None
