"""The look at a program's first steps comes early, changes nothing, and leaves nothing behind."""

import gc
import json
import sys

import pytest
import torch
from support.mistakes import CLASSIFIER, LANGUAGE_MODEL, alarms_of, edited, run_script
from support.torch_runs import attached_hooks, batches, loss_of, mlp, same_weights, sgd, stored, train
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from gradwatch.trackers.torch.program import internals

pytestmark = pytest.mark.usefixtures("uncompiled", "db_path")

SOFTMAX = edited(CLASSIFIER, "return self.head(x)", "return self.head(x).softmax(1)")
WITH_DROPOUT = edited(LANGUAGE_MODEL, "dropout=0.0", "dropout=0.2")
HOOKED = "hidden.register_hook(lambda gradient: gradient + torch.randn(()))\n        return self.out"
CHECKPOINTED = "torch.utils.checkpoint.checkpoint(self.mix, self.embed(tokens), mask, use_reentrant=False)"


@pytest.mark.parametrize(
    "script",
    [
        CLASSIFIER,
        WITH_DROPOUT,
        edited(WITH_DROPOUT, "return self.out", HOOKED),
        edited(WITH_DROPOUT, "self.mix(self.embed(tokens), mask)", CHECKPOINTED),
    ],
    ids=["classifier", "language model", "a hook that draws numbers", "checkpointed"],
)
def test_weights_and_the_random_stream_are_those_of_an_unwatched_run(tmp_path, script):
    plain, _ = run_script(tmp_path, edited(script, "run.watch(model, optimizer)", "pass"))
    stream = torch.get_rng_state()
    watched, _ = run_script(tmp_path, script)
    assert same_weights(plain["model"], watched["model"])
    assert torch.equal(stream, torch.get_rng_state())


def test_a_fault_is_printed_within_twenty_steps_however_fast_they_are(tmp_path, caplog):
    marking = "__import__('logging').warning('one step'); run.log("
    run_script(tmp_path, edited(SOFTMAX, "run.log(", marking))
    said = [record.getMessage() for record in caplog.records]
    (at,) = [index for index, text in enumerate(said) if "double_activation" in text]
    assert at < 20
    assert said[at].endswith(": return self.head(x).softmax(1)")


def test_a_run_of_three_steps_is_examined_too(tmp_path):
    _, view = run_script(tmp_path, edited(SOFTMAX, "range(4)", "range(1)", "batch_size=32", "batch_size=256"))
    assert [(f.kind, f.line) for f in alarms_of(view)] == [
        ("double_activation", "return self.head(x).softmax(1)")
    ]


def test_all_is_taken_off_after_the_first_steps(run):
    model, backward, tracer = mlp(), torch.autograd.backward, sys.gettrace()
    optimizer = sgd(model)
    run.watch(model, optimizer)
    train(model, optimizer, 2)
    during = attached_hooks(model, optimizer)
    assert torch.autograd.backward is not backward
    train(model, optimizer, 18)
    assert (torch.autograd.backward, sys.gettrace()) == (backward, tracer)
    assert attached_hooks(model, optimizer) < during


def test_a_debugger_keeps_its_trace_function_and_the_cause_is_still_named(tmp_path):
    def debugger(*_):
        return None

    sys.settrace(debugger)
    try:
        _, view = run_script(tmp_path, SOFTMAX)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(None)
    assert [finding.kind for finding in alarms_of(view)] == ["double_activation"]


@pytest.mark.parametrize("compiled", ["model", "step"])
def test_nothing_is_compiled_again_and_the_loss_outside_is_still_seen(run, compiled):
    def graphs(watched):
        torch.compiler.reset()
        made, model = [], mlp()
        optimizer = sgd(model)
        compiling = torch.compile(backend=lambda graph, _: made.append(graph) or graph.forward)
        forward = compiling(model) if compiled == "model" else model

        def step(x, y):
            nn.functional.cross_entropy(forward(x).softmax(1), y).backward()

        step = compiling(step) if compiled == "step" else step
        if watched:
            run.watch(model, optimizer)
        for batch in batches(20):
            optimizer.zero_grad()
            step(*batch)
            optimizer.step()
        return len(made)

    assert graphs(watched=True) == graphs(watched=False)
    assert [finding.kind for finding in alarms_of(stored(run))] == ["double_activation"]


@pytest.mark.filterwarnings("error:.*global hooks")
def test_a_validation_before_the_first_compilation_adds_no_warning_and_no_graph(run):
    made, (x, y) = [], batches(1)[0]
    model = torch.compile(mlp(), backend=lambda graph, _: made.append(graph) or graph.forward).eval()
    run.watch(model, sgd(model))
    for _ in range(2):
        with torch.no_grad(), run.validation("multiclass") as val:
            val.update(model(x), y)
    with torch.no_grad():
        model(x)
    assert len(made) == 1


def test_no_example_and_no_secret_is_stored_and_no_source_if_none_is_wanted(tmp_path):
    secret = "hf_" + "a1B2" * 9
    script = edited(SOFTMAX, ".softmax(1)", f".softmax(1)  # {secret}")
    variables, view = run_script(tmp_path, script)
    text = json.dumps([record.data for record in view.records("evidence")])
    assert ".softmax(1)" in text
    assert secret not in text
    values = variables["features"].double().flatten().tolist()
    assert sum(repr(value) in text for value in values) <= 10  # the extremes
    _, view = run_script(tmp_path, edited(SOFTMAX, '"mistakes"', '"mistakes", save_code=False'))
    assert [(bool(finding.location), finding.line) for finding in alarms_of(view)] == [(True, None)]


@pytest.mark.parametrize("shows_hooks", sorted({internals._SHOWS_HOOKS, False}))
def test_the_private_parts_of_a_graph_mean_what_they_are_taken_for(monkeypatch, shows_hooks):
    monkeypatch.setattr(internals, "_SHOWS_HOOKS", shows_hooks)
    model, (x, y) = mlp(), batches(1)[0]
    node = loss_of(model, (x, y)).grad_fn
    before = node.next_functions[0][0]
    assert (internals.shape_of(before), internals.number_of(node) - internals.number_of(before)) == (
        (12, 3),
        1,
    )
    assert (internals.setting(node, "ignore_index"), internals.setting(node, "absent")) == (-100, None)
    assert torch.equal(internals.saved(node, "target"), y)
    assert internals.is_plain(node)
    hidden = checkpoint(loss_of, model, (x, y), use_reentrant=False).grad_fn
    assert (internals.saved(hidden, "target"), internals.is_plain(hidden)) == (None, False)
    unpacked = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: unpacked.append(t) or t):
        hooked = loss_of(model, (x, y))
    assert (internals.saved(hooked.grad_fn, "target"), unpacked) == (None, [])
    assert sys.getprofile() is None and gc.isenabled()
    hooked.backward()
    assert any(each is y for each in unpacked)
    assert internals.base_of(x.view(-1)) is x
    assert internals.loader_sizes(iter(DataLoader(range(10), batch_size=4))) == (4, 3, 2)
