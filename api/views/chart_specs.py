"""Decides which charts a set of series makes, and in which order."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...analysis.goals import goal_of
from ...core.names import LAYER_SCOPES, SAMPLES_SEEN, TOTAL, UNCLIPPED, is_under
from ..runs.results import VALIDATION_SCOPES, is_pace

RESULTS = "train and validation"
SECONDARY = "more validation metrics"
OTHER = "other"
SCOPES = ("train", *VALIDATION_SCOPES, "train_eval")
SECTION_ORDER = (
    RESULTS,
    OTHER,
    None,
    "grad_norm",
    SECONDARY,
    "optim",
    *LAYER_SCOPES[1:],
    "time",
    "gpu",
    "system",
)
LEADING = ("loss", "accuracy", "f1", "perplexity")
MOST_CHARTS = 48  # a section with more series than this is taken to have one for each layer

# A validation pass gives a dozen metrics. These would push the gradients off the first screen.
_SECONDARY = {"count", "precision", "recall", "f1", "mcc", "auroc", "average_precision", "log_loss"}
_SECONDARY |= {"calibration_error", "top5_accuracy", "label_accuracy"}
_UNITS = {
    r"time/(step|data_wait)": "s",
    r"time/samples_per_second": "samples/s",
    r"system/cpu|gpu/.*/utilization": "%",
    r"system/memory|gpu/.*/memory_\w+": "bytes",
    r"gpu/.*/temperature": "°C",
    r"gpu/.*/power": "W",
}
# Smoothing would only make these lag.
_EXACT = re.compile(r"optim/.*|(.*/)?(lr|learning_rate|epoch|count|samples_seen|memory\w*)|weight_norm/.*")

Meta = Mapping[str, Any]


@dataclass(frozen=True)
class Contents:
    """What one run has logged."""

    meta: Mapping[str, Meta]  # by series name
    clipping: str | None  # whether its gradient norms are from "before" or "after" clipping


@dataclass(frozen=True)
class ChartSpec:
    """One chart of the grid."""

    key: str
    kind: Literal["line", "heatmap"]
    title: str
    section: str
    series: list[str]
    runs: list[str]  # for a heat map, which shows one run at a time: those that have its series
    aliases: list[str]  # the tags under which imported series were first logged
    unit: str
    note: str
    noisy: bool


def chart_specs(runs: Mapping[str, Contents]) -> list[ChartSpec]:
    """`train/x` and `val/x` share a chart, and per-layer series share a heat map."""
    sections: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for contents in runs.values() for name in contents.meta):
        sections.setdefault(_section(name), []).append(name)

    def place(section: str) -> tuple[int, str]:
        return SECTION_ORDER.index(section if section in SECTION_ORDER else None), section

    return [
        spec for section in sorted(sections, key=place) for spec in _charts(section, sections[section], runs)
    ]


def _section(name: str) -> str:
    scope, slash, rest = name.partition("/")
    if is_pace(name) and (not slash or scope in (*SCOPES, "summary")):
        return "time"
    if rest and scope in SCOPES:
        return SECONDARY if rest in _SECONDARY else RESULTS
    return scope if scope and slash and scope not in (RESULTS, SECONDARY) else OTHER


def _charts(section: str, names: Sequence[str], runs: Mapping[str, Contents]) -> list[ChartSpec]:
    scoped = section in (RESULTS, SECONDARY)
    own = [name for name in names if is_under(name, [section])]
    if section not in LAYER_SCOPES:
        own = _repetitive(own) if section not in (OTHER, "gpu") else []
    layers = [name for name in own if name.rpartition("/")[2] not in (TOTAL, UNCLIPPED)]
    shared: dict[str, list[str]] = {}
    for name in set(names).difference(layers):
        # The norm before clipping joins the total, so that what clipping took off can be seen.
        title = (
            name.partition("/")[2] if scoped else re.sub(r"^(grad_norm/(.+/)?)unclipped$", r"\1total", name)
        )
        shared.setdefault(title, []).append(name)

    charts = []
    for title in sorted(shared, key=_rank):
        series = sorted(
            shared[title], key=lambda name: (SCOPES.index(name.partition("/")[0]) if scoped else 0, name)
        )
        metas = [
            contents.meta[name] for contents in runs.values() for name in series if name in contents.meta
        ]
        charts.append(
            ChartSpec(
                key=f"*/{title}" if scoped else title,
                kind="line",
                title=title if len(series) > 1 else series[0],
                section=section,
                series=series,
                runs=[],
                aliases=sorted({str(meta["tag"]) for meta in metas if "tag" in meta}),
                unit=_unit(series[0], metas),
                note=_note(series[0], metas, runs.values()),
                noisy=not _EXACT.fullmatch(series[0]),
            )
        )
    if layers:
        having = [run_id for run_id, contents in runs.items() if not contents.meta.keys().isdisjoint(layers)]
        title = f"{section} by layer" if section in LAYER_SCOPES else f"{section}, every series"
        noisy = not _EXACT.fullmatch(layers[0])
        charts.append(
            ChartSpec(f"{section}/**", "heatmap", title, section, layers, having, [], "", "", noisy)
        )
    return charts


def _repetitive(names: Sequence[str]) -> list[str]:
    """Pick the series of a large section that share a heat map: `iou_0` to `iou_46`, but not its loss."""
    if len(names) <= MOST_CHARTS:
        return []
    words = {name: set(re.findall(r"[^\W\d_]+", name.partition("/")[2])) for name in names}
    uses = Counter(word for own in words.values() for word in own)
    lone = {name for name, own in words.items() if own and max(uses[word] for word in own) < MOST_CHARTS // 4}
    if len(lone) > MOST_CHARTS // 2:  # such as a series for each class, by its name
        lone = {name for name in lone if goal_of(name.partition("/")[2])}
    return [name for name in names if name not in lone]


def _rank(title: str) -> tuple[int, list[str], str]:
    """Loss first, counts and trainers' timings last. Numbers sort by value, so that gpu/10 follows gpu/9."""
    lead = (
        LEADING.index(title)
        if title in LEADING
        else len(LEADING) + ("loss" not in title or title == "log_loss")
    )
    last = title in ("count", SAMPLES_SEEN) or (is_pace(title) and not is_under(title, ["time"]))
    parts = [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", title)]
    return lead + last, parts, title


def _unit(name: str, metas: Iterable[Meta]) -> str:
    known = (unit for pattern, unit in _UNITS.items() if re.fullmatch(pattern, name))
    return next(known, None) or next((str(meta["unit"]) for meta in metas if meta.get("unit")), "")


def _note(name: str, metas: Sequence[Meta], runs: Iterable[Contents]) -> str:
    """What a reader must know so as not to misread the chart."""
    notes = []
    for text, holds in (
        ("steps are epochs", [meta.get("axis") == "epoch" for meta in metas]),
        ("running mean", [bool(meta.get("running_mean")) for meta in metas]),
    ):
        if any(holds):
            notes.append(text if all(holds) else f"{text} in some runs")
    if name.startswith("grad_norm/") and name.endswith("/total"):
        having, unclipped = [run for run in runs if name in run.meta], name.removesuffix(TOTAL) + UNCLIPPED
        when = {run.clipping for run in having} & {"before", "after"}
        if when == {"after"} and all(unclipped in run.meta for run in having):
            when = set()  # the legend says it, and the note would seem to be of the unclipped line
        notes += [f"{' or '.join(sorted(map(str, when), reverse=True))} clipping"] if when else []
    return "; ".join(notes)
