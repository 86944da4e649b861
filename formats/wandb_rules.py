"""W&B's rules for what a script logs. The reader of its folders and the stand-in for it share them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..core.errors import FormatError
from .json_text import TOO_DEEP
from .limits import MAX_NESTING


class MetricRules:
    """What `define_metric` has said. A name may end in `*`."""

    def __init__(self, rules: dict[str, dict[str, str]]) -> None:
        self._rules = rules  # as JSON, by name
        self._found: dict[str, Mapping[str, str]] = {}

    def define(self, name: str, step_metric: str | None, summary: str | None) -> None:
        given = {"axis": step_metric, "summary": summary}
        self._rules.setdefault(name, {}).update({key: value for key, value in given.items() if value})
        self._found.clear()

    def axes(self) -> set[str]:
        return {rule["axis"] for rule in self._rules.values() if "axis" in rule}

    def axis_of(self, tag: str) -> str | None:
        """The logged value that a chart of `tag` has on its x axis, where that is not W&B's step."""
        return self._rule(tag).get("axis")

    def summary_of(self, tag: str) -> str | None:
        return self._rule(tag).get("summary")

    def _rule(self, tag: str) -> Mapping[str, str]:
        """The longest pattern that matches has the last word, and the name itself a later one."""
        if tag not in self._found:
            patterns = [name for name in self._rules if name.endswith("*") and tag.startswith(name[:-1])]
            rules = (self._rules.get(name, {}) for name in (*sorted(patterns, key=len), tag))
            self._found[tag] = {key: value for rule in rules for key, value in rule.items()}
        return self._found[tag]


def counts_epochs(axis: str | None) -> bool:
    return axis is not None and axis.lower().rstrip("s").endswith("epoch")


def leaves(row: Mapping[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Nested keys join with dots. A mapping with a `_type` is one value, such as a picture."""
    if depth > MAX_NESTING:
        raise FormatError(TOO_DEEP)
    for key, value in row.items():
        if isinstance(value, Mapping) and "_type" not in value:
            yield from leaves(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def nested(items: Iterable[tuple[Sequence[str], Any]]) -> dict[str, Any]:
    """Put each value at its path of keys."""
    found: dict[str, Any] = {}
    for (*path, key), value in items:
        place = found
        for part in path:
            if not isinstance(place.get(part), dict):
                place[part] = {}
            place = place[part]
        place[key] = value
    return found
