"""Names a damaged value, which is then left out."""

import sqlite3
from functools import lru_cache

from sqlalchemy.exc import DBAPIError

from ..core.log import warn


def is_damage(error: DBAPIError) -> bool:
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT


@lru_cache(1024)
def report_damage(what: str) -> None:
    """Said once, since a dashboard reads the same value again and again."""
    warn(f"{what} is damaged, and is left out.")
