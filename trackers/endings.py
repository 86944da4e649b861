"""Says which status an exception gives the run that it leaves."""

import traceback

from ..db.journal.crash_report import status_of_exit
from ..db.limits import storable
from ..db.model import Ending, Status
from . import clock
from .signals import shows_a_handler

_MAX_ERROR_LENGTH = 2**16
# Exceptions that stop sound work from outside: Ctrl-C, a cancelled task, a trial that Optuna
# prunes, and Lightning's answer to SIGTERM. They go by name, so that no library has to be imported.
_STOPS = frozenset({"KeyboardInterrupt", "CancelledError", "TrialPruned", "SIGTERMException"})


def ending_by(error: BaseException | None) -> Ending:
    status = _status(error)
    if error is None or status != "failed":
        return Ending(status, clock.now())
    return Ending(
        status, clock.now(), storable("".join(traceback.format_exception(error)))[-_MAX_ERROR_LENGTH:]
    )


def _status(error: BaseException | None) -> Status:
    if error is None or isinstance(error, GeneratorExit):
        return "finished"
    if isinstance(error, BaseExceptionGroup):
        return "failed" if "failed" in map(_status, error.exceptions) else "interrupted"
    if _is_a_stop(error):
        return "interrupted"
    if not isinstance(error, SystemExit):
        return "failed"
    status = status_of_exit(error.code if isinstance(error.code, int) else int(error.code is not None))
    # Lightning answers Ctrl-C with `exit(1)`.
    return (
        "interrupted"
        if status == "failed" and error.__context__ and _is_a_stop(error.__context__)
        else status
    )


def _is_a_stop(error: BaseException) -> bool:
    if any(kind.__name__ in _STOPS for kind in type(error).__mro__):
        return True
    return shows_a_handler(frame for frame, _ in traceback.walk_tb(error.__traceback__))


def fingerprint(error: BaseException | None) -> object:
    """Tells an error from later ones. Keeping the error would keep its frames, and their GPU memory."""
    trace = error.__traceback__ if error else None
    while trace and trace.tb_next:
        trace = trace.tb_next
    return id(error), type(error), trace and (id(trace), trace.tb_frame.f_code, trace.tb_lasti)
