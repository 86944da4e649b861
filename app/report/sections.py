"""The words and tables of a report. They come from the views that the Compare page draws."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from markupsafe import Markup

from ...analysis.findings.finding import SEVERITIES
from ...api.compare.comparison import Comparison
from ...api.compare.grouping import GroupBy, is_incidental
from ...api.compare.verdicts import Verdict
from ...api.runs.health import Finding, Report
from ...api.runs.results import At, describe_at
from ...api.runs.run_view import RunView
from ...api.views.group_table import group_table
from ...api.views.ranking import MOST_ROWS, Ranking
from ...core.wording import ABSENT, listed, number, plural, setting, shorten
from ..pages.common.markup import first_of, heading, join, notices, prose, table, tag

MOST_METRICS = 60
MOST_FINDINGS = 100
_MOST_CELLS = 3000  # of one section
_COLUMNS = 4  # beside the names. More go into another table below, so that paper cuts none off.
_LONGEST = 200  # characters in a cell

T = TypeVar("T")


def verdict(comparison: Comparison, found: Ranking) -> Markup:
    objections = [*found.broken, *([found.unequal] if found.unequal else [])]
    panels = [_verdict(each, each is found.lead) for each in found.headlines]
    return join(
        heading("Verdict", f"on {found.metric}, each run at {describe_at(found.at)}"),
        tag("div.panel.error", " ".join(objections)) if objections else None,
        panels or tag("p", found.why_no_verdict),
        notices(comparison.caveats),
    )


def _verdict(found: Verdict, is_lead: bool) -> Markup:
    ours, theirs = (
        tag("b", shorten(side.group.label, _LONGEST)) for side in (found.candidate, found.baseline)
    )
    sides = tag("p", ours, " is first, against the second, " if is_lead else " against ", theirs)
    return tag(f"div.panel.{found.tone}", sides, tag("h3", found.words), tag("p.muted", found.test_in_words))


def groups(comparison: Comparison, found: Ranking, at: At, by: GroupBy) -> Markup:
    metrics = list(dict.fromkeys([found.metric, *comparison.metrics]))
    kept = {each.group for each in found.thinned(MOST_ROWS)}
    most = min(MOST_METRICS, _MOST_CELLS // len(kept))
    whole = group_table(comparison, metrics[:most], at, by)
    rows = [(index, label) for index, label in enumerate(whole.labels) if whole.groups[index] in kept]
    tables = (
        table(
            ["Group", "n", *(_cell(column.title) for column in columns)],
            (
                [
                    _cell(label),
                    str(len(whole.groups[index].runs)),
                    *(
                        tag("b" if own.cells[index].best else "span", own.cells[index].text)
                        for own in columns
                    ),
                ]
                for index, label in rows
            ),
            ("", "number"),
            name="Groups",
        )
        for columns in _blocks(whole.columns, _COLUMNS - 1)
    )
    notes = [first_of(most, len(metrics), "metrics")]
    notes += [f"{len(kept)} of {len(whole.groups):,} groups"] * (len(kept) < len(whole.groups))
    title = heading("Results by group", "; ".join(filter(None, notes)))
    return join(title, tag("p.muted", " ".join(whole.notes)), tables)


def findings(reports: Mapping[RunView, Report], mask: Callable[[str], str]) -> Markup:
    found = [(run, each) for run, report in reports.items() for each in report.findings]
    found.sort(key=lambda pair: SEVERITIES.index(pair[1].severity))
    quiet = [run for run, report in reports.items() if not report.findings]
    unchecked = [run for run in quiet if "non_finite" in reports[run].not_checked]
    muted = sorted({kind for report in reports.values() for kind in report.muted})
    rest = [
        f"No findings in {_names(clean)}." if (clean := [r for r in quiet if r not in unchecked]) else "",
        f"No loss or gradient was logged to check in {_names(unchecked)}." if unchecked else "",
        f"Muted in one run or more: {listed(muted, 30)}." if muted else "",
    ]
    return join(
        heading("Findings", first_of(MOST_FINDINGS, len(found), "findings")),
        (_finding(run, each, mask) for run, each in found[:MOST_FINDINGS]),
        tag("p.muted", " ".join(filter(None, rest))),
    )


def _finding(run: RunView, finding: Finding, mask: Callable[[str], str]) -> Markup:
    """With its location, and without the text of that line."""

    def shown(text: str) -> Markup:
        return prose(shorten(mask(text), 2000))

    step = None if finding.step is None else f"step {finding.step:,}"
    facts = filter(None, [finding.severity, finding.kind, step, finding.location])
    return tag(
        f"div.panel.{finding.severity}",
        tag("p", tag("b", shorten(run.name, _LONGEST)), tag("span.muted", f" · {' · '.join(facts)}")),
        tag("h3", shown(finding.title)),
        tag("p", shown(finding.message)),
        (tag("p.muted", "It also explains: ", shown(each.title)) for each in finding.symptoms[:10]),
    )


def config(comparison: Comparison) -> Markup:
    if not (differing := comparison.config):
        return (
            join(heading("Config"), tag("p.muted", "No differences."))
            if len(comparison.runs) > 1
            else Markup()
        )
    shown = comparison.runs[:MOST_ROWS]
    keys = sorted(differing, key=is_incidental)[: _MOST_CELLS // len(shown)]

    def cell(key: str, run: RunView) -> Markup:
        text = setting(differing[key], run.id)
        return tag("span" if text == setting(differing[key], shown[0].id) else "b", _cell(text))

    tables = (
        table(
            ["Run", *map(_cell, block)],
            ([_cell(run.name), *(cell(key, run) for key in block)] for run in shown),
            name="Config",
        )
        for block in _blocks(keys, _COLUMNS)
    )
    cuts = first_of(len(shown), len(comparison.runs), "runs"), first_of(len(keys), len(differing), "keys")
    notes = filter(None, ["what differs; bold where it is not as in the baseline", *cuts])
    return join(heading("Config", "; ".join(notes)), tables)


def runs(comparison: Comparison, found: Ranking | None) -> Markup:
    results = {
        run_id: own for each in (found.groups if found else ()) for run_id, own in each.results.items()
    }
    labels = {run: each.group.label for each in (found.groups if found else ()) for run in each.group.runs}
    rows = (
        [
            [
                _cell(run.name),
                tag("p.muted.note", shorten(run.notes, 1000)) if run.notes else None,
            ],
            _cell(labels.get(run, ABSENT)),
            _cell(run.status),
            number(run.last_step),
            found.unit.value(results[run.id].value) if found and run.id in results else ABSENT,
            tag("code.word", run.id),
        ]
        for run in comparison.runs[:MOST_ROWS]
    )
    header = ["Run", "Group", "Status", "Last step", _cell(found.metric if found else "Result"), "Id"]
    note = first_of(MOST_ROWS, len(comparison.runs), "runs")
    return join(heading("Runs", note), table(header, rows, ("", "", "", "number"), name="Runs"))


def _cell(text: str) -> Markup:
    """A long text may break anywhere. A short one, such as a number, must not."""
    return tag("span.word" if len(text) <= 16 else "span", shorten(text, _LONGEST))


def _names(runs: Sequence[RunView]) -> str:
    return shorten(runs[0].name, 80) if len(runs) == 1 else plural(len(runs), "run")


def _blocks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
