"""Choose the reader for a text log, by its content."""

from collections.abc import Callable
from pathlib import Path

from . import history, tabular
from .known import monitor, own_csv, tensorboard_download, trainer_state, wandb
from .model import NotALogError, Options, TextRun
from .source import Source, parse

# Each returns None for a file that is not its kind. The particular come before the general.
READERS: tuple[Callable[[Source], list[TextRun] | None], ...] = (
    own_csv.read,
    trainer_state.read,
    tensorboard_download.read,
    wandb.read,
    monitor.read,
    history.read,
    tabular.read,
)


def read_text(path: Path, text: str, options: Options) -> tuple[list[TextRun], list[str]]:
    """The file's runs, and notes on what was skipped or assumed. Raises only `FormatError`."""
    source = parse(path, text, options)
    found = next((runs for read in READERS if (runs := read(source)) is not None), [])
    runs = [run for run in found if run.series]
    if not runs:
        raise NotALogError("it holds no metrics")
    return runs, list(dict.fromkeys(source.notes))
