"""What an import read, and what it skipped."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...core.wording import plural

_LISTED_RUNS = 40
_LISTED_FILES = 8


@dataclass(frozen=True)
class ImportedRun:
    """A run that the files belong to. `points` and `records` count only what this import added."""

    id: str
    project: str
    name: str
    created: bool
    points: int = 0
    records: Mapping[str, int] = field(default_factory=dict)  # by kind

    @property
    def changed(self) -> bool:
        return self.created or bool(self.points or self.records)


@dataclass(frozen=True)
class ImportNote:
    """Something about a file that its owner should know. `skipped` means that none of it was read."""

    path: Path
    message: str
    skipped: bool = False


@dataclass(frozen=True)
class ImportReport:
    runs: tuple[ImportedRun, ...] = ()
    notes: tuple[ImportNote, ...] = ()
    passed_over: tuple[Path, ...] = ()  # text files found in a folder that are no logs
    left_out: Mapping[str, int] = field(default_factory=dict)  # graphs, audio and the like, by kind

    def lines(self) -> list[str]:
        """The report as text for a terminal."""
        changed = [run for run in self.runs if run.changed]
        lines = [
            f"  {run.name}: {'new, ' if run.created else '+'}{_amounts({'point': run.points, **run.records})}"
            for run in changed[:_LISTED_RUNS]
        ]
        if len(changed) > _LISTED_RUNS:
            lines.append(f"  and {plural(len(changed) - _LISTED_RUNS, 'more run')}")
        lines += [f"{'Skipped' if n.skipped else 'Note:'} {shown(n.path)}: {n.message}." for n in self.notes]
        if self.passed_over:
            files = ", ".join(map(shown, self.passed_over[:_LISTED_FILES]))
            more = ", ..." if len(self.passed_over) > _LISTED_FILES else ""
            lines.append(f"Skipped {plural(len(self.passed_over), 'file')} with no metrics: {files}{more}")
        if self.left_out:
            lines.append(f"Left out, as gradwatch does not import them: {_amounts(self.left_out)}.")
        lines += [self._total(changed)] if self.runs else []
        # Names come from the files, and must not be able to drive the terminal.
        return ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines]

    def _total(self, changed: list[ImportedRun]) -> str:
        unchanged = f"{plural(len(self.runs) - len(changed), 'run')} already up to date"
        if not changed:
            return f"Nothing new: {unchanged}."
        totals = Counter({"point": sum(run.points for run in changed)})
        for run in changed:
            totals.update(run.records)
        projects = ", ".join(sorted({repr(run.project) for run in changed}))
        total = f"Imported {_amounts(totals)} into {plural(len(changed), 'run')} of project {projects}"
        return f"{total}; {unchanged}." if len(changed) < len(self.runs) else f"{total}."


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _amounts(counts: Mapping[str, int]) -> str:
    nouns = {kind: kind for kind in ("point", "histogram", "image", "text", "artifact", "table")}
    parts = [plural(count, nouns.get(kind, f"{kind} record")) for kind, count in counts.items() if count]
    return ", ".join(parts) or "no points"
