"""Values on a device: nothing waits for them, and they arrive whole. The real-GPU tests are at the end."""

import threading
import weakref

import numpy as np
import pytest
import torch
from support.torch_runs import batches, evidence, loss_of, mlp, norm, same_weights, sgd, stored, train, values

import gradwatch
from gradwatch.trackers.recording import torch_transfer as transfer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_read_later_takes_the_value_of_that_moment_and_no_graph():
    weight = torch.tensor([2.0], requires_grad=True)
    loss, counter = (weight * 3).sum(), torch.tensor([[7]])
    reference = weakref.ref(loss)
    pending = transfer.read_later({"loss": loss, "count": counter, "half": torch.tensor(0.5).bfloat16()})
    counter += 1
    del loss
    assert reference() is None
    assert pending.ready()
    assert pending.result() == {"loss": 6.0, "count": 7.0, "half": 0.5}


def test_late_values_give_the_same_run_as_prompt_ones(run, monkeypatch):
    def training(run):
        model = mlp()
        optimizer = sgd(model)
        run.watch(model, optimizer, every=2)
        train(model, optimizer, 5)

    training(run)
    prompt = stored(run)
    arrived = threading.Event()
    monkeypatch.setattr(transfer.Transfer, "ready", lambda self: arrived.is_set())
    second = gradwatch.start("torch")
    training(second)
    arrived.set()
    late = stored(second)
    names = [name for name in prompt.names() if not name.startswith(("time/", "system/", "gpu/"))]
    assert len(names) > 15
    for name in names:
        assert late.series(name).steps.tolist() == prompt.series(name).steps.tolist()
        assert values(late, name) == values(prompt, name)
    for kind in ("histogram", "evidence"):
        one, other = (
            sorted((r.name, r.step, str(r.data)) for r in view.records(kind)) for view in (prompt, late)
        )
        assert one == other != []


def test_no_step_looks_at_a_value_on_the_device(run, monkeypatch):
    """Meta tensors have no values: any `.item()`, or branch on one, raises. Only the copy is stood in for."""

    def copy(self, tensors):
        self._copies = [torch.ones(t.shape, dtype=t.dtype) if t.is_meta else t for t in tensors]
        self._from_cuda = []

    monkeypatch.setattr(transfer.Transfer, "__init__", copy)
    model = mlp().to("meta")
    optimizer = sgd(model)
    run.watch(model, optimizer, every=1)
    for _ in range(20):
        optimizer.zero_grad(set_to_none=False)
        model(torch.empty(4, 8, device="meta")).sum().backward()
        optimizer.step()
    view = stored(run)
    assert values(view, "grad_norm/total") == [2.0] * 20
    assert len(values(view, "update_ratio/0/weight")) == 20
    assert evidence(view, "gradients_cleared")


def train_on_gpu(run, fused=False):
    model = mlp().cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler(init_scale=256.0, enabled=fused)
    data = [(x.cuda(), y.cuda()) for x, y in batches(20)]
    if run is not None:
        run.watch(model, optimizer, every=2)
    losses, gradients = [], []
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in data:
            optimizer.zero_grad()
            losses.append(loss_of(model, batch))
            scaler.scale(losses[-1]).backward()
            gradients.append([p.grad / (256 if fused else 1) for p in model.parameters()])
            scaler.step(optimizer)
            scaler.update()
            if run is not None:
                run.log({"train/loss": losses[-1]})
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return model, [loss.item() for loss in losses], [norm(*step) for step in gradients]


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("fused", [False, True])
def test_gpu_training_never_synchronizes_and_is_recorded_unchanged(run, fused):
    plain, losses, norms = train_on_gpu(None, fused)
    tracked, _, _ = train_on_gpu(run, fused)
    view = stored(run)
    assert same_weights(plain, tracked)
    assert values(view, "train/loss") == losses
    assert values(view, "grad_norm/total") == pytest.approx(norms, rel=1e-6)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("value", [1e20, 1e-25])
def test_gpu_norm_neither_overflows_nor_underflows(run, value):
    run.log_gradients({"w": torch.full((100,), value, device="cuda")})
    assert values(stored(run), "grad_norm/total") == pytest.approx(
        [np.float32(value) * 10.0], rel=1e-6, abs=0
    )


@pytest.mark.gpu
@needs_gpu
def test_gpu_value_is_pending_while_the_device_is_busy():
    value = torch.ones((), device="cuda")
    transfer.read_later({"warm": value}).result()
    torch.cuda._sleep(2_000_000_000)
    pending = transfer.read_later({"value": value})
    value += 1
    assert not pending.ready()
    assert pending.result() == {"value": 1.0}
