"""The loops that people write: each must give right norms at the right steps."""

import copy
import math

import pytest
import torch
from support.torch_runs import (
    batches,
    close_to,
    evidence,
    gradient_norm,
    loss_of,
    mlp,
    norm,
    same_weights,
    sgd,
    steps,
    stored,
    train,
    values,
)
from torch import nn
from torch.utils.checkpoint import checkpoint as recomputed

import gradwatch


@pytest.mark.parametrize("place", ["before backward", "before step", "after step"])
def test_rare_logs_share_the_step_of_their_iteration(run, place):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer)
    for index, batch in enumerate(batches(7)):
        for moment, action in (
            ("before backward", loss_of(model, batch).backward),
            ("before step", optimizer.step),
            ("after step", optimizer.zero_grad),
        ):
            # Before the backward pass, only a name logged in every iteration can tell one from the next.
            if moment == place and (index % 3 == 0 or place == "before backward"):
                run.log({"index": index})
            action()
    view = stored(run)
    assert steps(view, "index") == values(view, "index")
    assert steps(view, "grad_norm/total") == list(range(7))


def test_loop_with_its_own_counter_and_accumulation(run):
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters())
    run.watch(model, optimizer, every=5)
    clipped, unclipped = [], []
    for iteration in range(102, 112):
        run.step = iteration
        for batch in batches(3, seed=iteration):
            (loss_of(model, batch) / 3).backward()
        unclipped.append(gradient_norm(model))
        run.log({"grad_norm/unclipped": nn.utils.clip_grad_norm_(model.parameters(), 0.05)})
        clipped.append(gradient_norm(model))
        optimizer.step()
        optimizer.zero_grad()
    view = stored(run)
    assert steps(view, "grad_norm/total") == steps(view, "grad_norm/unclipped") == list(range(102, 112))
    assert values(view, "grad_norm/total") == close_to(clipped) == [0.05] * 10
    assert values(view, "grad_norm/unclipped") == close_to(unclipped)
    assert steps(view, "grad_norm/0/weight") == [102, 105, 110]
    fact = view.facts()["gradients"]
    assert (fact["clipping"], fact["accumulation"]) == ("after", 3)


def test_accumulation_counts_one_step_for_each_optimizer_step(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer)
    expected = []
    for index, batch in enumerate(batches(12)):
        loss_of(model, batch).backward()
        if index % 4 == 3:
            expected.append(gradient_norm(model))
            optimizer.step()
            optimizer.zero_grad()
    view = stored(run)
    assert steps(view, "grad_norm/total") == [0, 1, 2]
    assert values(view, "grad_norm/total") == close_to(expected)


def test_reinforcement_learning_is_counted_in_environment_steps(db_path):
    model = mlp()
    optimizer = sgd(model)
    run = gradwatch.start("ppo", auto_step=False)
    run.watch(model, optimizer, every=4)
    expected = []
    for environment_steps in (128, 256, 384):
        run.step = environment_steps
        expected += train(model, optimizer, 3)
    view = stored(run)
    assert steps(view, "grad_norm/total") == [128] * 3 + [256] * 3 + [384] * 3
    assert values(view, "grad_norm/total") == close_to(expected)
    assert steps(view, "grad_norm/0/weight") == [128, 256, 384]


def test_resume_from_a_checkpoint_gives_the_curve_of_an_unbroken_run(db_path):
    def attempt(checkpoint, stop):
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters())
        run = gradwatch.start("resume", name="job", resume=True)
        run.watch(model, optimizer, every=2)
        if checkpoint:
            for part, state in zip((model, optimizer, run), checkpoint, strict=True):
                part.load_state_dict(state)
        saved, norms = None, []
        for index in range(4 if checkpoint else 0, stop):
            norms += train(model, optimizer, 1, run)
            if index == 3:
                saved = copy.deepcopy([part.state_dict() for part in (model, optimizer, run)])
        return stored(run), saved, norms

    _, checkpoint, first = attempt(None, 7)
    view, _, second = attempt(checkpoint, 9)
    assert second[:3] == first[4:]
    assert steps(view, "grad_norm/total") == list(range(9))
    assert values(view, "grad_norm/total") == close_to(first[:4] + second)
    assert steps(view, "update_ratio/0/weight") == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("unscale", [False, True])
def test_loss_scaling_is_undone_and_a_skipped_step_shifts_nothing(run, fused, unscale):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
    run.watch(model, optimizer, every=1)
    expected = []
    for index, batch in enumerate(batches(5)):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        if index != 2:
            expected.append(norm(*torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)))
        scaler.scale(loss * (math.inf if index == 2 else 1)).backward()
        if unscale:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        run.log({"train/loss": loss})
    view = stored(run)
    assert steps(view, "train/loss") == [0, 1, 2, 3, 4]
    assert steps(view, "grad_norm/total") == steps(view, "update_ratio/0/weight") == [0, 1, 3, 4]
    assert values(view, "grad_norm/total") == close_to(expected)
    assert max(view.records("histogram", name="gradients/2/bias")[0].data["edges"]) < expected[0]
    assert evidence(view, "non_finite") == []


