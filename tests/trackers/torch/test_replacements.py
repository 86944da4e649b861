"""The tensors that `watch` has hooked are no longer the ones that train."""

import copy
import gc

import pytest
import torch
from support.torch_runs import attached_hooks, mlp, sgd, steps, stored, train, values


def test_parameters_replaced_before_the_optimizer_is_made_are_followed(run):
    model = mlp()
    before = attached_hooks(model)
    run.watch(model)
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    other = mlp(1)
    train(other, sgd(other), 2)
    norms = train(model, sgd(model), 3)
    view = stored(run)
    assert values(view, "grad_norm/total") == pytest.approx(norms)
    assert (steps(view, "grad_norm/total"), attached_hooks(model)) == ([0, 1, 2], before)


def test_a_new_optimizer_for_other_layers_is_found_when_the_old_ones_are_frozen(run):
    model, norms = mlp(), []
    for stage, (trained, frozen) in enumerate([(model[2], model[0]), (model[0], model[2])]):
        gc.collect()
        model.zero_grad()
        trained.requires_grad_(True)
        frozen.requires_grad_(False)
        optimizer = sgd(trained)
        if not stage:
            run.watch(model, optimizer)
        norms += train(model, optimizer, 3)
        del optimizer
    view = stored(run)
    assert values(view, "grad_norm/total") == pytest.approx(norms)
    assert steps(view, "grad_norm/total") == list(range(6))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_loop_that_rebinds_its_tensors_is_told_what_to_do(run, caplog, in_place):
    weights = {"w": torch.ones(3, requires_grad=True)}
    run.watch(weights)
    for _ in range(3):
        weights["w"].square().sum().backward()
        updated = (weights["w"] - 0.1 * weights["w"].grad).detach()
        if in_place:
            weights["w"].data, weights["w"].grad = updated, None
        else:
            weights["w"] = updated.requires_grad_()
    run.finish()
    assert caplog.text.count("run.log_gradients() at each step") == (not in_place)
