"""Each optimizer step is read once, however the optimizer is called, wrapped or found."""

import pytest
import torch
from support.torch_runs import (
    batches,
    close_to,
    gradient_norm,
    loss_of,
    mlp,
    sgd,
    steps,
    stored,
    train,
    values,
)


@pytest.mark.parametrize("by_keyword", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.LBFGS, torch.optim.Adam])
def test_closure_is_read_once_at_the_weights_that_the_step_starts_from(run, kind, by_keyword):
    model = mlp()
    optimizer = kind(model.parameters(), lr=0.1)
    run.watch(model, optimizer)
    expected = []
    for batch in batches(3):
        seen = []

        def closure(batch=batch, seen=seen):
            optimizer.zero_grad()
            loss = loss_of(model, batch)
            loss.backward()
            seen.append((loss, gradient_norm(model)))
            return loss

        loss = optimizer.step(closure=closure) if by_keyword else optimizer.step(closure)
        assert loss is seen[0][0]
        run.log({"train/loss": loss})
        expected.append(seen[0][1])
    view = stored(run)
    assert steps(view, "grad_norm/total") == steps(view, "train/loss") == [0, 1, 2]
    assert values(view, "grad_norm/total") == close_to(expected)


class Halving(torch.optim.SGD):
    """Changes the gradients in place, and then calls a step that runs the hooks again."""

    def step(self, closure=None):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad /= 2
        return super().step(closure)


class Wrapping:
    def __init__(self, parameters, lr):
        self.inner = torch.optim.SGD(parameters, lr=lr)

    def step(self):
        self.inner.step()

    def zero_grad(self):
        self.inner.zero_grad()


@pytest.mark.parametrize("kind", [Halving, Wrapping])
def test_subclassed_and_wrapping_optimizers_count_once(run, kind):
    model = mlp()
    sgd(model)  # makes torch put hooks around the base class's step too
    optimizer = kind(model.parameters(), lr=0.1)
    run.watch(model, optimizer)
    expected = train(model, optimizer, 3)
    assert values(stored(run), "grad_norm/total") == close_to(expected)


def test_recording_goes_on_after_a_step_that_raised(run):
    def interrupted():
        raise KeyboardInterrupt

    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer)
    with pytest.raises(KeyboardInterrupt):
        optimizer.step(interrupted)
    expected = train(model, optimizer, 2)
    assert values(stored(run), "grad_norm/total") == close_to(expected)


def test_optimizer_is_found_when_left_out_and_when_made_anew(run):
    model = mlp()
    run.watch(model)
    expected = []
    for rate in (0.1, 0.01):
        expected += train(model, sgd(model, rate), 2)
    view = stored(run)
    assert steps(view, "grad_norm/total") == [0, 1, 2, 3]
    assert values(view, "grad_norm/total") == close_to(expected)
    assert values(view, "optim/lr") == [0.1, 0.1, 0.01, 0.01]


def test_optimizer_made_after_watching_is_found_beside_an_older_one(run):
    model = mlp()
    older = sgd(model, 0.5)
    run.watch(model)
    expected = train(model, sgd(model, 0.25), 2) + train(model, older, 1)
    view = stored(run)
    assert values(view, "grad_norm/total") == close_to(expected)
    assert values(view, "optim/lr") == [0.25, 0.25, 0.5]


@pytest.mark.parametrize("order", [(0, 2), (2, 0)])
def test_found_optimizers_are_numbered_in_the_models_order(run, order):
    model = mlp()
    optimizers = {index: sgd(model[index], lr=1 + index) for index in order}
    run.watch(model)
    loss_of(model, batches(1)[0]).backward()
    for optimizer in optimizers.values():
        optimizer.step()
    view = stored(run)
    assert [values(view, f"optim/optimizer_{number}/lr") for number in (0, 1)] == [[1], [3]]


@pytest.mark.parametrize("whole_first", [False, True])
def test_found_optimizers_that_overlap_stand_for_one(run, whole_first):
    model = mlp()
    parts = [model, model[0], model[2]]
    optimizers = {part: sgd(part) for part in (parts if whole_first else parts[::-1])}
    run.watch(model)
    expected = train(model, optimizers[model], 2)
    assert values(stored(run), "grad_norm/total") == close_to(expected)
