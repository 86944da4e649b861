"""What the tracker asks of a CUDA device, against a stand-in. `test_real_gpu.py` asks a real one."""

import time

import numpy as np
import pytest
import torch
from support.cuda import Card
from support.torch_runs import (
    batches,
    close_to,
    gradient_norm,
    loss_of,
    mlp,
    norm,
    same_weights,
    sgd,
    steps,
    stored,
    values,
)
from torch import nn

import gradwatch
from gradwatch.trackers.recording import clock, lifecycle
from gradwatch.trackers.recording.devices import pinned
from gradwatch.trackers.recording.torch_transfer import Transfer
from gradwatch.trackers.torch.measuring import snapshot

COMPARED = ("train/", "grad_norm/", "weight_norm/", "update_ratio/", "optim/")


@pytest.fixture
def card(monkeypatch):
    return Card(monkeypatch)


def iteration(model, optimizer, batch, run, clip=True):
    optimizer.zero_grad()
    loss = loss_of(model, batch)
    loss.backward()
    if clip:
        nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=False)
    optimizer.step()
    run.log({"train/loss": loss})


def on_the_cpu(count, clip=True):
    """The same training with no device: what every stored number must equal."""
    with gradwatch.start("reference") as run:
        model = mlp()
        optimizer = sgd(model)
        run.watch(model, optimizer, every=3)
        for batch in batches(count):
            iteration(model, optimizer, batch, run, clip)
    return model, gradwatch.open().run(run.id)


def assert_same_series(view, reference, scopes=COMPARED):
    names = [name for name in reference.names() if name.startswith(scopes)]
    assert names == [name for name in view.names() if name.startswith(scopes)] != []
    for name in names:
        assert steps(view, name) == steps(reference, name), name
        assert values(view, name) == close_to(values(reference, name)), name


@pytest.mark.parametrize("clip", [False, True])
def test_no_step_waits_and_every_number_arrives(run, card, clip):
    plain, reference = on_the_cpu(14, clip)
    model = mlp()
    optimizer = sgd(model)
    with card:
        run.watch(model, optimizer, every=3)
        for step, batch in enumerate(batches(14)):
            card.stalled = step % 5 < 4
            if not card.stalled:
                card.catch_up()
                time.sleep(0.06)  # so that buffers come back, and are used again
            iteration(model, optimizer, batch, run, clip)
        card.catch_up()
    view = stored(run)
    assert card.waits == [] and same_weights(plain, model)
    assert_same_series(view, reference, (*COMPARED, "dead_units/"))
    histograms = [[r.data for r in v.records("histogram", "weights/0/weight")] for v in (view, reference)]
    assert histograms[0] == histograms[1] != []


def test_pinned_memory_is_lent_again_only_once_its_copy_has_arrived_and_is_unused(card):
    def send(number):
        return Transfer([torch.full((3, 2), number), torch.full((0,), 0.5), torch.full((5,), -number)[::2]])

    with card:
        card.stalled = True
        send(1)  # which nobody waits for
        card._queued, abandoned = [], card._queued
        second = send(2)
        card._queued += abandoned
        assert not second.ready()
        card.catch_up()
        kept, blocks = second.arrays(), len(pinned._blocks)
        del second, abandoned
        for number in range(3, 9):
            assert send(number).arrays()[2].tolist() == [-number] * 3
    assert [array.tolist() for array in kept] == [[[2, 2]] * 3, [], [-2] * 3]
    assert len(pinned._blocks) == blocks


def test_a_sparse_gradient_is_summed_without_a_wait(run, card):
    table = nn.Embedding(6, 4, sparse=True)
    optimizer = sgd(table)
    with card:
        run.watch(table, optimizer)
        table(torch.tensor([5, 1, 5, 0, 1, 5])).sin().sum().backward()
        optimizer.step()
    assert card.waits == []
    assert values(stored(run), "grad_norm/total") == close_to([norm(table.weight.grad)])


@pytest.mark.parametrize("exact", [True, False])
def test_a_sample_takes_under_two_percent_of_the_cards_memory(run, card, monkeypatch, exact):
    if not exact:
        monkeypatch.setattr(snapshot, "EXACT_DEVICE_BYTES", 1000)
    layers = [nn.Conv2d(256, 256, 3, padding=1) for _ in range(8)]
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    optimizer, weights = sgd(model), [p.detach().clone() for p in model.parameters()]
    with card:
        run.watch(model, optimizer)
        model(torch.randn(2, 256, 2, 2)).square().mean().backward()
        optimizer.step()
    in_use = 2 * sum(weight.nbytes for weight in weights)  # with their gradients
    assert 0 < card.tracker_peak < 0.02 * in_use
    view = stored(run)
    moved = norm(*(p - weight for p, weight in zip(model.parameters(), weights, strict=True)))
    assert values(view, "update_ratio/total") == pytest.approx(
        [moved / norm(*weights)], rel=1e-5 if exact else 0.02
    )
    assert view.facts()["gradients"]["estimated_updates"] is not exact


