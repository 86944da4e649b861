"""Import the text logs of one pass, file by file."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...core.errors import FormatError
from ..decoding import decode
from ..json_text import BrokenJsonError
from ..limits import MAX_TEXT_BYTES
from ..naming import looks_like_metric
from ..text.model import NotALogError, Options, TextRun
from ..text.readers import read_text
from . import event_runs, text_runs
from .destination import RaceError
from .discovery import TEXT_SUFFIXES
from .report import ImportedRun, ImportNote
from .scan import Found, Scan
from .text_runs import Difference, TextLog

_SAMPLE_BYTES = 2**20
# What trainers call their log. Its folder is what names the run.
_USUAL_STEM = re.compile(r"metrics|results?|progress|history|summary|log|scalars|trainer_state|wandb-history")


class TextScan:
    def __init__(self, scan: Scan, options: Options) -> None:
        self._scan, self._options = scan, options

    def run(self, files: Sequence[Found]) -> None:
        usual = Counter(file.path.parent for file in files if _USUAL_STEM.fullmatch(file.path.stem))
        # A trainer's fullest state comes first, so that its earlier checkpoints add nothing.
        for file in sorted(files, key=lambda file: -file.size if file.path.stem == "trainer_state" else 0):
            try:
                self._import_file(file, alone=usual[file.path.parent] == 1)
            except NotALogError as error:
                if file.asked_for:
                    self._scan.skip(file.path, error)
                elif file.path.suffix.lower() in TEXT_SUFFIXES and not self._scan.is_being_written(file):
                    self._scan.passed_over.append(file.path)
            except (OSError, FormatError) as error:
                if isinstance(error, BrokenJsonError) and self._scan.is_being_written(file):
                    self._scan.again.add(file.path)
                else:
                    self._scan.skip(file.path, error)
            self._scan.advance(file.size)

    def _import_file(self, file: Found, *, alone: bool) -> None:
        if file.size > _SAMPLE_BYTES and not file.asked_for:
            self._check_sample(file)
        if file.size > MAX_TEXT_BYTES:
            raise FormatError(
                f"it has {file.size:,} bytes, and the limit for a text log is {MAX_TEXT_BYTES:,}"
            )
        text = decode(file.path.read_bytes())
        open_ended = not text.endswith(("\n", "}", "]"))
        if open_ended and self._scan.is_being_written(file):
            text, open_ended = text[: text.rfind("\n") + 1], False
            self._scan.again.add(file.path)
        runs, notes = read_text(file.path, text, self._options)
        if not file.asked_for and not any(map(_is_training_log, runs)):
            raise NotALogError
        for run in runs:
            log = TextLog(run, file.path, file.modified, open_ended)
            while True:
                try:
                    notes += self._import_log(log, file, several=len(runs) > 1, alone=alone)
                    break
                except RaceError:
                    continue
        self._scan.notes += [ImportNote(file.path, note) for note in notes]

    def _check_sample(self, file: Found) -> None:
        """Pass over a large data set without reading all of it."""
        with file.path.open("rb") as stream:
            text = decode(stream.read(_SAMPLE_BYTES))
        if text.count("\n") > 10:
            with suppress(BrokenJsonError):  # a document can only be judged whole
                runs, _ = read_text(file.path, text[: text.rfind("\n") + 1], self._options)
                if not any(map(_is_training_log, runs)):
                    raise NotALogError

    def _import_log(self, log: TextLog, file: Found, *, several: bool, alone: bool) -> list[str]:
        finder, folder = self._scan.finder, log.path.parent
        home = Path(os.path.normpath(folder / log.run.family)) if log.run.family else log.path
        source = f"text:{home}#{log.run.key}"
        usual = bool(_USUAL_STEM.fullmatch(log.path.stem)) and not several
        earlier = finder.find(source)
        beside = finder.find(event_runs.source_key(folder)) if usual and not earlier else []
        beside = [target for target in beside if event_runs.is_still_there(target.progress(), folder)]

        notes = []
        for target in (*earlier, *beside):
            if (difference := text_runs.compare(finder.store, target, log)) is not None:
                break
        else:
            place = folder if usual and alone else log.path.with_suffix("")
            if log.run.family:
                # A checkpoint that disagrees with the others is left over from another training.
                place = folder if earlier else home
            name, above = file.run_name(place)
            if log.run.name and (several or log.run.family or log.run.key):
                name, above = log.run.name, folder if log.run.family else place
                if name.isdecimal() and not log.run.recognised:  # a position in a list, not a name
                    name = f"{place.name}/{name}"
            target, difference = finder.new(source, name, above, log.started), Difference()
            if earlier:
                notes.append(f"it does not continue the run {earlier[0].run.name!r}, so it became a new run")
        if target.trashed:
            return []
        if difference.is_empty(log):
            self._scan.add(ImportedRun(target.run.id, target.run.project, target.run.name, created=False))
            return []
        settings = self._scan.settings_beside(folder) if usual else {}
        with finder.writing(target) as destination:
            text_runs.append(destination, log, difference, beside_events=target in beside)
            destination.configure(settings)
        self._scan.add(destination.result())
        return notes + destination.notes


def _is_training_log(run: TextRun) -> bool:
    """What is met in a folder may be a data set or a config, so it must show that it is a log."""
    has_metric = any(looks_like_metric(series.tag) for series in run.series)
    has_rows = any(len(series.steps) > 1 for series in run.series)
    return run.recognised or has_metric + has_rows + run.counted >= 2
