import math

import pytest
from support.dashboard_data import Writer

import gradwatch


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("filters") / "runs.db"
    writer = Writer(path)
    writer.add(
        "p", "Small net", {"val/accuracy": [0.95, 0.5]}, config={"lr": 0.001, "amp": True}, tags=["a", "b"]
    )
    writer.add(
        "p", "large", {"val/accuracy": [0.8, 0.85]}, config={"lr": "1e-1", "amp": 1, "name": "x"}, group="g"
    )
    writer.add("p", "odd", {"train/loss": [math.nan]}, config={"lr": [1, 2], "amp": None}, status="failed")
    writer.close()
    return gradwatch.open(path)


@pytest.mark.parametrize(
    ("where", "names"),
    [
        ("lr < 0.01", ["Small net"]),
        ("lr>=1e-3, lr<=0.1 and tag!=b", ["large"]),
        ("lr = 0.1", ["large"]),
        ("lr = '[1, 2]'", ["odd"]),
        ("amp = true", ["Small net"]),
        ("amp == 1", ["large"]),
        ("amp = None", ["odd"]),
        ("tag:a tag:b", ["Small net"]),
        ("status != failed", ["Small net", "large"]),
        ("group = g", ["large"]),
        ("config.name = x", ["large"]),
        ("health:error", ["odd"]),
        ("val/accuracy > 0.9", ["Small net"]),
        ("last(val/accuracy) > 0.8", ["large"]),
        ('"small NET"', ["Small net"]),
        ("nothing", []),
        ("lr = 0.001,0.1", ["Small net", "large"]),
        ("lr != 0.001,0.1", ["odd"]),
        ("lr<1,amp=true", ["Small net"]),
        ("step < 1,000", ["Small net", "large", "odd"]),
        ("status:failed,killed", ["odd"]),
    ],
)
def test_a_filter_keeps_the_runs_that_meet_every_term(db, where, names):
    assert [run.name for run in db.runs(where=where)] == names


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("lrr < 1", "Did you mean lr"),
        ("lr <", "needs a value"),
        ("lr < fast", "needs a number, but got 'fast'"),
        ("small or large", "no 'or'"),
        ("health:errors", "one of error, warning"),
        ("status = done", "one of running, finished"),
        ("lr < 0.1,0.2", "needs a number"),
        ("< 0.01", "needs a key"),
    ],
)
def test_a_filter_that_makes_no_sense_says_why(db, where, words):
    with pytest.raises(gradwatch.GradwatchError, match=words):
        db.runs(where=where)