@pytest.mark.parametrize("part", ["model", "whole step"])
def test_compiled_training_is_recorded_unchanged_and_compiles_no_more_often(run, part):
    def training(run):
        torch.compiler.reset()
        graphs, norms = [], []

        def backend(graph, inputs):
            graphs.append(graph)
            return graph.forward

        model = mlp()
        optimizer = torch.optim.Adam(model.parameters())
        forward = torch.compile(model, backend=backend, fullgraph=True) if part == "model" else model

        def step(batch):
            loss_of(forward, batch).backward()
            optimizer.step()

        if run is not None:
            run.watch(forward, optimizer, every=2)
        step = torch.compile(step, backend=backend) if part == "whole step" else step
        for batch in batches(5):
            optimizer.zero_grad()
            step(batch)
            norms.append(gradient_norm(model))
        return model, norms, len(graphs)

    plain, expected, compilations = training(None)
    tracked, _, tracked_compilations = training(run)
    view = stored(run)
    assert same_weights(plain, tracked)
    assert tracked_compilations == compilations > 0
    assert values(view, "grad_norm/total") == close_to(expected)
    assert steps(view, "grad_norm/0/weight") == [0, 2, 4]


def test_hand_written_updates_are_read_after_each_backward_pass(run):
    model = mlp()
    run.watch(dict(model.named_parameters()), every=1)
    norms, ratios = [], []
    for batch in batches(3):
        loss_of(model, batch).backward()
        norms.append(gradient_norm(model))
        ratios.append(0.1 * norm(model[0].weight.grad) / norm(model[0].weight))
        for parameter in model.parameters():
            parameter.data -= 0.1 * parameter.grad
            parameter.grad = None
    view = stored(run)
    assert values(view, "grad_norm/total") == close_to(norms)
    assert values(view, "update_ratio/0/weight") == pytest.approx(ratios, rel=1e-4)
    assert view.facts()["gradients"]["clipping"] == "before"


def test_lazy_model_with_no_optimizer_is_read_from_its_first_pass(run):
    model = nn.LazyLinear(3)
    run.watch(model)
    expected = []
    for batch in batches(3):
        model.zero_grad()
        loss_of(model, batch).backward()
        expected.append(gradient_norm(model))
    assert values(stored(run), "grad_norm/total") == close_to(expected)


@pytest.mark.parametrize("calls", [1, 2])
def test_reentrant_checkpoints_are_part_of_one_backward_pass(run, calls):
    model = mlp()
    run.watch(model)
    expected = []
    for x, _ in batches(3):
        model.zero_grad()
        hidden = model[0](x)
        sum(recomputed(model[1:], hidden, use_reentrant=True).sum() for _ in range(calls)).backward()
        expected.append(gradient_norm(model))
    assert values(stored(run), "grad_norm/total") == close_to(expected)


@pytest.mark.parametrize("form", ["mapping", "named pairs", "pairs of a watched model", "and an optimizer"])
def test_functional_gradients_give_the_same_series(run, form):
    model = mlp()
    model.unused = nn.Parameter(torch.ones(2))
    named = dict(model.named_parameters())
    optimizer = sgd(model) if form == "and an optimizer" else None
    if form not in ("mapping", "named pairs"):
        run.watch(model, optimizer, every=1)
    totals, firsts = [], []
    for x, _ in batches(3):
        loss = torch.func.functional_call(model, named, (x,)).square().mean()
        gradients = torch.autograd.grad(loss, list(named.values()), allow_unused=True)
        if form == "mapping":
            run.log_gradients(dict(zip(named, gradients, strict=True)))
        else:
            run.log_gradients(
                zip(gradients, named.items() if form == "named pairs" else named.values(), strict=True)
            )
        totals.append(norm(*gradients[1:]))
        firsts.append(norm(gradients[1]))
        if optimizer:
            for parameter, gradient in zip(named.values(), gradients, strict=True):
                parameter.grad = gradient
            optimizer.step()
    view = stored(run)
    assert steps(view, "grad_norm/total") == [0, 1, 2]
    assert values(view, "grad_norm/total") == close_to(totals)
    assert values(view, "grad_norm/0/weight") == close_to(firsts)
    assert view.records("gradient_state")[0].data["missing"] == ["unused"]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda run, m: run.watch(m.parameters()), TypeError, "`model`, but got generator"),
        (lambda run, m: run.watch(sgd(m), m), TypeError, "`model`, but got SGD"),
        (lambda run, m: run.watch(m, "adam"), TypeError, "`optimizer`, but got str"),
        (lambda run, m: run.watch({"w": m[0].weight, "lr": 0.1}), TypeError, "'lr' is float"),
        (lambda run, m: run.watch(m, every=0), ValueError, "`every`.*got 0"),
        (lambda run, m: run.watch(m, name=""), ValueError, "`name`"),
        (lambda run, m: run.log_gradients(list(m.parameters())), TypeError, "zip"),
        (lambda run, m: run.log_gradients([("w", m[0].weight)]), TypeError, "got str.*order"),
        (lambda run, m: run.log_gradients([(m[0].weight, None)]), TypeError, "got NoneType.*order"),
        (lambda run, m: run.log_gradients([]), ValueError, "only once"),
    ],
)
def test_bad_input_is_named(run, call, error, words):
    with pytest.raises(error, match=words):
        call(run, mlp())
