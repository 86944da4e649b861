"""Evaluating a checkpoint rewinds nothing, and does not pass for the last step's result."""

import copy

import pytest
from support.torch_runs import mlp, sgd, steps, stored, train, values

import gradwatch


def validate(run, loss, **options):
    with run.validation(None, **options) as validation:
        validation.update(loss=loss, count=1)


def trained():
    """A finished run of nine steps, and its state after the third."""
    with gradwatch.start(name="job") as run:
        for step in range(9):
            run.log({"train/loss": 9 - step})
            if step % 3 == 2:
                validate(run, float(step))
                run.log_text("sample", "old")
            if step == 2:
                state = run.state_dict()
    return state


@pytest.mark.parametrize("way", ["state", "assignment", "step argument", "nothing"])
def test_a_resumed_run_that_only_evaluates_keeps_its_curves(way):
    state = trained()
    for loss in (50.0, 60.0):
        with gradwatch.start(name="job", resume=True) as run:
            if way == "state":
                run.load_state_dict(state)
            elif way == "assignment":
                run.step = 2
            step = 2 if way == "step argument" else None
            run.flush()
            validate(run, loss, step=step)
            validate(run, loss + 1, scope="test", step=step)
            run.log_text("sample", "new", step)
    view = stored(run)
    assert values(view, "train/loss") == list(range(9, 0, -1))
    assert steps(view, "val/loss") == values(view, "val/loss") == [2, 5, 8]
    assert (values(view, "checkpoint/val/loss"), values(view, "test/loss")) == ([50, 60], [51, 61])
    assert view.record_steps("validation")["val"] == view.record_steps("text")["sample"][:3] == [2, 5, 8]


def test_a_metric_of_its_own_is_no_training_either():
    state = trained()
    with gradwatch.start(name="job", resume=True) as run:
        run.load_state_dict(state)
        run.log({"bleu": 31})
    view = stored(run)
    assert (len(values(view, "train/loss")), values(view, "bleu")) == (9, [31])


def test_with_a_watched_model_an_evaluation_may_measure_the_training_set_too():
    trained()
    with gradwatch.start(name="job", resume=True) as run:
        model = mlp()
        run.watch(model, sgd(model))
        run.log({"train/loss": 40, "val/loss": 50}, step=2)
    view = stored(run)
    assert (len(values(view, "train/loss")), values(view, "val/loss")) == (9, [2, 5, 8])
    assert (steps(view, "checkpoint/train/loss"), values(view, "checkpoint/val/loss")) == ([2], [50])


def test_training_after_it_rewinds_and_keeps_the_result_on_the_curve():
    state = trained()
    with gradwatch.start(name="job", resume=True) as run:
        validate(run, 50.0, step=3)
        run.load_state_dict(state)
        run.log({"train/loss": 0})
    view = stored(run)
    assert values(view, "train/loss") == [9, 8, 7, 0]
    assert (steps(view, "val/loss"), values(view, "val/loss")) == ([2, 3], [2, 50])
    assert view.record_steps("validation")["val"] == [2, 3]


def test_a_run_that_logs_only_validation_goes_on_as_usual():
    for _ in range(2):
        with gradwatch.start(name="job", resume=True) as run:
            validate(run, 1.0)
            validate(run, 1.0)
    assert steps(stored(run), "val/loss") == [0, 1, 2, 3]


@pytest.mark.parametrize("swaps_from", [0, 1, 3])
def test_weights_loaded_after_training_are_told_from_an_average_that_is_swapped_in(swaps_from):
    run, model = gradwatch.start(), mlp()
    optimizer, best = sgd(model), copy.deepcopy(model.state_dict())
    run.watch(model, optimizer)
    for epoch in range(3):
        train(model, optimizer, 2, run)
        if epoch >= swaps_from:
            model.load_state_dict(best)
        validate(run, float(epoch))
    if swaps_from == 3:
        model.load_state_dict(best)
        validate(run, 50.0)
    view = stored(run)
    assert (steps(view, "val/loss"), values(view, "val/loss")) == ([1, 3, 5], [0, 1, 2])
    assert swaps_from < 3 or values(view, "checkpoint/val/loss") == [50]
