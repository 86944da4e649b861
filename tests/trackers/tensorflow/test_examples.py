"""The Keras and TensorFlow examples run, and learn."""

import runpy
from pathlib import Path

import pytest

import gradwatch

EXAMPLES = Path(__file__).parents[3] / "examples"
STEPS = {"keras_fit": 225, "keras_resume": 450, "tensorflow_tape": 225, "tensorflow_session": 200}


@pytest.mark.parametrize(
    "path",
    sorted([*EXAMPLES.glob("keras_*.py"), *EXAMPLES.glob("tensorflow_*.py")]),
    ids=lambda path: path.stem,
)
def test_example_learns(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")

    [run] = gradwatch.open().runs("examples")
    assert run.status == "finished"
    for name in ("train/loss", "grad_norm/total"):
        assert run.series(name).steps.tolist() == list(range(STEPS[path.stem]))
    assert run.series("val/accuracy").values[-1] > 0.8
    of_the_machine = ["slowdown", "input_bound"]  # a loaded one really does slow a training down
    assert [finding for finding in run.findings(mute=of_the_machine) if finding.severity != "info"] == []
