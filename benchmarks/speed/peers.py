"""Installs the other trackers, each in an environment of its own, and runs their drivers offline."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass, field
from pathlib import Path

ENVIRONMENTS = Path(__file__).parents[2] / "build" / "peers"
VERSIONS = {
    "tensorboard": "2.22.0",
    "mlflow": "3.18.2",
    "aim": "3.29.1",
    "trackio": "0.47.0",
    "wandb": "0.32.0",
}
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "AIM_UI_TELEMETRY_ENABLED": "0",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
}


@dataclass(frozen=True)
class Tracker:
    label: str
    driver: str
    python: Path
    environment: dict = field(default_factory=dict)

    def run(self, work, folder, **arguments):
        script = Path(__file__).with_name("drivers.py")
        command = [self.python, script, self.driver, work, folder, json.dumps(arguments)]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | OFFLINE | self.environment, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{self.label} failed to {work}:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.rpartition("RESULT ")[2].splitlines()[0])


GRADWATCH = Tracker("gradwatch", "gradwatch", Path(sys.executable))


def on_postgres(server):
    return Tracker(
        "gradwatch, PostgreSQL", "gradwatch", GRADWATCH.python, {"BENCHMARK_URL": server.new_database()}
    )


def python_of(package):
    folder, pin = ENVIRONMENTS / package, f"{package}=={VERSIONS[package]}"
    stamp = folder / pin
    if not stamp.exists():
        print(f"Installing {pin}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin" / "pip", "install", "-q", pin], check=True)
        stamp.touch()
    return folder / "bin" / "python"


def peers():
    """TensorBoard comes twice: it starts faster without TensorFlow, and writes and reads faster with it."""
    labels = {
        "tensorboard": "TensorBoard",
        "mlflow": "MLflow",
        "aim": "Aim",
        "trackio": "Trackio",
        "wandb": "W&B",
    }
    found = [Tracker(label, package, python_of(package)) for package, label in labels.items()]
    return [Tracker("TensorBoard with TensorFlow", "tensorboard", GRADWATCH.python), *found]


def new_folder(scratch):
    return Path(tempfile.mkdtemp(dir=scratch))
