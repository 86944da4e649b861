"""Applies every rule, and puts each symptom under its cause."""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import fields, replace
from difflib import get_close_matches

import numpy as np

from ...core.program_evidence import Lines
from .alerts import ALERTS, alerts
from .finding import SEVERITIES, Finding, NotChecked, Report, Suspicion, gravest_first
from .history import History
from .inputs import COMMON, RecordInput, SeriesInput
from .program import line
from .progress import progress_of
from .rule import Rule
from .rules import RULES
from .rules.symptoms.batch_examples import inherit_examples

VERSION = 6  # raise it when a rule changes, so that cached verdicts are worked out again
KINDS = tuple(RULES)
MUTED_FACT = "muted_findings"

_READ = dict.fromkeys([*COMMON, ALERTS, *(each for rule in RULES.values() for each in rule.reads)])
SERIES_READ = tuple(each for each in _READ if isinstance(each, SeriesInput))
RECORDS_READ = {each.kind: each.latest for each in _READ if isinstance(each, RecordInput)}
NAMES_READ = 48  # of each kind of record

_ODD_DATA = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError)
_log = logging.getLogger("gradwatch")


def examine(history: History, mute: Collection[str] = (), known: Iterable[Finding] = ()) -> Report:
    """`known` has what experiments have shown, for which the rules may have the cause."""
    found = list(known)
    checked, not_checked = [], {}
    for kind, rule in RULES.items():
        if kind in mute:
            continue
        try:
            with np.errstate(all="ignore"):  # a diverged run overflows any arithmetic
                found += (_placed(history, each) for each in _check(rule, history))
        except NotChecked as reason:
            not_checked[kind] = str(reason)
        except _ODD_DATA as error:
            # Records can come from an imported file, and one odd record must not hide the other findings.
            not_checked[kind] = f"The rule failed on this run's data ({type(error).__name__}: {error})."
            _log.debug("gradwatch: the rule %s failed", kind, exc_info=error)
        else:
            checked.append(kind)
    shown = [replace(f, series=tuple(name for name in f.series if name in history.series)) for f in found]
    ordered = gravest_first([*_causes(history, shown), *alerts(history)])
    return Report(tuple(ordered), tuple(checked), not_checked, tuple(kind for kind in KINDS if kind in mute))


def check_kinds(kinds: str | Iterable[str], argument: str = "mute") -> frozenset[str]:
    """Return the kinds as a set. A misspelt one is an error, since muting it would do nothing."""
    if not isinstance(kinds, Iterable):
        raise TypeError(f'{argument} takes kinds of finding, as in ["overfitting"], but got {kinds!r:.60}.')
    given = [kinds] if isinstance(kinds, str) else list(kinds)
    for kind in given:
        if kind not in KINDS:
            close = get_close_matches(str(kind), KINDS, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The kinds are: {', '.join(sorted(KINDS))}."
            raise ValueError(f"{argument} got {kind!r:.60}, which is no kind of finding. {hint}")
    return frozenset(given)


def _check(rule: Rule, history: History) -> list[Finding]:
    found = list(rule.check(history))
    return sorted(found, key=lambda each: isinstance(each, Suspicion))[:1] if rule.single else found


def _placed(history: History, finding: Finding) -> Finding:
    """Give a finding its rule's usual line, in the model that it is about."""
    keys = RULES[finding.kind].lines
    if finding.location or not keys:
        return finding
    named = (m.name for m in history.watched if m.name and f"/{m.name}/" in f"/{finding.subject}/")
    known = list(history.evidence(Lines))
    model = next(named, known[0] if len(known) == 1 else None)
    layer = (finding.subject or "").removeprefix(f"{model}/").rpartition("/")[0]
    return finding.at(line(history, model, *(f"layer {layer}" if key == "layer" else key for key in keys)))


def _causes(history: History, findings: list[Finding]) -> tuple[Finding, ...]:
    """The sure findings, and the first suspicion that accounts for what they leave unexplained."""
    sure = [each for each in findings if not isinstance(each, Suspicion)]
    grouped = _group_by_cause(sure)
    alarms = [each for each in grouped if each.severity != "info"]
    is_explained = any("not_learning" in RULES[each.kind].symptoms for each in alarms)
    for suspicion in (each for each in findings if isinstance(each, Suspicion)):
        explains = any(RULES[suspicion.kind].explains(suspicion, alarm) for alarm in alarms)
        if explains or (not is_explained and _counts_alone(history, suspicion)):
            chosen = _group_by_cause([suspicion, *(each for each in grouped if each.severity != "info")])
            plain = (Finding(*(getattr(each, f.name) for f in fields(Finding))) for each in chosen)
            return (*plain, *(each for each in grouped if each.severity == "info"))
    return grouped


def _counts_alone(history: History, suspicion: Suspicion) -> bool:
    if suspicion.counts != "in a poor run":
        return suspicion.counts == "always"
    with suppress(*_ODD_DATA), np.errstate(all="ignore"):
        return (progress := progress_of(history)) is not None and progress.is_poor
    return False


def _group_by_cause(findings: list[Finding]) -> tuple[Finding, ...]:
    """`findings` come in the rules' order, which decides where two could each explain the other."""
    causes: dict[int, int] = {}

    def root_of(index: int) -> int:
        return root_of(causes[index]) if index in causes else index

    for at, cause in enumerate(findings):
        for index, symptom in enumerate(findings):
            if index not in causes and root_of(at) != index and RULES[cause.kind].explains(cause, symptom):
                causes[index] = at
    roots = []
    for at, root in enumerate(findings):
        if at not in causes:
            own = [findings[index] for index in sorted(causes) if root_of(index) == at]
            inner = (each for symptom in own for each in (replace(symptom, symptoms=()), *symptom.symptoms))
            symptoms = (*root.symptoms, *inner)
            gravest = min((finding.severity for finding in (root, *symptoms)), key=SEVERITIES.index)
            roots.append(inherit_examples(replace(root, symptoms=symptoms, severity=gravest)))
    return tuple(gravest_first(roots))
