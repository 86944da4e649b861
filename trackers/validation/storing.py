"""Write a finished pass to its run: a point in each series, and one record."""

from typing import TYPE_CHECKING

from ...db.model import Stepping
from .options import Options
from .report import Report

if TYPE_CHECKING:
    from ..recorder import Recorder


def store(recorder: "Recorder", options: Options, report: Report, scope: str) -> None:
    if not report.metrics["count"]:
        # No point, which would draw as a real result; but findings should know that the pass took place.
        recorder.record("evidence", "empty_validation", {"validation": scope}, step=options.step)
        return
    recorder.validating(scope)
    recorder.log({f"{scope}/{name}": value for name, value in report.metrics.items()}, options.step)
    if not recorder.enabled:
        return
    stepping = Stepping.AUTOMATIC if options.step is None else Stepping.EXPLICIT
    store_record(recorder, report, scope, options.step, stepping)


def store_record(
    recorder: "Recorder",
    report: Report,
    scope: str,
    step: int | None,
    stepping: Stepping = Stepping.AUTOMATIC,
) -> None:
    """Store all of a pass but its points."""
    recorder.record("validation", scope, report.record(), step=step, stepping=stepping)
    for name, bound in report.error_bounds.items():
        # A series has one bound, which must hold for all its points. Each pass's own is in its record.
        if bound > recorder.meta(f"{scope}/{name}").get("error_bound", -1):
            recorder.define(f"{scope}/{name}", error_bound=bound)
