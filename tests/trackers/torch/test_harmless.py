"""Watching changes nothing, keeps nothing alive, and leaves nothing behind."""

import copy
import gc
import io
import pickle
import random
import warnings
import weakref

import numpy as np
import pytest
import torch
from support.torch_runs import attached_hooks, batches, loss_of, mlp, same_weights, sgd, stored, train, values
from torch import nn

import gradwatch
from gradwatch.trackers.torch.measuring import pending_norms


def random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("autocast", [False, True])
def test_weights_and_random_generators_are_bit_identical_with_and_without_tracking(run, autocast):
    def training(run):
        random.seed(0)
        np.random.seed(0)
        model = mlp(0, nn.BatchNorm1d(16), nn.Dropout(0.3))
        optimizer = torch.optim.AdamW(model.parameters())
        if run is not None:
            run.watch(model, optimizer, every=1)
        for batch in batches(20):
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled=autocast):
                loss = loss_of(model, batch)
            loss.backward()
            optimizer.step()
        if run is not None:
            run.finish()
        return model, random_states()

    (plain, plain_states), (tracked, tracked_states) = training(None), training(run)
    assert same_weights(plain, tracked)
    assert plain_states == tracked_states


def test_model_and_optimizer_can_be_saved_copied_and_scripted_at_any_step(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer, every=1)
    expected = []
    for _ in range(3):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.filterwarnings("ignore", ".*torch.jit")
            torch.save(model, buffer := io.BytesIO())
            assert b"gradwatch" not in buffer.getvalue() + pickle.dumps((model, optimizer))
            assert same_weights(model, torch.jit.script(model))
        twin, twin_optimizer = copy.deepcopy((model, optimizer))
        train(twin, twin_optimizer, 1)
        expected += train(model, optimizer, 1)
    assert values(stored(run), "grad_norm/total") == pytest.approx(expected)


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_finished_run_leaves_no_hook(run, count):
    model = mlp()
    optimizer = sgd(model)
    before = attached_hooks(model, optimizer)
    run.watch(model, optimizer)
    train(model, optimizer, count)
    assert attached_hooks(model, optimizer) > before
    run.finish()
    assert attached_hooks(model, optimizer) == before
    assert "step" not in vars(optimizer)


def test_disabled_run_attaches_nothing(db_path):
    model = mlp()
    optimizer = sgd(model)
    before = attached_hooks(model, optimizer)
    with gradwatch.start(enabled=False) as run:
        run.watch(model, optimizer)
        assert attached_hooks(model, optimizer) == before


def test_open_run_keeps_no_model_alive(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer)
    train(model, optimizer, 2)
    references = [weakref.ref(item) for item in (model, optimizer, *model.parameters())]
    del model, optimizer
    gc.collect()
    assert [reference() for reference in references] == [None] * 6
    assert len(values(stored(run), "grad_norm/total")) == 2


def test_container_made_only_for_the_call_is_still_watched(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(nn.ModuleDict({"net": model}), optimizer, every=1)
    gc.collect()
    expected = train(model, optimizer, 2)
    model.append(nn.Linear(3, 3))
    expected += train(model, optimizer, 1)
    view = stored(run)
    assert values(view, "grad_norm/total") == pytest.approx(expected)
    assert len(values(view, "grad_norm/net/0/weight")) == 3


def test_notebook_cell_run_again_records_each_step_once(run):
    expected, kept = [], []
    for seed in range(2):
        model = mlp(seed)
        optimizer = sgd(model)
        kept.append((model, optimizer))  # as a notebook's output history does
        for _ in range(2):
            run.watch(model, optimizer)
            expected += train(model, optimizer, 2, run)
    view = stored(run)
    assert view.series("grad_norm/total").steps.tolist() == list(range(8))
    assert values(view, "grad_norm/total") == pytest.approx(expected)


def test_second_run_on_the_same_model_is_right_while_the_first_stays_open(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer)
    train(model, optimizer, 2)
    second = gradwatch.start("torch")
    second.watch(model, optimizer)
    expected = train(model, optimizer, 3)
    assert values(stored(second), "grad_norm/total") == pytest.approx(expected)


def test_failure_inside_the_tracker_warns_once_and_training_goes_on(run, monkeypatch, caplog):
    def broken(tensors):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(pending_norms, "norms_by_path", broken)
    plain, tracked = mlp(), mlp()
    optimizer = sgd(tracked)
    run.watch(tracked, optimizer)
    train(tracked, optimizer, 4)
    train(plain, sgd(plain), 4)
    assert same_weights(plain, tracked)
    assert sum("out of memory" in record.getMessage() for record in caplog.records) == 1
    caplog.clear()
