"""The PyTorch, Lightning and Transformers examples run, and learn."""

import os
import runpy
from pathlib import Path

import pytest

import gradwatch

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch, caplog):
    def run(name):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert "Training goes on" not in caplog.text
        (view,) = gradwatch.open().runs("examples")
        assert view.status == "finished"
        return view

    monkeypatch.chdir(tmp_path)
    return run


def assert_learns(view, steps):
    loss = view.series("train/loss")
    assert loss.steps.tolist() == view.series("grad_norm/total").steps.tolist() == list(steps)
    third = len(loss.values) // 3
    assert loss.values[-third:].mean() < loss.values[:third].mean()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("pytorch_plain", 225),
        ("pytorch_own_counter", 200),
        ("pytorch_functional", 200),
        ("lightning_trainer", 135),
    ],
)
def test_example_learns(example, name, steps):
    assert_learns(example(name), range(steps))


def test_resume_example_reads_as_one_curve(example):
    example("pytorch_resume")
    view = example("pytorch_resume")
    assert_learns(view, range(200))
    assert len(view.series("train/loss", superseded=True).steps) == 230


def test_ppo_example_counts_environment_steps(example):
    view = example("pytorch_ppo")
    returns = view.series("episode/return")
    assert returns.values[-1] > returns.values[0]
    for scope in ("actor", "critic"):
        assert view.series(f"grad_norm/{scope}/total").steps.tolist() == returns.steps.repeat(4).tolist()
    assert returns.steps.tolist() == list(range(256, 5121, 256))


@pytest.mark.filterwarnings("ignore")
def test_transformers_example_learns(example):
    try:
        view = example("transformers_trainer")
    except OSError as error:
        if os.environ.get("CI") or ("all-MiniLM" not in str(error) and "connect" not in str(error)):
            raise
        pytest.skip(f"the pretrained model cannot be downloaded: {error}")
    assert_learns(view, range(1, 10))
