"""What each resume changed in a run's config."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ...core.wording import setting
from ...db.model import Attempt


@dataclass(frozen=True)
class ConfigChange:
    attempt: int  # the one that brought it, counted from 1
    step: int | None  # that attempt's first
    key: str
    before: str
    after: str


def config_changes(attempts: Sequence[Attempt]) -> list[ConfigChange]:
    """The values are worded for a table. Attempts whose config was not kept have no changes."""
    return [
        ConfigChange(later.number + 1, later.first_step, key, setting(old, key), setting(new, key))
        for earlier, later in pairwise(attempts)
        if (old := earlier.config) is not None and (new := later.config) is not None
        for key in {**old, **new}
        if (key in old, repr(old.get(key))) != (key in new, repr(new.get(key)))  # `repr`, so that NaN is NaN
    ]
