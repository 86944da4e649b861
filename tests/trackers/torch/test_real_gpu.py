"""What only a card can show: `pytest -m gpu`. Run them alone, since some read its utilization."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from support.torch_runs import close_to, evidence, gradient_norm, norm, steps, stored, values
from torch import nn

import gradwatch

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]

FAILING = """
import gradwatch, torch
model, x = torch.nn.Linear(8, 4).cuda(), torch.randn(5, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
with gradwatch.start(name="r") as run:
    run.watch(model, optimizer)
    for step in range(100):
        labels = torch.ones(5, dtype=torch.long, device="cuda")
        if step == 70:
            {fault}
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        run.log({{"train/loss": loss}})
    torch.cuda.synchronize()
"""

# Programs that do not know of gradwatch. Each ends by printing its losses and its norms before clipping.
DATA = """
import json, torch
from torch.utils.data import DataLoader
torch.manual_seed(0)
losses, norms = [], []
data = [{"input_ids": row, "labels": row} for row in torch.arange(1280).view(80, 16) % 50]
"""
UNTRACKED = {
    "a loop with float16": """
model = torch.nn.Sequential(torch.nn.Embedding(50, 32), torch.nn.Linear(32, 50)).cuda()
optimizer, scaler = torch.optim.AdamW(model.parameters()), torch.amp.GradScaler(init_scale=64)
for batch in DataLoader(data, 4, num_workers=2, pin_memory=True):
    text = batch["input_ids"].cuda(non_blocking=True)
    with torch.autocast("cuda", torch.float16):
        loss = torch.nn.functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1).item())
    scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    losses.append(loss.item())
""",
    "Lightning": """
import lightning
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Embedding(50, 32), torch.nn.Linear(32, 50))
    def training_step(self, batch, _):
        text = batch["input_ids"]
        loss = torch.nn.functional.cross_entropy(self.net(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        self.log("train/loss", loss)
        losses.append(loss.item())
        return loss
    def on_after_backward(self):
        norms.append(torch.nn.utils.get_total_norm([p.grad for p in self.parameters()]).item())
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
options = {"precision": "bf16-mixed", "gradient_clip_val": 0.1, "log_every_n_steps": 1}
lightning.Trainer(accelerator="cuda", devices=1, max_epochs=1, **options).fit(Module(), DataLoader(data, 4))
""",
    "Transformers": """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=24, vocab_size=50))
options = {"num_train_epochs": 2, "logging_steps": 1, "bf16": True, "save_strategy": "no"}
trainer = Trainer(model, TrainingArguments("out", **options), train_dataset=data)
trainer.train()
losses, norms = ([row[key] for row in trainer.state.log_history[:-1]] for key in ("loss", "grad_norm"))
""",
}


def training(width=256, batch=512, **options):
    """A model, its optimizer, and a function that makes a step and returns the loss."""
    torch.manual_seed(0)
    hidden = [layer for _ in range(4) for layer in (nn.ReLU(), nn.Linear(width, width))]
    model = nn.Sequential(nn.Linear(64, width), *hidden, nn.Linear(width, 10)).cuda()
    optimizer, x = (
        torch.optim.AdamW(model.parameters(), 1e-4, **options),
        torch.randn(batch, 64, device="cuda"),
    )
    labels = x[:, :10].argmax(1)

    def step(forward=model):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return model, optimizer, step


def alarms(view):
    return [finding.kind for finding in view.findings() if finding.severity != "info"]


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=200)


def test_the_card_is_the_one_that_pytorch_uses_and_its_memory_is_nvidia_smis():
    if torch.version.hip:
        pytest.skip("needs nvidia-smi")
    program = """
import gradwatch, subprocess, torch
with gradwatch.start(name="r"):
    held = torch.ones(2**28, device="cuda")
    torch.cuda.synchronize()
