"""What the doctor has found. The script's process writes it, and the command reads it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ....analysis.findings.engine import KINDS
from ....analysis.findings.finding import SEVERITIES, Finding, Report, gravest_first

# What any other fault may bring about on one batch.
_SYMPTOMS = ("not_learning", "learning_rate_too_high", "learning_rate_too_low", "input_ignored")


@dataclass
class Examination:
    """Each experiment is in `summaries` or in `not_checked`, and in `failures` too if it has failed."""

    summaries: dict[str, str] = field(default_factory=dict)
    failures: dict[str, Finding] = field(default_factory=dict)
    not_checked: dict[str, str] = field(default_factory=dict)
    crash: Finding | None = None  # of the script, before its first step

    def write(self, path: str) -> None:
        partial = Path(f"{path}.{os.getpid()}")  # another rank may be writing its own
        partial.write_text(json.dumps(asdict(self)))
        partial.replace(path)

    @staticmethod
    def read(path: Path) -> "Examination":
        stored = json.loads(path.read_text())
        failures = {name: _finding(each) for name, each in stored["failures"].items()}
        crash = stored["crash"] and _finding(stored["crash"])
        return Examination(stored["summaries"], failures, stored["not_checked"], crash)

    def symptoms(self) -> list[Finding]:
        """The failures that a suspicion of the rules may account for."""
        return [each for each in self.failures.values() if each.kind in _SYMPTOMS and each.kind in KINDS]

    def findings(self, rules: Report | None) -> list[Finding]:
        """With those of the rules, the gravest first. One cause gives one finding."""
        found = [
            each for each in (rules.findings if rules else ()) if not (self.crash and each.kind == "crashed")
        ]
        found = [*filter(None, [self.crash]), *found]
        for failure in self.failures.values():
            found = _with(found, failure)
        return gravest_first(found)


def _with(found: Sequence[Finding], new: Finding) -> list[Finding]:
    def gravest(one: Finding) -> Any:
        return min(one.severity, new.severity, key=SEVERITIES.index)

    for index, old in enumerate(found):
        if old.kind == new.kind:
            place = new if new.location and (not old.location or new.kind == "no_gradient") else old
            merged = replace(old, severity=gravest(old), location=place.location, line=place.line)
        elif any(symptom.kind == new.kind for symptom in old.symptoms):
            merged = replace(old, severity=gravest(old))
        elif new.kind in _SYMPTOMS and old.severity != "info":
            merged = replace(old, severity=gravest(old), symptoms=(*old.symptoms, new))
        else:
            continue
        return [*found[:index], merged, *found[index + 1 :]]
    return [*found, new]


def _finding(stored: Mapping[str, Any]) -> Finding:
    return Finding(**{**stored, "series": (), "symptoms": (), "examples": ()})
