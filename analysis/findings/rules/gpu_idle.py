"""A GPU that the process can see does little or nothing."""

from collections.abc import Iterator

from ..curve import Curve, quantile
from ..finding import Finding, NotChecked
from ..history import History
from ..inputs import GPUS
from ..phrases import duration, listed
from ..rule import Rule

_READINGS = 5
_IDLE, _BUSY = 15.0, 40.0  # percent
_LIVE_SECONDS = 20.0


def check(history: History) -> Iterator[Finding]:
    names = [name for name in history.series if name.startswith("gpu/") and name.endswith("/utilization")]
    if not names:
        raise NotChecked("No GPU's utilization was read.")
    loads = {name.removesuffix("/utilization"): _while_stepping(history, name) for name in names[:64]}
    loads = {gpu: load for gpu, load in loads.items() if len(load) >= _READINGS}
    if not loads:
        raise NotChecked(f"There are fewer than {_READINGS} readings of a GPU during the training.")
    means = {gpu: load.mean() for gpu, load in loads.items()}
    idle = [gpu for gpu, load in loads.items() if means[gpu] < _IDLE and load.share(0.7, 1).mean() < _IDLE]
    if not idle:
        return
    load, busiest = loads[idle[0]], max(means, key=lambda gpu: means[gpu])
    lasted = load.times[-1] - load.times[0]
    if history.running and lasted < _LIVE_SECONDS:
        return
    if means[busiest] >= _BUSY:
        title = "Some GPUs do all the work"
        remedy = f"`{busiest}` is at {means[busiest]:.0f}%: use data parallelism, or ask for fewer GPUs."
    elif quantile(load.values, 0.9) == 0:
        title = "The GPU is not used"
        remedy = "Move the model and the batches to it, and check that the framework was built for CUDA."
    else:
        title = "The GPU is mostly idle"
        remedy = (
            "Use larger batches, load data with more workers, and avoid item() or other waits in each step."
        )
    message = (
        f"{listed(idle)} {'was' if len(idle) == 1 else 'were'} {max(means[gpu] for gpu in idle):.0f}% busy "
        f"on average over {duration(lasted)} of training. {remedy}"
    )
    series = tuple(dict.fromkeys(loads[gpu].name for gpu in (*idle[:3], busiest)))
    yield Finding("gpu_idle", "warning", None, load.name, message, title, series)


def _while_stepping(history: History, name: str) -> Curve:
    load = history.curve(name).finite
    return load[(load.steps > load.steps[0]) & (load.steps < (history.last_step or 0))] if len(load) else load


RULE = Rule(check, (GPUS,))
