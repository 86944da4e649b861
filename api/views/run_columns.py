"""What a table of points needs to say of each run, so that it can be grouped and plotted elsewhere."""

from collections.abc import Mapping, Sequence

from ...core.wording import setting
from ..compare.grouping import differing_keys, group_runs, latest_code
from ..runs.run_view import RunView


def run_columns(
    runs: Sequence[RunView], groups: Mapping[str, object] | None
) -> dict[str, Mapping[str, object]]:
    """Title -> run id -> value. `groups` is by run id; without it, the groups are those of Compare."""
    if not groups:
        groups = {
            run.id: group.label if len(group.runs) > 1 else run.group or run.name
            for group in group_runs(runs, "auto", lambda run: latest_code(run.attempts()))
            for run in group.runs
        }
    columns = {"group": groups}
    for key in differing_keys([run.config for run in runs]):
        columns[f"config.{key}"] = {run.id: _cell(run, key) for run in runs if key in run.config}
    return columns


def _cell(run: RunView, key: str) -> object:
    return run.config[key] if type(run.config[key]) in (int, float, str) else setting(run.config, key)
