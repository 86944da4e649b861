"""Reasons why equal names may not mean equal things in two runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from ...core.names import SAMPLES_SEEN
from ...core.wording import number, shorten
from ..runs.results import VALIDATION_SCOPES, Summaries, metric_names
from ..runs.run_view import RunView


def caveats(runs: Sequence[RunView], summaries: Mapping[str, Summaries]) -> list[str]:
    """One sentence for each way in which the runs were not measured alike."""
    found = [
        f"{problem}: {_list(described)}."
        for problem, described in [*_counts(runs, summaries), *_gradients(runs)]
        if len({description for _, description in described}) > 1
    ]
    names = [set(metric_names([summaries[run.id]])) for run in runs]
    if len(runs) > 1 and any(names) and sum(map(len, names)) == len(set().union(*names)):
        found.append("These runs have no metric in common.")
    cut_short = [(run, run.status) for run in runs if run.status not in ("finished", "imported")]
    if cut_short and len(runs) > 1:
        found.append(f"Not every run has finished: {_list(cut_short)}.")
    return found


def unequal_lengths(lengths: Mapping[RunView, int], summaries: Mapping[str, Summaries]) -> bool:
    """Whether one run's last step is over a tenth short of another's, and not for a larger batch."""
    if len(lengths) < 2 or max(lengths.values()) - min(lengths.values()) < 2 or _alike(lengths.values()):
        return False
    seen = [
        found.last
        for run, length in lengths.items()
        if length == run.last_step and (found := summaries[run.id].get(SAMPLES_SEEN)) and found.last
    ]
    return len(seen) < len(lengths) or not _alike(seen)


def describe_lengths(lengths: Mapping[RunView, int]) -> str:
    ends = (min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__))
    shortest, longest = (f"step {lengths[run]:,} ({shorten(run.name, 40)})" for run in ends)
    return f"The runs trained for unequal lengths, from {shortest} to {longest}."


def describe_code(versions: Sequence[tuple[RunView, str | None]]) -> list[str]:
    known = [(run, version) for run, version in versions if version]
    return [f"These runs ran different code: {_list(known)}."] * (len({each for _, each in known}) > 1)


def _alike(amounts: Collection[float]) -> bool:
    return min(amounts) >= 0.9 * max(amounts)


def _counts(
    runs: Sequence[RunView], summaries: Mapping[str, Summaries]
) -> Iterator[tuple[str, list[tuple[RunView, str]]]]:
    for scope in VALIDATION_SCOPES:
        described = []
        for run in runs:
            if (counts := summaries[run.id].get(f"{scope}/count")) and counts.min is not None:
                extremes = dict.fromkeys([number(counts.min), number(counts.max)])
                described.append((run, " to ".join(extremes)))
        yield f"These runs were validated on different counts of examples ({scope}/count)", described


def _gradients(runs: Sequence[RunView]) -> Iterator[tuple[str, list[tuple[RunView, str]]]]:
    """Compare only watched models of the same name: a generator may well differ from a discriminator."""
    models: dict[str, list[tuple[RunView, Mapping[str, object]]]] = {}
    for run in runs:
        for key, fact in run.facts().items():
            kind, _, model_name = key.partition("/")
            if kind == "gradients" and isinstance(fact, Mapping):
                models.setdefault(model_name, []).append((run, fact))
    for model_name, facts in models.items():
        whose = f" of {shorten(model_name, 40)}" if model_name else ""
        clipping = [
            (run, f"{fact['clipping']} clipping")
            for run, fact in facts
            if fact.get("clipping") in ("before", "after")
        ]
        yield (
            f"Gradient norms{whose} were not taken at the same point, so prefer grad_norm/unclipped",
            clipping,
        )
        batches = [
            (run, f"{fact['accumulation']} batches a step") for run, fact in facts if "accumulation" in fact
        ]
        yield f"Gradient accumulation{whose} differs, and with it the norms", batches


def _list(described: Sequence[tuple[RunView, str]]) -> str:
    names: dict[str, dict[str, str]] = {}
    for run, description in described:
        names.setdefault(description, {})[run.id] = shorten(run.name, 40)
    parts = [
        f"{description} in {next(iter(own.values()))}" + (f" and {len(own) - 1} more" if len(own) > 1 else "")
        for description, own in names.items()
    ]
    return "; ".join(parts[:4]) + ("; …" if len(parts) > 4 else "")
