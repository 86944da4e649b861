"""Plain PyTorch scripts, each of which prints its own losses, norms and weights to be checked against."""

import json
import textwrap

import pytest
from support.scripts import GRADWATCH, complete, launched, python, write

import gradwatch

PRELUDE = """
import hashlib, json, os, sys, torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
X = torch.randn(50, 8)
data = TensorDataset(X, (X[:, 0] > 0).long())
seen = {}
WORKER = {"num_workers": 1, "multiprocessing_context": "fork"}  # these scripts have no main guard
def note(name, value):
    seen.setdefault(name, []).append(float(value.detach()))
def norm(*models):
    return torch.cat([p.grad.flatten() for model in models for p in model.parameters()]).norm()
def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 2))
def report(*models):
    weights = b"".join(p.detach().numpy().tobytes() for model in models for p in model.parameters())
    print(json.dumps({"weights": hashlib.md5(weights).hexdigest(), "seen": seen}))
"""

USUAL = """
from torch.utils.tensorboard import SummaryWriter
model, scaler = mlp(), torch.amp.GradScaler("cpu")
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
train, valid = DataLoader(data, 8, shuffle=True, **WORKER), DataLoader(data, 20)
writer, other = SummaryWriter("runs/train"), SummaryWriter("runs/val")
for epoch in range(2):
    total = 0
    for index, (x, y) in enumerate(train):
        loss = cross_entropy(model(x), y) / 2
        scaler.scale(loss).backward()
        total += loss
        if index % 2 or index == len(train) - 1:
            scaler.unscale_(optimizer)
            note("train/loss", total), note("grad_norm/total", norm(model))
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
            total = 0
    for x, y in valid:
        with torch.no_grad():
            loss = cross_entropy(model(x), y)
    writer.add_scalar("loss", 7, epoch), other.add_scalar("loss", loss, global_step=1000 * epoch)
    note("val/loss", loss)
report(model)
"""

SEVERAL = """
netG, netD, encoder, head, pair = nn.Linear(8, 8), mlp(), nn.Linear(8, 8), mlp(), mlp()
optG, optD = (torch.optim.SGD(net.parameters(), 0.1) for net in (netG, netD))
joint = torch.optim.LBFGS([*encoder.parameters(), *head.parameters()], max_iter=3)
for x, y in DataLoader(data, 10):
    optD.zero_grad()
    real, fake = cross_entropy(netD(x), y * 0), cross_entropy(netD(netG(x).detach()), y * 0 + 1)
    real.backward(), fake.backward()
    note("train/loss_netD", real + fake), note("grad_norm/netD/total", norm(netD))
    optD.step(), optG.zero_grad()
    loss = cross_entropy(netD(netG(x)), y * 0)
    loss.backward()
    note("train/loss_netG", loss), note("grad_norm/netG/total", norm(netG))
    optG.step()
    def closure():
        joint.zero_grad()
        loss = cross_entropy(head(encoder(x)), y)
        loss.backward()
        return loss
    note("train/loss_encoder", joint.step(closure))
report(netG, netD, encoder, head)
"""

SHARED_LOSS_AND_ATTACK = """
model = mlp()
optimizers = [torch.optim.SGD(model[0].parameters(), 0.1), torch.optim.Adam(model[3].parameters())]
for x, y in DataLoader(data, 10):
    cross_entropy(model(x.requires_grad_()), y).backward()
    model.zero_grad()
    loss = cross_entropy(torch.utils.checkpoint.checkpoint(model, x + x.grad, use_reentrant=True), y)
    loss.backward()
    note("train/loss", loss), note("grad_norm/sgd/total", norm(model[0]))
    [optimizer.step() for optimizer in optimizers]
report(model)
"""

NO_OPTIMIZER = """
model = mlp()
for x, y in DataLoader(data, 10):
    loss = cross_entropy(model(x), y)
    loss.backward()
    note("train/loss", loss), note("grad_norm/total", norm(model))
    with torch.no_grad():
        for p in model.parameters():
            p -= 0.1 * p.grad
            p.grad.zero_()
for _ in range(2):
    torch.ones(2, requires_grad=True).backward(torch.ones(2))
report(model)
"""