@pytest.mark.parametrize("warm_up", [0, 2])
@pytest.mark.parametrize("clip", [False, True])
def test_a_captured_step_is_recorded_at_each_replay(run, card, warm_up, clip):
    plain, reference = on_the_cpu(10, clip)
    model, data = mlp(), batches(10)
    optimizer, static = sgd(model), [tensor.clone() for tensor in data[0]]
    with card:
        run.watch(model, optimizer, every=3)
        for batch in data[:warm_up]:
            iteration(model, optimizer, batch, run, clip)
        with card.capture() as graph:
            iteration(model, optimizer, static, run, clip)
        for batch in data[warm_up:]:
            for target, source in zip(static, batch, strict=True):
                target.copy_(source)
            graph.replay()
    view = stored(run)
    assert card.waits == [] and same_weights(plain, model)
    assert_same_series(view, reference)
    assert [finding for finding in view.findings() if finding.severity != "info"] == []


def test_a_graph_of_backward_and_clipping_goes_with_a_step_outside_it(run, card):
    _, reference = on_the_cpu(8)
    model, data = mlp(), batches(8)
    optimizer, static = sgd(model), [tensor.clone() for tensor in data[0]]
    with card:
        run.watch(model, optimizer, every=3)
        iteration(model, optimizer, data[0], run)
        optimizer.zero_grad()
        with card.capture() as graph:
            (loss := loss_of(model, static)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=False)
        for batch in data[1:]:
            for target, source in zip(static, batch, strict=True):
                target.copy_(source)
            graph.replay()
            optimizer.step()
            run.log({"train/loss": loss})
    assert_same_series(stored(run), reference)


def test_a_graph_of_two_steps_gives_two_points_and_no_false_update(run, card):
    _, reference = on_the_cpu(2)
    model, data = mlp(), batches(2)
    optimizer = sgd(model)
    with card:
        run.watch(model, optimizer, every=3)
        with card.capture() as graph:
            for batch in data:
                iteration(model, optimizer, batch, run)
        graph.replay()
    view = stored(run)
    assert_same_series(view, reference, ("train/", "grad_norm/"))
    assert "update_ratio/total" not in view.names()


def test_a_graph_outlives_its_run(run, card):
    methods, count = dict(vars(torch.cuda.CUDAGraph)), torch.zeros(())
    with card:
        with card.capture() as graph:
            run.log({"count": count.add_(1), "constant": 5.0})
        graph.replay(), graph.replay()
    view = stored(run)
    graph.replay()
    assert (values(view, "count"), values(view, "constant"), count.item()) == ([1, 2], [5], 3)
    assert dict(vars(torch.cuda.CUDAGraph)) == methods


def test_a_device_side_assert_keeps_the_curve_and_ends_the_run_at_once(card, monkeypatch):
    monkeypatch.setattr(lifecycle, "_DEVICE_WAIT", 1e5)  # as for a card that is only busy
    model, norms = mlp(), []
    optimizer = sgd(model)
    with pytest.raises(RuntimeError, match="assert"), gradwatch.start(name="r") as run, card:
        run.watch(model, optimizer)
        for step, batch in enumerate(batches(9)):
            card.stalled = step >= 5  # the host hears of it some steps later
            if step == 7:
                card.failure = RuntimeError("CUDA error: device-side assert triggered")
                run.log({"train/loss": batch[0][0, 0], "on_the_host": 1.0})
            iteration(model, optimizer, batch, run, clip=False)
            norms.append(gradient_norm(model))
    view = gradwatch.open().run("r")
    assert values(view, "grad_norm/total") == close_to(norms[:5]) and steps(view, "train/loss") == [*range(5)]
    assert values(view, "on_the_host") == [1.0]
    assert "CUDA_LAUNCH_BLOCKING" in view.findings()[0].message


@pytest.mark.parametrize(
    ("loading", "blocks", "step", "wait"),
    [(0.0, True, 0.06, 0.0), (0.02, False, 0.06, 0.0), (0.1, False, 0.1, 0.04), (0.05, True, 0.11, 0.05)],
    ids=["a blocking copy", "a loader that keeps up", "a starved card", "loading after a wait"],
)
def test_step_time_and_input_wait_are_the_cards(run, card, monkeypatch, loading, blocks, step, wait):
    monkeypatch.setattr(clock, "now", lambda: card.now)

    def loader():
        for _ in range(12):
            card.now = (max(card.now, card.free_at) if blocks else card.now) + loading
            yield [0] * 8

    for index, _ in enumerate(run.batches(loader())):
        card.work(0.06)
        card.now += 1e-6
        run.log({"train/loss": 1.0})
        if index == 7:
            with run._recorder.steps.paused():  # a validation, which begins by waiting for the last step
                card.work(5)
                card.now = card.free_at - (0 if blocks else loading)
    card.now += 100
    view = stored(run)
    times, waits = (np.array(values(view, f"time/{name}")) for name in ("step", "data_wait"))
    usual = np.array(steps(view, "time/step")) != 8
    assert len(times) == 11 and times.max() < 0.2
    assert times[usual] == pytest.approx(step, abs=1e-4) and waits[usual] == pytest.approx(wait, abs=1e-4)
