"""The names of the series that gradwatch makes itself, and the words in those that users give.

A name's first segment is its *scope*.
"""

import re
from collections.abc import Collection

LAYER_SCOPES = ("grad_norm", "weight_norm", "update_ratio", "dead_units")  # with a series for each parameter
RESOURCE_SCOPES = ("time", "gpu", "system")
DIAGNOSTIC_SCOPES = (*LAYER_SCOPES, "optim", *RESOURCE_SCOPES)

TOTAL, UNCLIPPED = "total", "unclipped"  # in place of a parameter's path, for the whole model

LOSS = "train/loss"
STEP_TIME = "time/step"
DATA_WAIT = "time/data_wait"
THROUGHPUT = "time/samples_per_second"
SAMPLES_SEEN = "time/samples_seen"
CPU = "system/cpu"
MEMORY = "system/memory"


def is_under(name: str, scopes: Collection[str]) -> bool:
    """`grad_norm/total` lies under the scope `grad_norm`, and `grad_norm` itself does not."""
    scope, slash, _ = name.partition("/")
    return bool(slash) and scope in scopes


def is_of_one_layer(name: str) -> bool:
    return is_under(name, LAYER_SCOPES) and name.rpartition("/")[2] not in (TOTAL, UNCLIPPED)


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def spaced(name: str) -> str:
    """In lower case, with words that were joined by a capital set apart: `trainLoss`, but not `mAP`."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower()