RANKS = """
torch.distributed.init_process_group("gloo")
model = mlp()
optimizer, wrapped = torch.optim.SGD(model.parameters(), 0.1), nn.parallel.DistributedDataParallel(model)
for x, y in DataLoader(data, 5, sampler=torch.utils.data.DistributedSampler(data)):
    optimizer.zero_grad()
    loss = cross_entropy(wrapped(x), y)
    loss.backward()
    note("train/loss", loss), note("grad_norm/total", norm(model))
    optimizer.step()
if torch.distributed.get_rank() == 0:
    report(model)
torch.distributed.destroy_process_group()
"""


SPAWNED = f"""
def work(rank, address):
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)
{textwrap.indent(RANKS.partition('"gloo")')[2], "    ")}
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (f"file://{{os.getcwd()}}/group",), 2)
"""


def run_that_agrees(result):
    assert result.returncode == 0, result.stderr
    (run,) = gradwatch.open().runs()
    for name, values in json.loads(result.stdout)["seen"].items():
        assert run.series(name).values.tolist() == pytest.approx(values, rel=1e-5), name
    assert run.status == "finished" and result.stdout in run.console()
    return run


def test_a_usual_loop_is_tracked_and_trains_as_it_would(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")  # a plain Python, with all its work at exit
    write(tmp_path, PRELUDE + USUAL)
    write(tmp_path, "raise ImportError", "tensorflow.py")  # TensorBoard would take long to import it
    result = launched(tmp_path, "train.py")
    assert (result.stdout, result.stderr) == (python(tmp_path, "train.py").stdout, "")
    run = run_that_agrees(result)
    assert (
        run.series("train/loss").steps.tolist() == run.series("grad_norm/total").steps.tolist() == [*range(8)]
    )
    assert run.series("val/loss").steps.tolist() == [0, 1000]
    assert run.series("train/loss_logged").values.tolist() == [7, 7]
    assert run.summary()["time/samples_seen"].last == 100 and "time/data_wait" in run.names()


@pytest.mark.parametrize("loop", [SEVERAL, SHARED_LOSS_AND_ATTACK], ids=["own losses", "one loss"])
def test_several_optimizers(tmp_path, loop):
    write(tmp_path, PRELUDE + "import torch.utils.checkpoint" + loop)
    result = launched(tmp_path, "train.py")
    run = run_that_agrees(result)
    for name in json.loads(result.stdout)["seen"]:
        assert run.series(name).steps.tolist() == [*range(5)], name


def test_a_loop_with_no_optimizer_and_a_loss_that_cannot_be_told(tmp_path):
    write(tmp_path, PRELUDE + NO_OPTIMIZER)
    result = launched(tmp_path, "train.py")
    run_that_agrees(result)
    assert result.stderr.count("The loss cannot be told") == 1


def test_the_ranks_make_one_run(tmp_path):
    write(tmp_path, PRELUDE + RANKS)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", "--standalone"]
    run = run_that_agrees(complete(tmp_path, GRADWATCH[0], *torchrun, *GRADWATCH[1:], "run", "train.py"))
    assert run.summary()["time/samples_seen"].last == 50


def test_so_do_ranks_that_the_script_spawns(tmp_path):
    write(tmp_path, PRELUDE + SPAWNED)
    run = run_that_agrees(launched(tmp_path, "train.py"))
    assert len(run.attempts()) == 1 and list(run.code()) == ["train.py"]


def test_a_nan_names_the_examples_of_its_batch(tmp_path):
    script = """
model = mlp()
optimizer, X[33] = torch.optim.SGD(model.parameters(), 0.1), torch.nan
for x, y, index in DataLoader(TensorDataset(*data.tensors, torch.arange(50)), 5, shuffle=True, **WORKER):
    optimizer.zero_grad()
    cross_entropy(model(x), y).backward()
    optimizer.step()
    if 33 in index:
        print(index.tolist())
"""
    write(tmp_path, PRELUDE + script)
    printed = launched(tmp_path, "train.py").stdout
    assert list(gradwatch.open().runs()[0].findings()[0].examples) == json.loads(printed)
