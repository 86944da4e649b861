"""gradwatch: a training monitor for PyTorch and TensorFlow.

`start` tracks a training, and `open` reads what was tracked.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import loading as _loading

if TYPE_CHECKING:
    from .analysis.findings import Finding
    from .app.notebook import show
    from .database import Database, open
    from .db.model import Attempt, Record, Series, Summary
    from .errors import (
        DatabaseError,
        DatabaseNotFoundError,
        DatabaseUnavailableError,
        FormatError,
        GradwatchError,
        LimitError,
        ResumeError,
        RunLookupError,
        SeriesNotFoundError,
    )
    from .run_view import RunView
    from .trackers.adapters.lightning import LightningLogger
    from .trackers.adapters.summary_writer import SummaryWriter
    from .trackers.adapters.transformers import TransformersCallback
    from .trackers.distributed import RankError
    from .trackers.run import Run
    from .trackers.starting import start
    from .trackers.tensorflow.callback import KerasCallback
    from .trackers.tensorflow.session import SessionHook
    from .trackers.validation import SparseMatrix, Validation
    from .transfer import export_runs, import_logs

__version__ = "0.1.0"

# Each name is imported on first use, so that `import gradwatch` loads no framework and no dashboard.
_EXPORTS = {
    ".analysis.findings": ("Finding",),
    ".app.notebook": ("show",),
    ".database": ("Database", "open"),
    ".db.model": ("Attempt", "Record", "Series", "Summary"),
    ".errors": (
        "DatabaseError",
        "DatabaseNotFoundError",
        "DatabaseUnavailableError",
        "FormatError",
        "GradwatchError",
        "LimitError",
        "ResumeError",
        "RunLookupError",
        "SeriesNotFoundError",
    ),
    ".run_view": ("RunView",),
    ".trackers.adapters.lightning": ("LightningLogger",),
    ".trackers.adapters.summary_writer": ("SummaryWriter",),
    ".trackers.adapters.transformers": ("TransformersCallback",),
    ".trackers.distributed": ("RankError",),
    ".trackers.run": ("Run",),
    ".trackers.starting": ("start",),
    ".trackers.tensorflow.callback": ("KerasCallback",),
    ".trackers.tensorflow.session": ("SessionHook",),
    ".trackers.validation": ("SparseMatrix", "Validation"),
    ".transfer": ("export_runs", "import_logs"),
}

__all__ = [
    "Attempt",
    "Database",
    "DatabaseError",
    "DatabaseNotFoundError",
    "DatabaseUnavailableError",
    "Finding",
    "FormatError",
    "GradwatchError",
    "KerasCallback",
    "LightningLogger",
    "LimitError",
    "RankError",
    "Record",
    "ResumeError",
    "Run",
    "RunLookupError",
    "RunView",
    "Series",
    "SeriesNotFoundError",
    "SessionHook",
    "SparseMatrix",
    "Summary",
    "SummaryWriter",
    "TransformersCallback",
    "Validation",
    "export_runs",
    "import_logs",
    "open",
    "show",
    "start",
]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            with _loading.without_collections():
                value = globals()[name] = getattr(import_module(module, __name__), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
