"""What both frameworks' runs share: their settings, how they start, and the progress that they show."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

from ...api import database
from ...trackers.run import starting
from ...trackers.run.run import Run
from . import PROJECT, TAG


@dataclass(frozen=True)
class Setting:
    model: str = "mlp"
    hidden: int = 64
    optimizer: str = "adam"
    lr: float = 0.003
    batch_size: int = 32
    epochs: int = 15
    seed: int = 0


def start(
    framework: str,
    name: str,
    setting: Setting,
    *tags: str,
    group: str | None = None,
    resume: bool | str = False,
    **extra_config: object,
) -> Run:
    config = {"framework": framework, **asdict(setting), **extra_config}
    return starting.start(
        PROJECT, name=name, config=config, tags=(TAG, framework, *tags), group=group, resume=resume
    )


def carry_out(title: str, trainings: Mapping[str, Callable[[str], Run]]) -> None:
    """Run each training under its name, and print a line about what was stored of it."""
    for number, (name, train) in enumerate(trainings.items(), 1):
        run_id = train(name).id
        with database.open() as db:
            run = db.run(run_id)
            accuracy = run.series("val/accuracy").values[-1] if "val/accuracy" in run.names() else None
            found = [f"{each.severity}: {each.kind}" for each in run.findings() if each.severity != "info"]
        score = "" if accuracy is None else f"accuracy {accuracy:.3f}"
        print(f"  {title:<8}{number:>2}/{len(trainings):<3} {name:<24}{score:<16}{', '.join(found)}".rstrip())
