"""Each recorded number, against one worked out independently."""

import math

import numpy as np
import pytest
import torch
from support.torch_runs import batches, gradient_norm, loss_of, mlp, norm, sgd, steps, stored, train, values
from torch import nn

from gradwatch.trackers.torch.measuring import snapshot

PATHS = ["0/weight", "0/bias", "2/weight", "2/bias"]


def test_gradient_norms_equal_those_derived_on_paper(run):
    model = nn.Linear(2, 1)
    optimizer = sgd(model)
    run.watch(model, optimizer)
    (2 * model(torch.tensor([3.0, 4.0]))).sum().backward()
    optimizer.step()
    view = stored(run)
    assert values(view, "grad_norm/weight") == [10.0]
    assert values(view, "grad_norm/bias") == [2.0]
    assert values(view, "grad_norm/total") == pytest.approx([math.sqrt(104)])


def test_total_is_recorded_at_every_step_and_parameters_at_samples(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer, every=4)
    expected = train(model, optimizer, 10, run)
    view = stored(run)
    assert values(view, "grad_norm/total") == pytest.approx(expected, rel=1e-6)
    assert steps(view, "grad_norm/total") == steps(view, "train/loss") == list(range(10))
    for section in ("grad_norm", "weight_norm", "update_ratio"):
        assert [steps(view, f"{section}/{path}") for path in PATHS] == [[0, 4, 8]] * 4


def test_weight_norms_and_update_ratios_match_copies_of_the_weights(run):
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    run.watch(model, optimizer, every=1)
    history = []
    for _ in range(3):
        before = [p.detach().clone() for p in model.parameters()]
        train(model, optimizer, 1)
        history.append((before, [p.detach() - b for p, b in zip(model.parameters(), before, strict=True)]))
    view = stored(run)
    for index, path in enumerate(PATHS):
        assert values(view, f"weight_norm/{path}") == pytest.approx([norm(w[index]) for w, _ in history])
        ratios = [norm(change[index]) / norm(w[index]) for w, change in history]
        assert values(view, f"update_ratio/{path}") == pytest.approx(ratios)
    assert values(view, "update_ratio/total") == pytest.approx([norm(*c) / norm(*w) for w, c in history])


@pytest.mark.parametrize(("dtype", "rate"), [(torch.float32, 0.1), (torch.float64, 1e-8)])
def test_update_of_a_model_too_large_to_copy_is_estimated_and_marked(run, monkeypatch, dtype, rate):
    monkeypatch.setattr(snapshot, "EXACT_BYTES", 1000)
    model = nn.Linear(1024, 512, dtype=dtype)
    optimizer = sgd(model, rate)
    run.watch(model, optimizer)
    model(torch.randn(64, 1024, dtype=dtype)).square().mean().backward()
    expected = rate * norm(model.weight.grad) / norm(model.weight)
    optimizer.step()
    view = stored(run)
    assert values(view, "update_ratio/weight") == pytest.approx([expected], rel=0.02, abs=0)
    assert view.facts()["gradients"]["estimated_updates"] is True


def test_dead_units_are_those_that_never_fire_in_the_batch(run):
    model = mlp()
    model[0].bias.data[:4] = -100
    optimizer = sgd(model)
    run.watch(model, optimizer)
    (batch,) = batches(1, size=200)
    silent = (model[:2](batch[0]) == 0).all(dim=0).sum().item()
    loss_of(model, batch).backward()
    optimizer.step()
    view = stored(run)
    assert values(view, "dead_units/0/weight") == [silent / 16] == [0.25]
    assert values(view, "dead_units/2/weight") == [0.0]


def test_histograms_bin_the_real_weights_and_gradients(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer)
    weights = model[0].weight.detach().numpy().copy()
    train(model, optimizer, 1)
    view = stored(run)
    for name, array in (("weights", weights), ("gradients", model[0].weight.grad.numpy())):
        (record,) = view.records("histogram", name=f"{name}/0/weight")
        assert record.data["counts"] == np.histogram(array.astype(float), record.data["edges"])[0].tolist()
        assert sum(record.data["counts"]) == record.data["elements"] == 128


def test_learning_rate_is_the_one_that_the_step_used(run):
    model = mlp()
    optimizer = sgd(model, lr=0.4)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    run.watch(model, optimizer)
    for _ in range(3):
        train(model, optimizer, 1)
        scheduler.step()
    assert values(stored(run), "optim/lr") == [0.4, 0.2, 0.1]


def test_groups_with_different_rates_get_a_series_each(run):
    model = mlp()
    groups = [{"params": model[0].parameters(), "lr": torch.tensor(0.5)}, {"params": model[2].parameters()}]
    optimizer = torch.optim.SGD(groups, lr=0.25)
    run.watch(model, optimizer)
    train(model, optimizer, 1)
    view = stored(run)
    assert (values(view, "optim/lr/0"), values(view, "optim/lr/1")) == ([0.5], [0.25])


