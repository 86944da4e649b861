"""Restore what an export carries in its event files beyond TensorBoard's own kinds."""

from collections.abc import Sequence
from typing import Any

from ...core.errors import FormatError
from ...db.model import Attempt, NewRun
from ..export import document
from ..json_text import parse_json
from .destination import Destination
from .restoring import add_curves, describe, set_history


def identity_in(attachments: Sequence[bytes]) -> NewRun | None:
    try:
        with document.checking():
            return document.read_identity(_parse(attachments[0])["run"]) if attachments else None
    except FormatError:
        return None  # reported when the file is read


class Restoration:
    """Applies one file's attachments. The first describes the run."""

    def __init__(self, destination: Destination) -> None:
        self._run = destination
        self._attempts: list[Attempt] = []

    def apply(self, attachment: bytes) -> None:
        run = self._run
        with document.checking():
            content = _parse(attachment)
            if "run" in content and run.is_empty:
                self._attempts = document.read_attempts(content["run"])
                for attempt in self._attempts:
                    run.begin_attempt(attempt.started)
                describe(run.writer, content["run"])
                run.is_restored = True
            if "superseded" in content:
                add_curves(run.writer, content["superseded"], len(run.progress.attempts), superseded=True)
            if "record" in content:
                number, record = document.read_record(content["record"], len(run.progress.attempts))
                run.add_records(number, [record])

    def close(self) -> None:
        set_history(self._run.writer, self._attempts)


def _parse(attachment: bytes) -> Any:
    return parse_json(attachment.decode())
