"""What findings are told about mistakes that are really made, and about their healthy twins."""

import math

import pytest
import torch
from support.torch_runs import batches, evidence, loss_of, mlp, sgd, stored, train
from torch import nn


def watched(run, model):
    optimizer = sgd(model, 0.01)
    run.watch(model, optimizer)
    return optimizer


@pytest.mark.parametrize("normalized", [False, True])
def test_input_scale_is_that_of_the_training_batch(run, normalized):
    model = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(8) if normalized else nn.Identity(), nn.Linear(8, 3))
    optimizer = watched(run, model)
    x = 3000 + 500 * batches(1)[0][0]
    for _ in range(2):
        with torch.no_grad():
            model(x / 1000)
        model(x).mean().backward()
        optimizer.step()
    (item,) = evidence(stored(run), "input_scale")
    assert (item["layer"], item["normalized"]) == ("1" if normalized else "2", normalized)
    expected = x.mean().item(), x.std(correction=0).item(), x.max().item()
    assert (item["mean"], item["std"], item["max_abs"]) == pytest.approx(expected)


def test_tokens_and_transformed_inputs_have_no_scale(run):
    model = nn.Sequential(nn.Embedding(5000, 4), nn.Linear(4, 3))
    optimizer = watched(run, model)
    for step in range(3):
        if step == 2:
            torch.vmap(model[1])(torch.ones(2, 4))
        model(torch.tensor([4999])).sum().backward()
        optimizer.step()
    assert evidence(stored(run), "input_scale") == []


@pytest.mark.parametrize(
    ("clear", "cleared"),
    [
        (lambda model: None, False),
        (lambda model: model.zero_grad(), True),
        (lambda model: model.zero_grad(set_to_none=False), True),
        (lambda model: [p.grad.data.zero_() for p in model.parameters()], True),
    ],
)
@pytest.mark.parametrize("accumulation", [1, 3])
def test_uncleared_gradients_are_told_from_accumulation(run, clear, cleared, accumulation):
    model = mlp()
    optimizer = watched(run, model)
    for _ in range(9):
        for batch in batches(accumulation):
            loss_of(model, batch).backward()
        optimizer.step()
        clear(model)
    view = stored(run)
    found = [(item["step"], item["cleared"]) for item in evidence(view, "gradients_cleared")]
    assert found == [(step, cleared) for step in (1, 2, 3, 4, 8)]
    assert view.facts()["gradients"]["accumulation"] == accumulation


def test_layers_left_out_of_the_optimizer_do_not_count_as_uncleared(run):
    model = mlp()
    optimizer = sgd(model[2])
    run.watch(model, optimizer)
    train(model, optimizer, 5)
    found = [(item["path"], item["cleared"]) for item in evidence(stored(run), "gradients_cleared")]
    assert found == [("2/weight", True)] * 4


@pytest.mark.parametrize(("backward", "count"), [(True, 10), (True, 40), (False, 40)])
def test_optimizer_that_never_steps(run, backward, count):
    model = mlp()
    optimizer = watched(run, model)
    for batch in batches(count):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        if backward:
            loss.backward()
        run.log({"train/loss": loss})
    view = stored(run)
    last = evidence(view, "optimizer_idle")[-1]
    assert (last["optimizer_steps"], last["backward_passes"]) == (0, count if backward else 0)
    assert last["steps"] >= count // 2
    assert last["weights_changed"] is (False if backward else None)
    assert view.records("parameters")


