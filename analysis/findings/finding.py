"""What the rules return."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from ...core.program_evidence import Line

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")  # the gravest first


@dataclass(frozen=True)
class Finding:
    """One thing that went wrong in a run. `docs/findings.md` lists the kinds.

    Attributes:
        kind: The rule that found it, such as "not_updated".
        severity: "error" means that the run is not doing what its author thinks.
        step: Where the trouble began, if that is known.
        subject: The parameter or series concerned, written as in series names.
        message: The evidence and the change to make. Names stand between backticks.
        title: The gist, in one line.
        series: The series that show it, the most telling first.
        symptoms: Other findings that have this one as their cause.
        location: "path:line" of the user's own line to change, if that is known.
        line: The text of that line, unless the run keeps no source.
        examples: For a finding about one batch, the ids of its examples.
    """

    kind: str
    severity: Severity
    step: int | None
    subject: str | None
    message: str
    title: str = ""
    series: tuple[str, ...] = ()
    symptoms: tuple["Finding", ...] = ()
    location: str | None = None
    line: str | None = None
    examples: tuple[int | str, ...] = ()

    @property
    def heading(self) -> str:
        """Its severity, kind, step and subject."""
        step = None if self.step is None else f"step {self.step}"
        return ", ".join(filter(None, (self.severity, self.kind, step, self.subject)))

    def at(self, *lines: Line | None) -> Self:
        """The same finding, at the first of these lines that is known."""
        known = next(filter(None, lines), None)
        return replace(self, location=known["at"], line=known["text"]) if known else self

    def __str__(self) -> str:
        where = ": ".join(filter(None, (self.location, self.line)))
        return f"{self.heading}: {self.message}" + (f"\n  {where}" if where else "")


@dataclass(frozen=True)
class Suspicion(Finding):
    """A cause that healthy runs have too. At most one is reported, and only if no sure cause is known.

    It always counts if it explains another finding. `counts` says when else it does.
    """

    counts: Literal["with a symptom", "in a poor run", "always"] = "in a poor run"


@dataclass(frozen=True)
class Report:
    """A run's findings, the gravest first, and what became of each kind."""

    findings: tuple[Finding, ...]
    checked: tuple[str, ...]
    not_checked: Mapping[str, str]  # each kind with the reason
    muted: tuple[str, ...]


class NotChecked(Exception):
    """Raised by a rule that lacks its data. The message says what is missing."""


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
