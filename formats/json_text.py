"""JSON from files that nobody vouches for."""

import json
from typing import Any

from ..core.errors import FormatError
from .limits import MAX_NESTING

TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep, which is the limit"


class BrokenJsonError(FormatError):
    """The syntax is wrong, as it is in a document that is half written."""


def parse_json(text: str) -> Any:
    """Parse, or raise `FormatError`. NaN and Infinity are accepted, as Python's own logs hold them."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BrokenJsonError(
            f"broken JSON at line {error.lineno}, column {error.colno}: {error.msg}"
        ) from None
    except RecursionError:
        raise FormatError(TOO_DEEP) from None
    except ValueError:
        raise FormatError("it holds a number with thousands of digits") from None