card = torch.cuda.get_device_properties(0)
query = ["--query-gpu=name,memory.used", "--format=csv,noheader,nounits", f"--id=GPU-{card.uuid}"]
subprocess.run(["nvidia-smi", *query], check=True)
"""
    name, mebibytes = python(program).stdout.strip().split(", ")
    view = gradwatch.open().run("r")
    assert view.attempts()[0].environment["hardware"]["gpus"][0] == name
    assert values(view, "gpu/0/memory_used")[-1] / 2**20 == pytest.approx(int(mebibytes), abs=32)
    assert len(set(values(view, "gpu/0/memory_total"))) == 1


@pytest.mark.parametrize("width", [1024, 4096], ids=["exact updates", "estimated updates"])
def test_watching_adds_under_two_percent_to_the_peak(run, width):
    def peak(run):
        model, optimizer, step = training(width)
        step()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        if run:
            run.watch(model, optimizer, every=5)
        for _ in range(30):
            step()
        return before, torch.cuda.max_memory_allocated() - before

    (resting, plain), (_, watched) = peak(None), peak(run)
    assert watched - plain <= 0.02 * (resting + plain)
    assert len(values(stored(run), "update_ratio/total")) == 6


def test_the_look_at_a_language_models_first_steps_adds_under_two_percent_to_the_peak(run):
    layer = nn.TransformerEncoderLayer(256, 4, batch_first=True)
    model = nn.Sequential(nn.Embedding(30000, 256), nn.TransformerEncoder(layer, 2), nn.Linear(256, 30000))
    optimizer, text = torch.optim.AdamW(model.cuda().parameters()), torch.randint(30000, (8, 513)).cuda()

    def peak():
        torch.cuda.reset_peak_memory_stats()
        for _ in range(20):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten()).backward()
            optimizer.step()
        return torch.cuda.max_memory_allocated()

    plain = peak()
    run.watch(model, optimizer)
    assert peak() <= 1.02 * plain
    assert [found["sees_later"] for found in evidence(stored(run), "token_targets")] == [True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_samples_numbers_are_those_of_float64(run, dtype):
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 300, 3), nn.Flatten(), nn.Linear(1200, 3)]
    model = nn.Sequential(*layers).to("cuda", dtype, memory_format=torch.channels_last)
    model[0].bias.data[:2] = -100
    optimizer, before = torch.optim.SGD(model.parameters(), 0.5), [p.double() for p in model.parameters()]
    run.watch(model, optimizer)
    model(torch.randn(16, 3, 6, 6).to("cuda", dtype)).square().mean().backward()
    optimizer.step()
    view = stored(run)
    assert values(view, "dead_units/0/weight") == [0.25]
    for (name, now), old in zip(model.named_parameters(), before, strict=True):
        path, moved = name.replace(".", "/"), norm(now.double() - old) / norm(old)
        assert values(view, f"grad_norm/{path}") == close_to([norm(now.grad)])
        assert values(view, f"update_ratio/{path}") == pytest.approx(
            [moved], rel=torch.finfo(dtype).eps * 4 + 1e-5
        )


def test_a_captured_step_is_recorded_at_each_replay(run):
    model, optimizer, step = training(capturable=True)
    run.watch(model, optimizer, every=5)
    side, graph, losses, norms, ratios = torch.cuda.Stream(), torch.cuda.CUDAGraph(), [], [], {}
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run.log({"train/loss": step()})
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        run.log({"train/loss": (loss := step())})
        time.sleep(1.5)  # so that the background threads run during the capture
    for number in range(3, 23):
        before = [p.detach().clone() for p in model.parameters()]
        graph.replay()
        losses.append(loss.item())
        norms.append(gradient_norm(model))
        ratios[number] = norm(*(p - b for p, b in zip(model.parameters(), before, strict=True))) / norm(
            *before
        )
    view = stored(run)
    assert steps(view, "train/loss") == steps(view, "grad_norm/total") == list(range(23))
    assert values(view, "train/loss")[3:] == losses and values(view, "grad_norm/total")[3:] == close_to(norms)
    assert values(view, "update_ratio/total")[1:] == close_to([ratios[n] for n in (5, 10, 15, 20)])
    assert alarms(view) == []


def test_a_model_that_is_compiled_into_cuda_graphs_is_recorded(run):
    model, optimizer, step = training()
    compiled, norms = torch.compile(model, mode="reduce-overhead"), []
    run.watch(model, optimizer, every=7)
    for _ in range(30):
        run.log({"train/loss": step(compiled)})
        norms.append(gradient_norm(model))
    assert values(stored(run), "grad_norm/total") == close_to(norms)


@pytest.mark.parametrize("loader", ["copies", "keeps up", "starves the card"])
def test_step_time_and_input_wait_are_the_cards(run, loader):
    _, _, step = training(4096, 16384, fused=True)
    step(), torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(10):
        step()
    torch.cuda.synchronize()
    work = (time.perf_counter() - began) / 10
    pause = {"copies": 0, "keeps up": work / 2, "starves the card": 4 * work}[loader]

    def batches():
        for _ in range(max(30, int(8 / max(work, pause)))):
            time.sleep(pause)
            yield torch.ones(4).cuda() if loader == "copies" else [0]

    for _ in run.batches(batches()):
        run.log({"speed": step()})
    view = stored(run)
    each, wait = (np.median(values(view, f"time/{name}")) for name in ("step", "data_wait"))
    if loader == "starves the card":
        assert wait == pytest.approx(each - work, rel=0.15) and "input_bound" in alarms(view)
    else:
        assert each == pytest.approx(work, rel=0.15) and wait < 0.1 * work and alarms(view) == []
        assert np.median(values(view, "gpu/0/utilization")) > 80


@pytest.mark.parametrize(
    ("fault", "said"),
    [("labels += 8", "CUDA_LAUNCH_BLOCKING"), ("torch.empty(2**40, device='cuda')", "larger than the card")],
)
def test_a_failure_on_the_card_keeps_the_curve_and_is_explained(fault, said):
    assert python(FAILING.format(fault=fault)).returncode == 1
    view = gradwatch.open().run("r")
    assert view.status == "failed" and steps(view, "train/loss") == list(range(70))
    assert said in next(finding.message for finding in view.findings() if finding.kind == "crashed")


@pytest.mark.parametrize("program", UNTRACKED.values(), ids=UNTRACKED)
def test_the_launcher_stores_a_programs_own_losses_and_norms(tmp_path, program):
    (tmp_path / "train.py").write_text(f"{DATA}{program}print(json.dumps([losses, norms]))")
    command = [sys.executable, "-m", "gradwatch", "run", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and "Training goes on" not in done.stderr, done.stderr
    losses, norms = json.loads(done.stdout.splitlines()[-1])
    (view,) = gradwatch.open().runs()
    assert len(losses) == 20 and values(view, "train/loss") == close_to(losses)
    assert values(view, "grad_norm/unclipped") == close_to(norms)
    assert alarms(view) == []


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_job_on_the_second_card_leaves_the_first_alone():
    program = """
import gradwatch, time, torch
with gradwatch.start(name="r") as run:
    for _ in run.batches(range(60)):
        run.log({"x": torch.ones((), device="cuda:1")})
        time.sleep(0.02)
print(torch._C._cuda_hasPrimaryContext(0))
"""
    assert python(program).stdout.split() == ["False"]
    names = gradwatch.open().run("r").names()
    assert "gpu/1/memory_allocated" in names and "gpu/0/memory_allocated" not in names
