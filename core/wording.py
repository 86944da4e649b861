"""Numbers and config values as people read them, the same in the dashboard and the terminal."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .interval import Interval

ABSENT = "–"
_TYPED_DIGITS = 7
_SHARES = re.compile(r"(^|[/_])(accuracy|acc|precision|recall|f1|iou)$")


def number(value: float | None, digits: int = 4, *, signed: bool = False) -> str:
    """`digits` significant digits, but never fewer than a whole number has.

    >>> number(0.97221), number(12345.6), number(3e-7), number(0.004, signed=True)
    ('0.9722', '12,346', '3e-07', '+0.004')
    """
    if value is None:
        return ABSENT
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    sign = "+" if signed and value else ""
    return f"{value:{sign},.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:{sign}.{digits}g}"


def measured(value: float | None) -> str:
    """A metric's value. It keeps its trailing zeros, so that a column of them lines up.

    >>> measured(0.35), measured(0.97221), measured(0.0)
    ('0.3500', '0.9722', '0')
    """
    return f"{value:#.4g}".rstrip(".") if value and abs(value) < 1000 else number(value)


def as_written(value: float, digits: int = 4) -> str:
    """A number that someone typed keeps its digits: a decay of 0.99999 is not 1. Others get `digits`.

    >>> as_written(0.99999), as_written(1024.5), as_written(1 / 3), as_written(1e4)
    ('0.99999', '1024.5', '0.3333', '10,000')
    """
    exact = (count for count in range(digits, _TYPED_DIGITS + 1) if float(f"{value:.{count}g}") == value)
    count = next(exact, digits)
    return number(value, digits) if count == digits else f"{value:.{count}g}"


def setting_in_brief(values: Mapping[str, Any], key: str) -> str:
    """A config value for a narrow column."""
    value = values.get(key)
    return as_written(value) if isinstance(value, float) else shorten(setting(values, key), 28)


def duration(seconds: float) -> str:
    """
    >>> duration(0.0123), duration(75), duration(9000)
    ('12.3 ms', '75 s', '2.5 h')
    """
    for start, size, unit in ((172_800, 86_400, "days"), (7200, 3600, "h"), (120, 60, "min"), (1, 1, "s")):
        if seconds >= start:
            return f"{number(seconds / size, 3)} {unit}"
    return f"{number(seconds * 1000, 3)} ms"


def counted(count: float) -> str:
    """A count, which is a fraction where examples have weights.

    >>> counted(2000), counted(2000.0), counted(12.25)
    ('2,000', '2,000', '12.25')
    """
    return f"{count:,.0f}" if count % 1 == 0 else number(count)


def plural(count: float, noun: str) -> str:
    return f"{counted(count)} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 3) -> str:
    """
    >>> listed(["a", "b"]), listed(["a", "b", "c", "d", "e"])
    ('a and b', 'a, b, c and 2 more')
    """
    shown = [*items[:most], *([f"{len(items) - most:,} more"] if len(items) > most else [])]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def as_number(value: Any) -> float | None:
    """A config value as a number, if it is one. Text counts too: YAML reads 1e-3 as a string."""
    try:
        found = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(found) else found


def setting(values: Mapping[str, Any], key: str) -> str:
    """A config value in full. Text that would pass for another type is quoted."""
    if key not in values:
        return ABSENT
    value = values[key]
    if isinstance(value, str) and value not in {"", ABSENT}:
        try:
            json.loads(value)
        except (ValueError, RecursionError):
            return value
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def shorten(text: str, length: int) -> str:
    """Cut from the middle: names that are alike tend to differ at their ends."""
    head = (length - 1) // 2
    return text if len(text) <= length else f"{text[:head]}…{text[head + 1 - length :]}"


def interval(bounds: Interval | None) -> str:
    return ABSENT if bounds is None else f"{measured(bounds.low)} to {measured(bounds.high)}"


@dataclass(frozen=True)
class Unit:
    """Writes a metric's values and their differences alike: a share in percent, and its changes in points.

    >>> Unit(True).value(0.9644), Unit(True).change(0.019), Unit(False).change(0.019)
    ('96.44%', '+1.9 points', '+0.019')
    """

    percent: bool

    def value(self, value: float | None) -> str:
        finite = value is not None and math.isfinite(value)
        return f"{measured(100 * (value or 0))}%" if self.percent and finite else measured(value)

    def interval(self, bounds: Interval | None) -> str:
        return ABSENT if bounds is None else f"{self.value(bounds.low)} to {self.value(bounds.high)}"

    def change(self, amount: float) -> str:
        if self.percent and math.isfinite(amount):
            return f"{number(100 * amount, 3 if abs(amount) >= 0.1 else 2, signed=True)} points"
        return number(amount, 3, signed=True)

    def changes(self, bounds: Interval) -> str:
        return f"{self.change(bounds.low).removesuffix(' points')} to {self.change(bounds.high)}"


def unit_of(metric: str, values: Iterable[float]) -> Unit:
    """Percent for an accuracy or a like share, if its values are indeed shares."""
    is_share = _SHARES.search(metric) is not None
    return Unit(is_share and all(0 <= value <= 1 for value in values if math.isfinite(value)))
