"""Sets the findings of each run against what its case really did."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

import gradwatch
from gradwatch.analysis.findings import Finding
from gradwatch.analysis.findings.engine import KINDS, examine
from gradwatch.analysis.findings.history import History, SeriesSummary
from gradwatch.api.runs.health import history_of

_MOMENTS = 12  # at which a healthy run is also examined as it was while it trained


@dataclass(frozen=True)
class Outcome:
    run: gradwatch.RunView
    alarms: list[Finding]  # errors and warnings
    live_alarms: list[Finding]

    @property
    def kind(self) -> str | None:
        kind: str | None = self.run.config["truth.kind"]
        return kind

    @property
    def named(self) -> bool:
        """Only the first finding counts: a symptom, a note or a second place does not."""
        return bool(self.alarms) and self.alarms[0].kind == self.kind

    @property
    def placed(self) -> bool:
        if not self.named:
            return False
        subject, steps, found = (
            self.run.config["truth.subject"],
            self.run.config["truth.steps"],
            self.alarms[0],
        )
        if subject:
            return (found.subject or "").startswith(subject)
        return found.step is not None and bool(steps[0] <= found.step <= steps[1])


def outcome_of(run: gradwatch.RunView) -> Outcome:
    history, attempts = history_of(run), run.attempts()
    began, ended = attempts[0].started, attempts[-1].ended or run.updated
    if run.config["truth.kind"] == "stalled":
        history = as_of(history, ended - 1)
    live = []
    if run.config["truth.kind"] is None:
        moments = np.linspace(began, ended, _MOMENTS + 1)[1:]
        live = [alarm for moment in moments for alarm in _alarms(as_of(history, moment))]
    return Outcome(run, _alarms(history), live)


def as_of(history: History, moment: float) -> History:
    """The run as it was at that time."""
    curves = {name: c[c.times <= moment] for name, c in ((n, history.curve(n)) for n in history.series)}
    curves = {name: curve for name, curve in curves.items() if len(curve)}
    last = max((curve.step(-1) for curve in curves.values()), default=-1)
    return replace(
        history,
        series={
            n: SeriesSummary(c.values[-1], int((~np.isfinite(c.values)).sum())) for n, c in curves.items()
        },
        read=curves.__getitem__,
        status="running",
        now=moment,
        last_step=last,
        records={kind: [n for n in notes if n.step <= last] for kind, notes in history.records.items()},
        attempts=[attempt for attempt in history.attempts if attempt.time <= moment],
    )


def score(db: str, seeds: Sequence[int], only: str) -> str:
    """The table and the misses, in Markdown."""
    with gradwatch.open(db) as database:
        runs = [
            r for r in database.runs("zoo") if r.config["seed"] in seeds and re.search(only, r.config["case"])
        ]
        outcomes = [outcome_of(run) for run in runs]
    faults = [outcome for outcome in outcomes if outcome.kind]
    healthy = [outcome for outcome in outcomes if not outcome.kind]
    lines = [
        "| Kind | PyTorch | Keras | Right kind | Right layer or step too | No second alarm |",
        "|---" * 6 + "|",
    ]
    for kind in sorted(KINDS):
        if own := [outcome for outcome in faults if outcome.kind == kind]:
            lines.append(_row(f"`{kind}`", own))
    lines += [
        _row("All", faults),
        "",
        f"| Of {len(healthy)} healthy runs | At the end | While training |",
        "|---|---|---|",
    ]
    for severity, label in (("error", "An error"), ("warning", "A warning")):
        final = sum(any(f.severity == severity for f in o.alarms) for o in healthy)
        live = sum(any(f.severity == severity for f in o.live_alarms) for o in healthy)
        lines.append(f"| {label} | {final} | {live} |")
    lines += ["", "| Miss | Variant | Reported |", "|---|---|---|"]
    for outcome in outcomes:
        wrong = (not outcome.placed or len(outcome.alarms) > 1) if outcome.kind else outcome.alarms
        if wrong or outcome.live_alarms:
            lines.append(_miss(outcome))
    return "\n".join(lines)


def _alarms(history: History) -> list[Finding]:
    report = examine(history)
    if failures := [reason for reason in report.not_checked.values() if reason.startswith("The rule failed")]:
        raise RuntimeError(f"{history.config['case']}: {failures}")
    return [finding for finding in report.findings if finding.severity != "info"]


def _row(label: str, outcomes: list[Outcome]) -> str:
    torch = sum(outcome.run.config["framework"] == "torch" for outcome in outcomes)
    named, placed = sum(o.named for o in outcomes), sum(o.placed for o in outcomes)
    alone = sum(o.named and len(o.alarms) == 1 for o in outcomes)
    return f"| {label} | {torch} | {len(outcomes) - torch} | {named} | {placed} | {alone} |"


def _miss(outcome: Outcome) -> str:
    config = outcome.run.config
    said = [
        f"`{f.kind}` at step {f.step}" + (f" in `{f.subject}`" if f.subject else "") for f in outcome.alarms
    ]
    said += dict.fromkeys(f"`{finding.kind}` while training" for finding in outcome.live_alarms)
    variant = f"{config['architecture']}, {config['optimizer']}"
    return f"| {outcome.run.name} | {variant} | {'; '.join(said) or 'nothing'} |"