def test_parameter_table_says_what_is_trainable_and_who_holds_it(run):
    model = mlp()
    model[0].bias.requires_grad_(False)
    optimizer = torch.optim.Adam(model[0].parameters())
    run.watch(model, optimizer, every=1)
    train(model, optimizer, 3)
    (record,) = stored(run).records("parameters")
    rows = [
        (r["path"], r["shape"], r["count"], r["trainable"], r["optimizer"]) for r in record.data["parameters"]
    ]
    assert rows == [
        ("0/weight", [16, 8], 128, True, "Adam"),
        ("0/bias", [16], 16, False, "Adam"),
        ("2/weight", [3, 16], 48, True, None),
        ("2/bias", [3], 3, True, None),
    ]


def test_no_gradient_is_recorded_as_a_state_and_never_as_zero(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer, every=1)
    for step, (x, _) in enumerate(batches(6)):
        optimizer.zero_grad()
        hidden = model[:2](x)
        model[2](hidden.detach() if step in (2, 3) else hidden).sum().backward()
        optimizer.step()
    view = stored(run)
    assert steps(view, "grad_norm/0/weight") == [0, 1, 4, 5]
    assert [(r.step, r.data["began"], r.data["ended"]) for r in view.records("gradient_state")] == [
        (0, [], []),
        (2, ["0/weight", "0/bias"], []),
        (4, [], ["0/bias", "0/weight"]),
    ]


def test_step_with_no_gradient_at_all_has_no_total(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer)
    optimizer.step()
    view = stored(run)
    assert "grad_norm/total" not in view.names()
    assert view.records("gradient_state")[0].data["missing"] == PATHS


def test_total_that_is_not_finite_brings_every_parameters_norm(run):
    model = mlp()
    optimizer = sgd(model, lr=0.0)
    run.watch(model, optimizer, every=100)
    train(model, optimizer, 3)
    loss_of(model, batches(1)[0]).backward()
    model[0].bias.grad[0] = math.inf
    optimizer.step()
    view = stored(run)
    assert steps(view, "grad_norm/2/weight") == [0, 3]
    assert values(view, "grad_norm/0/bias")[1] == values(view, "grad_norm/total")[3] == math.inf


@pytest.mark.parametrize(
    ("dtype", "size", "value"),
    [
        (torch.float32, 100, 1e20),
        (torch.float32, 100, 1e-25),
        (torch.float32, 100, 0.0),
        (torch.float32, 9_000_001, 0.1),
        (torch.float64, 100, 1e200),
        (torch.float16, 10_000, 60_000.0),
        (torch.bfloat16, 10_001, 0.3),
        (torch.complex64, 100, 3 + 4j),
        (torch.float32, 0, 1.0),
    ],
)
def test_norm_neither_overflows_nor_underflows_nor_drifts(run, dtype, size, value):
    weight = nn.Parameter(torch.zeros(size, dtype=dtype))
    optimizer = torch.optim.SGD([weight], lr=0.0)
    run.watch({"w": weight}, optimizer)
    weight.grad = torch.full_like(weight, value)
    optimizer.step()
    expected = abs(torch.tensor(value, dtype=dtype).item()) * math.sqrt(size)
    assert values(stored(run), "grad_norm/total") == pytest.approx([expected], rel=1e-5, abs=0)


def test_sparse_gradient_sums_repeated_rows_and_is_left_uncoalesced(run):
    model = nn.Embedding(10, 4, sparse=True)
    optimizer = sgd(model)
    run.watch(model, optimizer)
    model(torch.tensor([1, 1, 1, 2])).sum().backward()
    optimizer.step()
    assert not model.weight.grad.is_coalesced()
    assert values(stored(run), "grad_norm/total") == pytest.approx([math.sqrt(4 * 9 + 4)])


@pytest.mark.parametrize("change", ["sparse", "float64", "missing", "tiny", "huge"])
def test_total_stays_right_when_gradients_change_their_kind_between_samples(run, change):
    model = nn.ModuleList([nn.Embedding(10, 4), nn.Embedding(300_000, 4)])
    optimizer = sgd(model, lr=0.0)
    run.watch(model, optimizer)
    expected = []
    for step in range(5):
        model[0].sparse = step == 2 and change == "sparse"
        if step == 2 and change == "float64":
            model.double()
        optimizer.zero_grad()
        used = model[:1] if step == 2 and change == "missing" else model
        scale = {"tiny": 1e-25, "huge": 1e20}.get(change, 1.0) if step == 2 else 1.0
        sum(scale * table(torch.tensor([1, 1, 2])).sum() for table in used).backward()
        expected.append(gradient_norm(model))
        optimizer.step()
    assert values(stored(run), "grad_norm/total") == pytest.approx(expected, rel=1e-6, abs=0)


