"""`init`, and the run that the module's own functions go to."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ....core.errors import DatabaseNotFoundError, GradwatchError
from ....db.engine.location import Location, locate
from ....db.model import RunInfo
from ....db.store import Store
from ....formats.wandb_rules import nested
from ...run.run import tracking_of
from ...run.starting import start
from .mappings import Stored
from .missing import warnings
from .run import AUTO_TAG, Identity, Run, id_tag
from .tensorboard import follow_writers

_DEFAULTS_FILE = "config-defaults.yaml"
_VARIABLES = {"id": "RUN_ID", "group": "RUN_GROUP"}  # the others are named as their arguments are
_SETTINGS = ("project", "entity", "id", "name", "notes", "tags", "group", "job_type", "mode", "resume", "dir")

_runs: list[Run] = []


class Error(GradwatchError):
    """W&B would raise here too, as for `log` before `init`."""


def current() -> Run | None:
    """The run of `wandb.log`. One that was made with `reinit="create_new"` is not."""
    return _runs[0] if _runs and not tracking_of(_runs[0].gradwatch).recorder.life.finished else None


def required(name: str) -> Run:
    if run := current():
        return run
    raise Error(f"Call wandb.init() before wandb.{name}.")


def init(config: Any, reinit: Any, options: dict[str, Any]) -> Run:
    settings = options.get("settings") or {}
    settings = dict(settings if isinstance(settings, Mapping) else vars(settings))
    reinit = settings.get("reinit") if reinit is None else reinit
    if (previous := current()) and reinit != "create_new":
        in_notebook = "ipykernel" in sys.modules
        if reinit in (False, "return_previous") or (reinit in (None, "default") and not in_notebook):
            warnings.once(
                "init again",
                "wandb.init() was called while a run is open, and returns that run, as W&B does. For "
                "another, call wandb.finish() first.",
            )
            return previous
        previous.finish()
    for key in ("resume_from", "fork_from", "monitor_gym"):
        if options.get(key):
            warnings.once(key, f"gradwatch has no wandb.init({key}=…), so that argument does nothing.")
    given = {key: _setting(key, options, settings) for key in _SETTINGS}
    if isinstance(given["resume"], str) and given["resume"] not in ("allow", "auto", "must", "never"):
        given["id"] = given["id"] or given["resume"]  # as older clients took it
    run = _start(given)
    run.config.update(_config(config, options.get("config_include_keys"), options.get("config_exclude_keys")))
    if given["notes"]:
        run.notes = given["notes"]
    if (options.get("sync_tensorboard") or options.get("tensorboard")) and not run.disabled:
        with warnings.guard("following the SummaryWriter"):
            follow_writers(run.history.names)
    if current() is None:
        _runs[:] = [run]
    return run


def _setting(key: str, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    variable = os.environ.get(f"WANDB_{_VARIABLES.get(key, key.upper())}") or None
    found = (options.get(key), settings.get(key), settings.get(f"run_{key}"))
    variable_value = variable.split(",") if variable and key == "tags" else variable
    return next((value for value in found if value is not None), variable_value)


def _start(given: Mapping[str, Any]) -> Run:
    text: dict[str, Any] = {
        key: str(value) if value not in (None, "") else None for key, value in given.items()
    }
    disabled = text["mode"] == "disabled" or os.environ.get("WANDB_DISABLED", "").lower() in ("1", "true")
    tags = [given["tags"]] if isinstance(given["tags"], str) else given["tags"] or ()
    identity = Identity(
        text["project"] or "default",
        None if disabled else locate(None),
        **{key: text[key] for key in ("id", "name", "entity", "group", "job_type")},
        tags=tuple(str(tag) for tag in tags if tag != ""),
        folder=Path(text["dir"] or "").absolute(),
        resumes_itself=given["resume"] in (True, "auto") and not text["id"],
    )
    earlier = None
    if identity.location and given["resume"] not in (None, False, "never"):
        earlier = _find_earlier(identity.location, identity)
        if earlier is None and given["resume"] == "must":
            raise Error(
                f'resume="must", but no run of the project {identity.project!r} has the id {identity.id!r}.'
            )
    native = start(
        identity.project,
        name=identity.name,
        tags=identity.stored_tags(),
        group=identity.group,
        resume=earlier.id if earlier else False,
        enabled=not disabled,
    )
    identity.resumed = earlier is not None
    run = Run(native, identity)
    if earlier:
        dict.update(run.config, nested((key.split("."), value) for key, value in earlier.config.items()))
    return run


def _find_earlier(location: Location, identity: Identity) -> RunInfo | None:
    """Also fills in the summary."""
    with suppress(DatabaseNotFoundError), closing(Store(location)) as store:
        store.recover()
        run = next(
            (run for run in reversed(store.runs(project=identity.project)) if _is_it(run, identity)), None
        )
        if run is None or (identity.resumes_itself and run.status in ("finished", "running")):
            return None
        for entry in store.list_series([run.id], diagnostics=False)[run.id].values():
            if "tag" in entry.meta:
                identity.summary[entry.meta["tag"].removeprefix("summary/")] = entry.summary.last
        return run
    return None


def _is_it(run: RunInfo, identity: Identity) -> bool:
    """An id may be gradwatch's, the one that a script gave, or the one that W&B gave a run since imported."""
    if identity.id is None:
        return identity.resumes_itself and AUTO_TAG in run.tags and identity.name in (None, run.name)
    is_imported = (run.source or "").startswith("wandb:") and str(run.source).endswith(f"/{identity.id}")
    return identity.id == run.id or id_tag(identity.id) in run.tags or is_imported


def _config(config: Any, include: Iterable[str] | None, exclude: Iterable[str] | None) -> dict[str, Any]:
    settings = Stored()
    for source in ([_DEFAULTS_FILE] if Path(_DEFAULTS_FILE).is_file() else []) + [config]:
        settings.update(_read_yaml(source) if isinstance(source, str | os.PathLike) else source)
    kept = set(settings if include is None else include) - set(exclude or ())
    return {key: value for key, value in settings.items() if key in kept}


def _read_yaml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """In W&B's own layout, each setting is a mapping with a `value`."""
    import yaml

    found = yaml.safe_load(Path(path).read_bytes()) or {}
    return {
        key: value["value"] if isinstance(value, dict) and "value" in value else value
        for key, value in found.items()
        if key != "wandb_version"
    }
