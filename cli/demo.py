"""`gradwatch demo`."""

import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from typing import IO

from ..api.database import open as open_database
from ..core.errors import GradwatchError
from . import ui
from .demo_runs import PROJECT, TAG

HELP = "train example models in PyTorch and Keras, and open the dashboard on them"

_CREDIT = (
    "Training on the handwritten digits that scikit-learn bundles\n"
    "(E. Alpaydin and C. Kaynak, UCI Machine Learning Repository). Some runs are broken on purpose."
)
# The models are tiny: one thread each is the fastest, and leaves a core to the other framework.
_SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "KERAS_BACKEND": "tensorflow",
}
_LOG_LINES = 20


@dataclass(frozen=True)
class _DemoScript:
    title: str
    package: str  # also the name of its extra
    tag: str  # on its runs, and in the name of its script


_SCRIPTS = (_DemoScript("PyTorch", "torch", "pytorch"), _DemoScript("Keras", "tensorflow", "keras"))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--no-ui", action="store_true", help="train, but do not open the dashboard")
    ui.add_arguments(parser)


def run(args: Namespace) -> int:
    frameworks = _installed()
    with open_database(args.db, create=True) as database:
        tags = {framework.tag for framework in frameworks}
        earlier = [each for each in database.runs(PROJECT) if TAG in each.tags and tags & set(each.tags)]
        if any(each.status == "running" for each in earlier):
            raise GradwatchError(
                f"Another demo is still training into {database.location}. Wait for it to end."
            )
        if earlier:
            print(f"Replacing the {len(earlier)} runs of the last demo.")
            database.delete(*earlier)
        print(_CREDIT, flush=True)
        trained = _train(frameworks, args.db)
        print(f"{len(database.runs(PROJECT))} runs are in the project {PROJECT} of {database.location}.")
    if not args.no_ui and trained:
        ui.run(args)
    return 0 if trained == len(frameworks) else 1


def _installed() -> list[_DemoScript]:
    frameworks = [framework for framework in _SCRIPTS if find_spec(framework.package)]
    if not frameworks or not find_spec("sklearn"):
        missing = "scikit-learn" if frameworks else "PyTorch or TensorFlow"
        raise GradwatchError(f'The demo needs {missing}. Install it with: pip install "gradwatch[demo]"')
    for absent in (framework for framework in _SCRIPTS if framework not in frameworks):
        print(f'Leaving out the {absent.title} runs. To add them: pip install "gradwatch[{absent.package}]"')
    return frameworks


def _train(frameworks: list[_DemoScript], db: str | None) -> int:
    """Run each framework's script in a process of its own, side by side. Return how many ended well."""
    # Not as an argument: runs record their command, and a URL may hold a password.
    environment = {**os.environ, **_SETTINGS, **({"GRADWATCH_DB": db} if db else {})}
    with ExitStack() as stack:
        started = []
        for framework in frameworks:
            log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            command = [sys.executable, "-P", "-u", "-m", f"{__package__}.demo_runs.{framework.tag}_runs"]
            process = stack.enter_context(subprocess.Popen(command, env=environment, stderr=log))
            stack.callback(process.terminate)
            started.append((framework, process, log))
        return sum(_ended_well(*each) for each in started)


def _ended_well(framework: _DemoScript, process: "subprocess.Popen[bytes]", log: IO[str]) -> bool:
    if status := process.wait():
        log.seek(0)
        log_end = "".join(log.readlines()[-_LOG_LINES:])
        print(f"The {framework.title} runs ended with status {status}:\n{log_end}", file=sys.stderr)
    return not status
