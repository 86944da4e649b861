"""`sync_tensorboard=True`: copies what the script sends to a `SummaryWriter` of PyTorch or tensorboardX."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from ....formats.naming import scope_in, scope_of
from ...recording.patches import patch
from ..names import SeriesNames


def follow_writers(names: SeriesNames) -> None:
    """Until the run ends. Every summary of such a writer passes through its file writer."""
    recorder = names.recorder
    if "torch" in sys.modules:
        import_module("torch.utils.tensorboard")
    loaded = [sys.modules.get(name) for name in ("torch.utils.tensorboard.writer", "tensorboardX.writer")]
    if not any(loaded):
        recorder.warnings.once(
            "sync_tensorboard",
            "sync_tensorboard copies only from PyTorch's and tensorboardX's SummaryWriter. Read other event "
            "files with `gradwatch import`.",
        )
    folders: dict[str, str] = {}  # by tag, that of the first writer to use it

    def add_summary(add: Callable[..., None], writer: Any, summary: Any, *args: Any, **kwargs: Any) -> None:
        add(writer, summary, *args, **kwargs)
        with recorder.warnings.guard("copying a summary to the run"):
            step = (dict(zip(("global_step",), args, strict=False)) | kwargs).get("global_step")
            for value in summary.value:
                tag, folder = value.tag, Path(writer.get_logdir())
                is_second = folders.setdefault(tag, str(folder)) != str(folder)
                # As `add_scalars` names its folders.
                key = folder.name.removeprefix(f"{tag.replace('/', '_')}_")
                if key != folder.name:
                    tag = f"{tag}/{key}"
                elif is_second or (scope_of(key) and not scope_in(tag)):
                    tag = f"{key}/{tag}"
                _copy(names, tag, value, None if step is None else int(step))

    for module in filter(None, loaded):
        recorder.life.on_finish(patch(module.FileWriter, "add_summary", add_summary))


def _copy(names: SeriesNames, tag: str, value: Any, step: int | None) -> None:
    from ....formats.events.summaries import records_of
    from ....formats.events.tensors import scalar_of

    if (number := scalar_of(value)) is not None:
        names.recorder.log({names.of(tag): number}, step)
    for record in records_of(value, value.metadata.plugin_data.plugin_name, 0, 0):
        names.recorder.log_record(record.kind, record.name, record.data, record.blob, step)