def test_tied_weight_counts_once(run):
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10, bias=False))
    model[1].weight = model[0].weight
    optimizer = sgd(model)
    run.watch(model, optimizer)
    model(torch.tensor([1, 2])).square().sum().backward()
    optimizer.step()
    view = stored(run)
    assert values(view, "grad_norm/total") == pytest.approx([norm(model[0].weight.grad)])
    assert "grad_norm/1/weight" not in view.names()


def test_only_wrappers_are_dropped_from_names(run):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    inner = nn.Sequential()
    inner.module = checkpoint_wrapper(nn.Linear(8, 3, bias=False))
    model = nn.DataParallel(inner)
    optimizer = sgd(model)
    run.watch(model, optimizer)
    train(inner, optimizer, 1)
    names = {name for name in stored(run).names() if name.startswith("grad_norm/")}
    assert names == {"grad_norm/total", "grad_norm/unclipped", "grad_norm/module/weight"}


def test_growing_model_is_followed_from_the_step_at_which_it_grows(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer, every=4)
    expected = train(model, optimizer, 2)
    model.append(nn.Linear(3, 3))
    optimizer.add_param_group({"params": model[3].parameters()})
    expected += train(model, optimizer, 3)
    view = stored(run)
    assert values(view, "grad_norm/total") == pytest.approx(expected, rel=1e-6)
    assert steps(view, "grad_norm/3/weight") == [4]
    assert [(r.step, len(r.data["parameters"])) for r in view.records("parameters")] == [(0, 4), (2, 6)]


def test_head_replaced_after_the_optimizer_was_made_has_gradients_and_stands_still(run):
    model = mlp()
    optimizer = sgd(model)
    run.watch(model, optimizer, every=1)
    expected = train(model, optimizer, 2)
    model[2] = nn.Linear(16, 3)
    expected += train(model, optimizer, 3)
    view = stored(run)
    assert values(view, "grad_norm/total") == pytest.approx(expected, rel=1e-6)
    assert [ratio > 0 for ratio in values(view, "update_ratio/2/weight")] == [True, True, False, False]
    assert view.records("parameters")[-1].data["parameters"][2]["optimizer"] is None
    assert [record.data["strays"] for record in view.records("parameters")] == [0, 2]


def test_layer_trained_by_an_unwatched_optimizer_is_seen_to_move(run):
    model = mlp()
    body, head = sgd(model[0]), sgd(model[2])
    run.watch(model, body, every=1)
    expected = []
    for batch in batches(3):
        model.zero_grad()
        loss_of(model, batch).backward()
        expected.append(0.1 * norm(model[2].weight.grad) / norm(model[2].weight))
        body.step()
        head.step()
    assert values(stored(run), "update_ratio/2/weight") == pytest.approx(expected, rel=1e-4)


def test_lazy_and_unfrozen_layers_join_in(run):
    model = nn.Sequential(nn.Linear(8, 8).requires_grad_(False), nn.LazyLinear(3))
    optimizer = sgd(model)
    run.watch(model, optimizer, every=1)
    train(model, optimizer, 2)
    model[0].requires_grad_(True)
    train(model, optimizer, 1)
    expected = gradient_norm(model)
    view = stored(run)
    assert (steps(view, "grad_norm/1/weight"), steps(view, "grad_norm/0/weight")) == ([0, 1, 2], [2])
    assert values(view, "grad_norm/total")[2] == pytest.approx(expected)
    assert [record.data["missing"] for record in view.records("gradient_state")] == [[]]


class Quantized(torch.Tensor):
    """Claims a float dtype and has next to no operations, as the quantized weights of torchao do."""

    @staticmethod
    def __new__(cls, shape):
        return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32)

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.detach.default:
            return cls(args[0].shape)
        raise NotImplementedError(operation)


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("kind", ["float8", "offloaded", "quantized", "packed", "freed"])
def test_a_weight_that_cannot_be_read_costs_only_its_own_series(run, kind, trainable):
    model = mlp()
    optimizer = sgd(model)
    weight_norm = norm(*model.parameters())
    odd = {
        "float8": torch.ones(8, 8).to(torch.float8_e4m3fn),
        "offloaded": torch.empty(8, 8, device="meta"),
        "quantized": Quantized((8, 8)),
    }
    base = nn.Parameter(odd.get(kind, torch.ones(8, 8)), requires_grad=trainable)
    if kind == "packed":
        base.quant_state = object()  # as bitsandbytes keeps 4-bit codes in a float tensor
    if kind == "freed":
        base.untyped_storage().resize_(0)
    model.base = base
    run.watch(model, optimizer, every=1)
    expected = train(model, optimizer, 3)
    view = stored(run)
    assert values(view, "grad_norm/total") == pytest.approx(expected)
    assert values(view, "weight_norm/total")[0] == pytest.approx(weight_norm)
    assert len(values(view, "update_ratio/0/weight")) == 3
    assert not [name for name in view.names() if "base" in name]
