"""Chooses runs with a line of text, such as `lr < 0.01 tag:baseline status != failed`."""

import difflib
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, get_args

from ...core.errors import GradwatchError
from ...core.wording import as_number, setting
from ...db.model import Status
from .health import health_of
from .results import result, summaries_of
from .run_view import RunView

_QUOTED = r""""[^"]*"|'[^']*'"""
_VALUE = rf"{_QUOTED}|[^\s,<>=!][^\s,]*"
# A comma with no space after it goes on to another value, unless a new term starts there.
_VALUES = rf"(?:{_VALUE})(?:,(?![^\s,<>=!:]+\s*[<>=!:])(?:{_VALUE}))*"
_TERM = re.compile(
    rf"(?P<key>{_QUOTED}|[^\s,<>=!:]+)(?:\s*(?P<test><=|>=|!=|==|[<>=:])\s*(?P<value>{_VALUES})?)?"
)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
_CHOICES = {"status": get_args(Status), "health": ("error", "warning", "ok", "unchecked")}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FIELDS: dict[str, Callable[[RunView], Iterable[Any]]] = {
    "name": lambda run: [run.name],
    "id": lambda run: [run.id],
    "status": lambda run: [run.status],
    "group": lambda run: [run.group] if run.group else [],
    "tag": lambda run: run.tags,
    "step": lambda run: [] if run.last_step is None else [run.last_step],
}


class FilterError(GradwatchError, ValueError):
    """A filter cannot be understood, or names something that no run has."""


def select(runs: Sequence[RunView], text: str) -> list[RunView]:
    """The runs that meet every term of `text`.

    A term is a word to find in the name, id, group, tags or notes, or `key OP value`, where OP is one of
    `<  <=  >  >=  =  !=  :`. A key is a field (name, id, status, health, group, tag, step), a config key
    or a series, which stands for its best value; `last(series)` stands for its last.
    With several values, as in `lr = 0.1,0.3`, any one will do.
    """
    if leftover := _TERM.sub("", text).replace(",", "").split():
        raise FilterError(f"{leftover[0]!r} needs a key before it and a value after it, as in lr < 0.01.")
    chosen = list(runs)
    for term in _TERM.finditer(text) if runs else ():
        key, test, value = _unquote(term["key"]), term["test"], term["value"]
        if test is None:
            if term["key"].lower() == "or":
                raise FilterError(
                    "A filter has no 'or': runs must meet every term. To find that word, quote it."
                )
            if term["key"].lower() != "and":
                chosen = [run for run in chosen if key.casefold() in _searchable(run)]
            continue
        if value is None:
            raise FilterError(f"The filter needs a value after '{key} {test}', as in lr < 0.01.")
        wanted = _wanted(key, test, value)
        if key == "health":
            healths = health_of(chosen)
            chosen = [run for run in chosen if _holds([healths[run.id].state], test, wanted)]
        else:
            read = _reader(runs, key)
            chosen = [run for run in chosen if _holds(list(read(run)), test, wanted)]
    return chosen


def _wanted(key: str, test: str, text: str) -> list[str]:
    """The values that a term names. `64,128` may be two numbers or one, so `=` takes it both ways."""
    values = [_unquote(each) for each in re.findall(_VALUE, text)]
    if _THOUSANDS.fullmatch(text):
        whole = text.replace(",", "")
        values = (
            [whole] if test in _ORDERINGS or key == "step" else [whole, *(v for v in values if v[0] != "0")]
        )
    if test in _ORDERINGS and (len(values) > 1 or as_number(values[0]) is None):
        raise FilterError(f"'{key} {test}' needs a number, but got {_unquote(text)!r}.")
    for value in values:
        if key in _CHOICES and value.casefold() not in _CHOICES[key]:
            raise FilterError(f"{key} is one of {', '.join(_CHOICES[key])}, but got {value!r}.")
    return values


def _reader(runs: Sequence[RunView], key: str) -> Callable[[RunView], Iterable[Any]]:
    if key in _FIELDS:
        return _FIELDS[key]
    own = key if any(key in run.config for run in runs) else key.removeprefix("config.")
    if any(own in run.config for run in runs):
        return lambda run: [run.config[own]] if own in run.config else []
    wrapped = re.fullmatch(r"(best|last)\((.+)\)", key)
    name = wrapped[2] if wrapped else key
    at: Literal["best", "last"] = "last" if wrapped and wrapped[1] == "last" else "best"
    summaries = summaries_of(runs, [name])
    if any(summaries.values()):
        return lambda run: [found.value] if (found := result(summaries[run.id], name, at)) else []
    known = {*_FIELDS, "health", *(each for run in runs for each in run.config), *runs[-1].names()[:2000]}
    near = difflib.get_close_matches(name, sorted(known), 3)
    hint = (
        f"Did you mean {' or '.join(near)}?" if near else "To find it in names, put the whole term in quotes."
    )
    raise FilterError(f"No run has a config key or series named {name!r}. {hint}")


def _holds(values: Sequence[Any], test: str, wanted: Sequence[str]) -> bool:
    """A run may have no value for a key, or several tags. A value of another type meets no ordering."""
    limits = {as_number(each) for each in wanted} - {None}
    if test in _ORDERINGS:
        numbers = (as_number(value) for value in values)
        return any(_ORDERINGS[test](each, float(wanted[0])) for each in numbers if each is not None)
    texts = {each.casefold() for each in wanted}
    texts |= {"null"} if "none" in texts else set()
    equal = any(
        as_number(value) in limits
        or (value if isinstance(value, str) else setting({"": value}, "")).casefold() in texts
        for value in values
    )
    return equal != (test == "!=")


def _searchable(run: RunView) -> str:
    return "\n".join([run.name, run.id, run.group or "", run.notes, *run.tags]).casefold()


def _unquote(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text
