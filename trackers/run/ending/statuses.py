"""Says which status an exception gives the run that it leaves."""

import traceback

from ....core.limits import storable
from ....db.journal.crash_report import status_of_exit
from ....db.model import Ending
from ...recording import clock
from .signals import signal_being_handled

_MAX_PART_LENGTH = 2**13  # characters, of one frame or one message
_MAX_ERROR_LENGTH = 2**16
# Exceptions that stop sound work from outside. They go by name, so that no library has to be imported.
_STOPS = {
    "KeyboardInterrupt": "Ctrl-C",
    "CancelledError": "cancellation",
    "TrialPruned": "pruning",  # Optuna's
    "SIGTERMException": "SIGTERM",  # Lightning's
}


def ending_by(error: BaseException | None) -> Ending:
    if error is None or isinstance(error, GeneratorExit):
        return Ending("finished", clock.now())
    if stop := _stop_behind(error):
        return Ending("interrupted", clock.now(), stopped_by=stop)
    if isinstance(error, SystemExit) and (status := status_of_exit(_exit_code(error))) != "failed":
        return Ending(status, clock.now())
    parts = (_without_middle(part, _MAX_PART_LENGTH) for part in traceback.format_exception(error))
    return Ending("failed", clock.now(), storable(_without_middle("".join(parts), _MAX_ERROR_LENGTH)))


def _stop_behind(error: BaseException) -> str | None:
    if isinstance(error, BaseExceptionGroup):
        stops = [_stop_behind(each) for each in error.exceptions]
        return stops[0] if all(stops) else None
    stop = next((_STOPS[kind.__name__] for kind in type(error).__mro__ if kind.__name__ in _STOPS), None)
    stop = stop or signal_being_handled(frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if not stop and isinstance(error, SystemExit) and _exit_code(error) and error.__context__:
        return _stop_behind(error.__context__)  # Lightning answers Ctrl-C with `exit(1)`
    return stop


def _exit_code(error: SystemExit) -> int:
    return error.code if isinstance(error.code, int) else int(error.code is not None)


def _without_middle(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]} […] {text[-length // 2 :]}"


def fingerprint(error: BaseException | None) -> object:
    """Tells an error from later ones. Keeping the error would keep its frames, and their GPU memory."""
    trace = error.__traceback__ if error else None
    while trace and trace.tb_next:
        trace = trace.tb_next
    return id(error), type(error), trace and (id(trace), trace.tb_frame.f_code, trace.tb_lasti)
