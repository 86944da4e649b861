"""A run's Overview tab: what went wrong, with the evidence, and then its curves."""

from collections.abc import Sequence
from pathlib import PurePath

import streamlit as st
from markupsafe import Markup

from ....api.runs.health import Finding, Report
from ....api.runs.results import is_per_batch, metric_names, read_result, result, summaries_of
from ....api.runs.run_view import RunView
from ....core.names import LAYER_SCOPES, RESOURCE_SCOPES, is_under
from ....core.wording import measured, plural, shorten
from ...cached_reader import CachedReader
from ..common.elements import grid, html
from ..common.markup import address, join, link, prose, tag, tiles
from .layers import layer_address, zoom_around

MOST_CHARTED = 4
HEADLINES = 5


def overview(reader: CachedReader, run: RunView, report: Report) -> None:
    names = list(reader.contents(run).meta)
    # One container however many findings there are, so that the charts below are not made anew.
    with st.container(gap="xsmall"):
        for index, finding in enumerate(report.findings):
            if finding.series and index < MOST_CHARTED:
                left, right = st.columns(2)
                with left:
                    html(tag("div.beside-chart", _finding(run, names, finding)), key=f"finding-{index}")
                with right:
                    _evidence(f"evidence-{index}", run, finding)
            else:
                html(_finding(run, names, finding), key=f"finding-{index}")
        html(tag("div.stack", _coverage(report), _headlines(run)), key="coverage")
    grid("overview", [run])


def _finding(run: RunView, names: Sequence[str], finding: Finding) -> Markup:
    step = "" if finding.step is None else f"step {finding.step:,}"
    where = tag("span.muted", " · ".join(filter(None, [finding.kind, step])))
    symptoms = [tag("li", prose(each.title or each.message)) for each in finding.symptoms]
    return tag(
        f"div.panel.verdict.{finding.severity}",
        tag("p", tag(f"span.chip.{finding.severity}", finding.severity), " ", where),
        tag("h3", prose(finding.title)),
        tag("p", prose(finding.message)),
        _source_line(finding),
        _examples(finding),
        tag("div.muted", "It also explains:", tag("ul.symptoms", symptoms)) if symptoms else None,
        tag("p", _evidence_link(run, names, finding)),
        data_finding=finding.kind,
    )


def _examples(finding: Finding) -> Markup | None:
    if not finding.examples:
        return None
    title = tag("summary", f"The ids of the batch's {plural(len(finding.examples), 'example')}")
    return tag("details.coverage", title, tag("p.ids", ", ".join(map(str, finding.examples))))


def _source_line(finding: Finding) -> Markup | None:
    if finding.location is None:
        return None
    short = "/".join(PurePath(finding.location).parts[-2:])
    text = tag("code", finding.line) if finding.line else None
    return tag("div.source-line", tag("span.muted", short, title=finding.location), text)


def _evidence_link(run: RunView, names: Sequence[str], finding: Finding) -> Markup | None:
    """A link to the place where the finding can be seen for oneself."""
    at = "" if finding.step is None else f" at step {finding.step:,}"
    if finding.subject and (target := layer_address(run, names, finding)):
        return link(target, f"Show {shorten(finding.subject, 60)}{at} →")
    if finding.kind == "crashed":
        return link(address("run", run=run.id, tab="Details"), "Show the traceback →")
    if any(is_under(name, RESOURCE_SCOPES) for name in finding.series):
        return link(address("run", run=run.id, tab="Time"), "Show where the time goes →")
    has_layers = any(is_under(name, LAYER_SCOPES) for name in names)
    if has_layers and (zoom := zoom_around(run, finding.step)):
        return link(address("run", run=run.id, tab="Layers", finding=1, zoom=zoom), f"Show every layer{at} →")
    return None


def _evidence(key: str, run: RunView, finding: Finding) -> None:
    # Exploding and vanishing norms need a log axis, and a spike must not be cut off as an outlier.
    wide = finding.kind in ("exploding_gradients", "vanishing_gradients")
    view = {"ylog": wide, "outliers": wide or finding.kind == "loss_spike"}
    grid(key, [run], series=finding.series[:2], view=view)


def _coverage(report: Report) -> Markup:
    """Say which checks ran and which could not, since no findings does not prove a run healthy."""
    checks = plural(len(report.checked), "check")
    if report.findings:
        summary = tag("span.muted", f"{checks} ran.")
    elif "non_finite" in report.not_checked:
        summary = join(tag("b", "Not checked."), " This run has logged no loss and no gradient.")
    else:
        summary = join(tag("b", "No findings"), f" in {checks}, which does not prove that the run is right.")
    reasons = {**report.not_checked, **dict.fromkeys(report.muted, "Muted for this run.")}
    rest = tag("span.muted", f" {len(reasons)} could not run.") if reasons else None
    listed = tag(
        "ul.symptoms", (tag("li", tag("code", kind), " ", prose(why)) for kind, why in reasons.items())
    )
    checked = tag("p", "Checked: ", prose(", ".join(f"`{kind}`" for kind in report.checked) or "nothing"))
    style = "coverage" if report.findings else "coverage.panel.verdict.plain"
    return tag(f"details.{style}", tag("summary", summary, rest), checked, listed)


def _headlines(run: RunView) -> Markup:
    summaries = summaries_of([run], diagnostics=False)[run.id]
    items = []
    for name in metric_names([summaries])[:HEADLINES]:
        best, last = result(summaries, name, "best"), result(summaries, name, "last")
        if not (best and last):
            continue
        if is_per_batch(name, summaries[name]) and (tail := read_result(run, summaries, name, "tail")):
            items.append(
                (
                    shorten(name, 40),
                    measured(tail.value),
                    f"mean of the last tenth; last {measured(last.value)}",
                )
            )
        elif summaries[name].best is not None:
            items.append(
                (
                    shorten(name, 40),
                    measured(last.value),
                    f"last; best {measured(best.value)} at step {best.step:,}",
                )
            )
        else:
            items.append((shorten(name, 40), measured(last.value), f"at step {last.step:,}"))
    return tiles(items)