def test_long_accumulation_is_noted_as_idle_only_before_its_first_step(run):
    model = mlp()
    optimizer = watched(run, model)
    for _ in range(3):
        for batch in batches(20):
            loss_of(model, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert [item["optimizer_steps"] for item in evidence(stored(run), "optimizer_idle")] == [0]


def test_optimizer_is_not_idle_while_its_gradients_are_logged_by_hand(run):
    model = mlp()
    optimizer = watched(run, model)
    for batch in batches(20):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        run.log_gradients({name: p.grad.clone() for name, p in model.named_parameters()})
        optimizer.step()
    view = stored(run)
    assert evidence(view, "optimizer_idle") == []
    assert view.series("grad_norm/total").steps.tolist() == list(range(20))


def test_new_optimizer_that_is_not_watched_gets_a_warning(run, caplog):
    model = mlp()
    optimizer = watched(run, model)
    train(model, optimizer, 2)
    train(model, sgd(model), 40)
    assert evidence(stored(run), "optimizer_idle")[0]["weights_changed"] is True
    assert caplog.text.count("call run.watch() with it") == 1
    caplog.clear()


@pytest.mark.parametrize(
    ("between", "reset"),
    [
        (lambda layer: layer.reset_parameters(), True),
        (lambda layer: layer.weight.data.normal_(0, 0.1), True),
        (lambda layer: setattr(layer.weight, "data", torch.randn_like(layer.weight)), True),
        (lambda layer: layer.weight.data.clamp_(-0.01, 0.01), False),
        (lambda layer: layer.weight.data.mul_(0.9), False),
    ],
)
def test_reset_is_caught_at_its_step_and_clipping_is_not_one(run, between, reset):
    model = mlp()
    optimizer = watched(run, model)
    for _ in range(3):
        between(model[0])
        train(model, optimizer, 13)
    found = [(item["step"], list(item["cosines"])) for item in evidence(stored(run), "weights_reset")]
    assert found == ([(13, ["0/weight"]), (26, ["0/weight"])] if reset else [])


class Forgetful(nn.Module):
    def __init__(self, assign):
        super().__init__()
        self.body = nn.Linear(8, 8)
        self.assign = assign
        self.helpers = [nn.Linear(8, 8)]  # outside the model, but not made anew

    def forward(self, x):
        head = nn.Linear(8, 3)
        if self.assign:
            self.head = head
        return head(self.helpers[0](self.body(x)))


def test_layer_made_in_each_call_is_noticed(run):
    model = Forgetful(assign=False)
    train(model, watched(run, model), 3)
    assert [item["layers"] for item in evidence(stored(run), "transient_layers")] == [["Linear"]] * 2


def test_layer_assigned_in_each_call_is_noticed_without_flooding(run):
    model = Forgetful(assign=True)
    train(model, watched(run, model), 40)
    view = stored(run)
    found = evidence(view, "parameters_replaced")
    assert [item["occurrence"] for item in found] == [1, 2, 3, 4, 5, 6, 7, 8, 16, 32]
    assert found[0]["paths"] == ["head/weight", "head/bias"]
    assert len(view.records("parameters")) == 1


def test_first_non_finite_layer_is_the_one_nearest_the_source(run):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 3))
    optimizer = watched(run, model)
    train(model, optimizer, 2)
    optimizer.zero_grad()
    # The root of 0 is finite, and its slope is not.
    model[2]((model[:2](batches(1)[0][0]) * 0).sqrt()).sum().backward()
    optimizer.step()
    view = stored(run)
    (item,) = evidence(view, "non_finite")
    assert (item["step"], item["origin"], item["count"], item["of"]) == (2, "1/bias", 4, 6)
    assert math.isnan(view.series("grad_norm/total").values[2])


@pytest.mark.parametrize("how", ["watched", "not watched", "compiled"])
@pytest.mark.parametrize("training", [False, True])
def test_layers_in_training_mode_during_validation(run, training, how):
    model = mlp(0, nn.BatchNorm1d(16), nn.Dropout(0.5), nn.Dropout(0.0))
    if how != "not watched":
        run.watch(model, sgd(model))
    forward = torch.compile(model, backend="eager") if how == "compiled" else model
    model.train(training)
    forward(batches(1)[0][0])
    with torch.no_grad(), run.validation("multiclass") as validation:
        for x, y in batches(2):
            validation.update(forward(x), y)
    (item,) = evidence(stored(run), "training_mode")
    assert item["layers"] == ({"2": "BatchNorm1d", "3": "Dropout"} if training else {})
    assert item["observed"] is (how != "compiled")


def test_model_that_takes_no_part_in_a_validation_may_stay_in_training_mode(run):
    student, critic = mlp(0, nn.Dropout()), mlp(1, nn.Dropout())
    run.watch(student, name="student")
    run.watch(critic, name="critic")
    ((x, y),) = batches(1)
    with run.validation("multiclass") as validation:
        logits = student.eval()(x)
        student.train()
        validation.update(logits, y)
    assert [item["count"] for item in evidence(stored(run), "training_mode")] == [0]
