import time

import numpy as np
import pytest
from support.programs import launch

import gradwatch

pytestmark = pytest.mark.usefixtures("any_db")


def attempt(**options):
    return gradwatch.start("p", name="job", resume=True, **options)


def points(name, **options):
    series = gradwatch.open().run("job").series(name, **options)
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def test_a_resumed_run_goes_on_after_its_last_step():
    with attempt(config={"lr": 1, "size": 2}, tags=["a"]) as first:
        assert first.step == 0
        first.log({"x": 0})
        first.log({"x": 1})
    with gradwatch.start(resume=first.id, config={"lr": 3}, tags=["b"]) as second:
        assert (second.id, second.name, second.step) == (first.id, "job", 2)
        second.log({"x": 2})
        assert gradwatch.open().run("job").status == "running"
    (run,) = gradwatch.open().runs()
    assert points("x") == points("x", superseded=True) == [(0, 0), (1, 1), (2, 2)]
    assert (run.project, run.config, run.tags) == ("p", {"lr": 3, "size": 2}, ["a", "b"])
    assert [(a.number, a.first_step, a.last_step) for a in run.attempts()] == [(0, 0, 1), (1, 2, 2)]


def test_attempts_that_log_nothing_do_not_move_the_step():
    for _ in range(3):
        with attempt() as run:
            assert run.step == 0


def test_a_rewind_supersedes_every_automatic_series_and_keeps_the_points():
    with attempt() as run:
        for step in range(5000):
            run.log({"train/loss": 5000 - step})
            if step % 1000 == 0:
                run.log({"rare": step})
                run.log_text("sample", "old")
                run.log({"by epoch": 1}, step=step)
    with attempt() as run:
        run.step = 0  # the last assignment before the first step counts
        run.step = 2000
        run.log({"train/loss": 9999})
    view = gradwatch.open().run("job")
    assert points("train/loss") == [*((step, 5000 - step) for step in range(2000)), (2000, 9999)]
    assert points("rare") == [(0, 0), (1000, 1000)]
    assert len(points("by epoch")) == 5
    everything = view.series("train/loss", superseded=True)
    assert (len(everything), everything.superseded.sum()) == (5001, 3000)
    assert everything.values[2000:2002].tolist() == [3000, 9999]
    loss = view.summary()["train/loss"]
    assert (loss.count, loss.best, loss.best_step, loss.last, view.last_step) == (
        2001,
        3001,
        1999,
        9999,
        4000,
    )
    assert (len(view.records("text")), len(view.records("text", superseded=True))) == (2, 5)
    assert view.attempts()[1].rewound_to == 2000


def test_superseded_points_that_share_a_step_stay_in_the_order_logged():
    with attempt(auto_step=False) as run:
        for value in range(5000):  # a chunk ends among the points of step 4
            run.step = value // 1000
            run.log({"x": value})
    with attempt() as run:
        run.step = 4
    assert [value for _, value in points("x", superseded=True)] == list(range(5000))


def test_an_explicit_series_is_superseded_from_its_own_first_new_point():
    with attempt() as run:
        for step in range(4):
            run.log({"a": 0, "b": 0}, step=step)
            run.log_text("t", "old", step=step)
    with attempt() as run:
        run.log({"a": 1}, step=2)
        run.log({"a": 1}, step=0)  # within one attempt nothing is dropped
        run.log_text("t", "new", step=3)
    assert points("a") == [(0, 0), (0, 1), (1, 0), (2, 1)]
    assert len(points("b")) == 4
    assert [r.data["text"] for r in gradwatch.open().run("job").records("text")] == ["old"] * 3 + ["new"]


def test_assigning_after_the_first_step_is_no_rewind():
    with attempt() as run:
        run.log({"x": 0}, step=5)
        run.log({"x": 0})
    with attempt() as run:
        run.log({"x": 1})
        run.step = 0
        run.log({"x": 2})
    assert points("x") == [(0, 2), (5, 0), (6, 0), (7, 1)]


@pytest.mark.parametrize("with_state", [True, False])
def test_a_checkpoint_restores_the_step_and_the_samples_seen(with_state):
    def train(run, iterations):
        for _ in run.batches([np.zeros(10)] * iterations):
            run.log({"x": 1})

    with attempt() as run:
        train(run, 3)
        state = run.state_dict()
        train(run, 4)
    with attempt() as run:
        if with_state:
            run.load_state_dict(state)
        else:
            run.step = 3
        train(run, 2)
    assert [step for step, _ in points("x")] == [0, 1, 2, 3, 4]
    assert points("time/samples_seen")[-1] == (4, 50)


def test_a_checkpoint_rewinds_even_after_something_was_logged():
    with attempt() as run:
        run.log({"x": 0})
        state = run.state_dict()
        run.log({"x": 0, "rare": 0})
    with attempt() as run:
        run.log({"parameters": 7})
        run.load_state_dict(state)
        run.log({"x": 1})
    assert (points("x"), points("rare")) == ([(0, 0), (1, 1)], [])


def test_a_checkpoint_keeps_a_counter_of_environment_steps_exact():
    with attempt(auto_step=False) as run:
        run.step += 128
        run.log({"return": 0})
        state = run.state_dict()
        run.step += 50
        run.log({"return": 0})
    with attempt(auto_step=False) as run:
        run.load_state_dict(state)
        run.step += 128
        run.log({"return": 1})
    assert points("return") == [(128, 0), (256, 1)]


def test_iterations_before_a_resumed_runs_first_log_count_their_samples_once():
    for first in (0, 10):
        with attempt() as run:
            for step, _ in enumerate(run.batches([np.zeros(10)] * (30 - first)), first):
                run.step = step
                time.sleep(0.002)  # the step's work
                if step % 10 == 9:
                    run.log({"x": 1})
        assert points("time/samples_seen")[-1] == (29, 300)


def test_a_notebook_cell_that_is_run_again_takes_over_its_open_run():
    attempt().log({"x": 0})
    with attempt() as run:
        run.log({"x": 1})
    assert points("x") == [(0, 0), (1, 1)]
    assert [a.status for a in gradwatch.open().run("job").attempts()] == ["finished", "finished"]


def test_a_live_run_is_refused_and_a_killed_one_taken_over_at_once():
    process = launch(
        "run = gradwatch.start('p', name='job'); run.log({'x': 0}); run.flush(); print(); input()"
    )
    process.stdout.readline()
    with pytest.raises(gradwatch.ResumeError, match=f"still being written by process {process.pid}"):
        attempt()
    process.kill()
    process.communicate()
    with attempt() as run:
        run.log({"x": 1})
    assert points("x") == [(0, 0), (1, 1)]
    assert [a.status for a in gradwatch.open().run("job").attempts()] == ["killed", "finished"]


def test_a_job_requeued_from_another_machine_supersedes_what_arrives_late():
    process = launch(
        """
        from gradwatch.db import liveness
        liveness._machine = lambda: {"boot": "another", "namespace": "machine"}
        run = gradwatch.start('p', name='job')
        for _ in range(2):
            for _ in range(3):
                run.log({'x': 0})
            run.flush(); print(); input()
        """
    )
    process.stdout.readline()
    with attempt() as run:
        run.step = 2
        run.log({"x": 1})
    process.communicate("\n\n")
    assert points("x") == [(0, 0), (1, 0), (2, 1)]
    assert len(points("x", superseded=True)) == 7
