import numpy as np
from support.event_files import imported, points, tensorboard_reads

import gradwatch


def attempt(folder):
    return gradwatch.start(name="a", resume=True, tensorboard=folder)


def test_tensorboard_reads_a_live_run_under_its_own_names(tmp_path):
    values = [0.1, 1e300, -np.inf, np.nan]
    with attempt(tmp_path / "tb") as run:
        for value in values:
            run.log({"train/loss": value, "train_loss": 1})
        run.flush()
        found = tensorboard_reads(tmp_path / "tb")["train/loss"]
    np.testing.assert_array_equal(found, list(enumerate([np.float32(0.1), np.inf, -np.inf, np.nan])))
    assert {"train/loss", "train_loss"} <= set(imported(tmp_path / "tb", db=tmp_path / "other.db")["tb"])


def test_a_rewound_run_does_not_double_back(tmp_path):
    for value, (first, last) in enumerate([(0, 9), (6, 8), (2, 4), (None, 1)]):
        with attempt(tmp_path / "tb") as run:
            if first is not None:
                run.step = first
            for _ in range(last - (first or 0)):
                run.log({"x": value})
    expected = [(0, 0), (1, 0), (2, 2), (3, 2), (4, 3)]
    assert points(gradwatch.open().run("a"), "x") == tensorboard_reads(tmp_path / "tb")["x"] == expected
    assert imported(tmp_path / "tb", db=tmp_path / "other.db")["tb"]["x"] == expected


def test_explicit_steps_that_go_back_replace_their_own_series_only(tmp_path):
    with attempt(tmp_path / "tb") as run:
        for step in range(6):
            run.log({"early": 0, "late": 0, "untouched": 0}, step=step)
    with attempt(tmp_path / "tb") as run:
        for name, step in (("late", 4), ("early", 1), ("late", 5)):
            run.log({name: 1}, step=step)
            run.flush()
    found, view = tensorboard_reads(tmp_path / "tb"), gradwatch.open().run("a")
    assert found["early"] == [(0, 0), (1, 1)]
    for name in ("early", "late", "untouched"):
        assert found[name] == points(view, name)
