"""What is common to all that reads a meaning out of a series' name."""

import re

LAYER_SECTIONS = ("grad_norm/", "weight_norm/", "update_ratio/", "dead_units/")
DIAGNOSTIC_SECTIONS = (*LAYER_SECTIONS, "optim/", "gpu/", "system/")


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def spaced(name: str) -> str:
    """In lower case, with words that were joined by a capital set apart: `trainLoss`, but not `mAP`."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower()
