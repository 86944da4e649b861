"""A run's Time tab: whether steps go to computing or to waiting for input."""

from markupsafe import Markup

from ....api.runs.run_view import RunView
from ....api.runs.timeline import mean, time_split
from ....core.names import RESOURCE_SCOPES
from ....core.wording import duration, number
from ...cached_reader import CachedReader
from ..common.elements import grid, html
from ..common.markup import join, tag, tiles

WAITING = 0.5  # the share of a step from which the input pipeline is the limit


def timing(reader: CachedReader, run: RunView) -> None:
    gpus = [
        name
        for name in reader.contents(run).meta
        if name.startswith("gpu/") and name.endswith("/utilization")
    ]
    busy = {
        name.removesuffix("/utilization"): share
        for name in sorted(gpus, key=lambda name: (len(name), name))
        if (share := mean(run, name)) is not None
    }
    facts = [(gpu, f"{share:.0f}%", "mean utilization") for gpu, share in busy.items()]
    html(tag("div.stack", _split(run, bool(busy)), tiles(facts) if facts else None), key="time-split")
    grid("timing", [run], scopes=RESOURCE_SCOPES)


def _split(run: RunView, has_gpu: bool) -> Markup:
    split = time_split(run)
    if split is None:
        return tag("div.panel", "No step has been timed.")
    pace = f"A step takes {duration(split.step)} on average ({number(1 / split.step, 3)} a second)."
    if split.steps < 0.95 * split.all_steps:
        pace += f" This is over the {split.steps:,} of {split.all_steps:,} steps whose wait was timed."
    if split.input_wait is None:
        hint = [
            "Loop over ",
            tag("code", "run.batches(loader)"),
            " to see how much of that is spent waiting for input.",
        ]
        return tag("div.panel", tag("h3", pace), tag("p.muted", hint))
    share = min(1.0, split.input_wait / split.step)
    starved = f"The {'GPU' if has_gpu else 'model'} is waiting for the input pipeline"
    verdict = starved if share >= WAITING else "Most of the time goes to computing"
    parts = (("warning", "waiting for input", share), ("info", "computing", 1 - share))
    bar = tag("span.bar", (tag(f"i.{tone}", style=f"width:{part:.1%}") for tone, _, part in parts))
    legend = (
        tag(
            f"span.run.{tone}",
            tag("i.dot", style="background:var(--gw-tone)"),
            f"{label}: {duration(part * split.step)}",
        )
        for tone, label, part in parts
    )
    return tag(
        f"div.panel.verdict.{'warning' if share >= WAITING else 'plain'}",
        tag("h3", f"{verdict}: {share:.0%} of each step is input wait."),
        bar,
        tag("div.legend", join(legend), tag("span.muted", pace)),
    )
