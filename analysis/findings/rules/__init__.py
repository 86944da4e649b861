"""The rules, one a file. A cause stands before everything that it can explain."""

from ..rule import Rule
from . import crashed

RULES: dict[str, Rule] = {
    "crashed": crashed.RULE,
}
