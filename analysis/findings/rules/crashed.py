"""The run ended with an exception, a hard crash or a kill."""

import re
from collections.abc import Iterator

from ..finding import Finding, NotChecked
from ..history import History
from ..phrases import size
from ..rule import Rule

KILLED = "The process was killed"
_EXCEPTION = re.compile(r"^(?:Fatal Python error|[\w.]+(?=: |$)).*", re.MULTILINE)


def check(history: History) -> Iterator[Finding]:
    if history.status == "imported":
        raise NotChecked("An imported log does not say how its run ended.")
    if history.status not in ("failed", "killed"):
        return
    step = history.last_step
    when = "before its first step" if step is None else f"at step {step:,}"
    memory = history.series.get("system/memory")
    if memory is not None:
        limit = f" of {size(history.memory_limit)}" if history.memory_limit else ""
        when += f", with {size(memory.last)}{limit} of memory in use at the last reading"
    cause = _last_words(history.error or "")
    # A killed run's error is a crash report, or else only the remark that it was killed.
    if cause and (history.status == "failed" or _EXCEPTION.fullmatch(cause)):
        title = f"The run crashed: {cause[:80]}"
        message = f"The run ended {when}: {cause.rstrip('.')}. Its traceback shows where."
    else:
        title = KILLED
        message = (
            f"The process vanished {when}, and raised no exception. "
            "Look in the system's or the scheduler's log for an out-of-memory kill or a time limit."
        )
    yield Finding("crashed", "error", step, None, message, title, ("system/memory",))


def _last_words(error: str) -> str:
    """The line of a traceback or a crash report that names the error."""
    last = error.rpartition("Traceback (most recent call last):")[2]
    named = _EXCEPTION.search(last)
    return (named[0] if named else last.strip().rpartition("\n")[2])[:300]


RULE = Rule(check)
