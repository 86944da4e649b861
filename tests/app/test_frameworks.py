"""A PyTorch run, a Keras run and an imported one, really trained, in one dashboard."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect
from support.dashboard import Chart, Server, rows

import gradwatch
from gradwatch.api.runs.health import health_of

DATA = """
import numpy as np, gradwatch
rng = np.random.default_rng(0)
y = rng.integers(0, 3, 300)
x = (np.eye(3)[y] + rng.normal(0, 0.6, (300, 3))).astype("float32")
"""
TORCH = """
import torch
from torch.utils.tensorboard import SummaryWriter
torch.manual_seed(0)
x, y, model = torch.tensor(x), torch.tensor(y), torch.nn.Linear(3, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
config = {"lr": 0.5, "batch": 50}
with gradwatch.start("both", name="torch", config=config) as run, SummaryWriter("logs/old") as old:
    run.watch(model, optimizer)
    for epoch in range(4):
        for batch in torch.arange(200).split(50):
            loss = torch.nn.functional.cross_entropy(model(x[batch]), y[batch])
            optimizer.zero_grad(), loss.backward(), optimizer.step()
            run.log({"train/loss": loss})
            old.add_scalar("train/loss", loss.item() + 1, run.step)
        with torch.no_grad(), run.validation("multiclass") as val:
            val.update(model(x[200:]), y[200:])
"""
KERAS = """
import keras
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
model.compile(keras.optimizers.SGD(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
with gradwatch.start("both", name="keras", config={"lr": 0.05, "batch": 50}) as run:
    callbacks = [gradwatch.KerasCallback(run)]
    model.fit(x[:200], y[:200], 50, 4, 0, callbacks, validation_data=(x[200:], y[200:]))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    db = folder / "runs.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADWATCH_DB", str(db))
        for script in (TORCH, KERAS):
            subprocess.run([sys.executable, "-c", DATA + script], cwd=folder, check=True)
    gradwatch.import_logs(folder / "logs", project="both", db=db)
    health_of(gradwatch.open(db).runs())  # or tables are drawn anew as it comes in, which can swallow a click
    with Server(db) as started:
        yield started


def test_all_three_are_on_one_chart(server, page):
    page.goto(server.url)
    drawn = {trace["owner"]: trace["y"] for trace in Chart(page, "*/loss").traces(series="train/loss")}
    runs = gradwatch.open(server.db).runs()
    assert sorted(run.status for run in runs) == ["finished", "finished", "imported"]
    assert drawn == {run.id: run.series("train/loss").values.tolist() for run in runs}
    assert {len(values) for values in drawn.values()} == {16}
    assert len(Chart(page, "grad_norm/total").traces(series="grad_norm/total")) == 2


def test_the_two_frameworks_are_compared_by_config_metric_and_class(server, page):
    db = gradwatch.open(server.db)
    runs = [db.run("torch"), db.run("keras")]
    page.goto(f"{server.url}runs")
    for count, run in enumerate(runs, start=1):
        page.get_by_role("checkbox", name=run.name).check()
        expect(page.get_by_role("link", name=f"Compare {count}")).to_be_visible()
    page.get_by_role("link", name="Compare 2").click()
    assert rows(page, "Config")[:2] == [["lr", "0.5", "0.05"], ["optimizer", "–", "SGD"]]
    ours, theirs = (run.series("val/accuracy") for run in runs)
    change = 100 * (theirs.values.max() - ours.values.max())
    assert rows(page, "Metrics")[0] == [
        "val/accuracy ↑",
        "best",
        f"{ours.values.max():.2%}",
        f"{theirs.values.max():.2%} {change:+.3g} points",
    ]
    expect(page.get_by_text("Gradient norms were not taken at the same point")).to_be_visible()

    page.get_by_role("tab", name="Classes").click()
    mistakes = rows(page, "Most confused")
    for column, series in enumerate((ours, theirs), start=2):
        assert sum(int(row[column]) for row in mistakes) == round(100 * (1 - series.values.max()))
    expect(page.locator(".gw-figure", has_text="Difference").locator(".hm").first).to_be_visible()
