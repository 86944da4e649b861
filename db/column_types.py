"""Column types that behave the same on SQLite and PostgreSQL."""

import json
import struct
from types import MappingProxyType
from typing import Any

from sqlalchemy import BigInteger, Dialect, Text, TypeDecorator

from ..core.limits import storable

DAMAGED: Any = MappingProxyType({})  # read in place of JSON that is none any more; it works as an empty value


class SafeText(TypeDecorator[str]):
    """Text that is never refused: one odd byte in a traceback must not block a whole journal."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else storable(value)


class JsonText(TypeDecorator[Any]):
    """JSON kept as text, since the native types refuse NaN and reorder keys."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        return json.dumps(value, separators=(",", ":"), default=dict)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        try:
            return None if value is None else json.loads(value)
        except (ValueError, TypeError):
            return DAMAGED


class FloatBits(TypeDecorator[float]):
    """A float64 kept as its bit pattern, since SQLite turns NaN into NULL."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: float | None, dialect: Dialect) -> int | None:
        return None if value is None else int(struct.unpack("<q", struct.pack("<d", value))[0])

    def process_result_value(self, value: int | None, dialect: Dialect) -> float | None:
        return None if value is None else float(struct.unpack("<d", struct.pack("<q", value))[0])
