import logging
import math
import threading
import tracemalloc

import numpy as np
import pytest
from support.histories import falling, flat
from support.programs import run_program, wait_until

import gradwatch
from gradwatch.analysis.findings.engine import examine
from gradwatch.db.model import Batch, Points
from gradwatch.trackers.live import findings as live_findings
from gradwatch.trackers.live import history as live_history
from gradwatch.trackers.live.history import LiveHistory


def log_all(run, losses):
    for loss in losses:
        run.log({"loss": loss})


def said(caplog):
    return [record for record in caplog.records if record.name == "gradwatch"]


def test_a_finding_is_said_once_while_the_run_goes_on(caplog):
    heard = []
    with gradwatch.start(on_finding=heard.append) as run:
        log_all(run, [*falling(50), math.nan])
        wait_until(lambda: heard and said(caplog))
        log_all(run, [math.nan] * 50)
        assert "51 values" in run.findings()[0].message
    assert [(finding.kind, finding.step) for finding in heard] == [("non_finite", 50)]
    (record,) = said(caplog)
    assert record.levelno == logging.ERROR
    assert record.getMessage().startswith("gradwatch: error, non_finite, step 50, loss: `loss` is NaN")
    assert run.findings() == gradwatch.open().run(run.id).findings()


def test_a_program_that_ends_first_still_prints_and_alerts():
    done = run_program("""
        run = gradwatch.start(on_finding=lambda finding: (time.sleep(0.2), print(finding.kind)))
        run.log({"loss": float("inf")})
        raise KeyError("boom")
    """)
    assert done.stdout.split() == ["non_finite", "crashed"]
    assert done.stderr.count("gradwatch: error, non_finite") == 1


def test_healthy_runs_muted_kinds_and_notes_are_not_said(caplog):
    with gradwatch.start(on_finding=pytest.fail, mute="non_finite") as run:
        log_all(run, [*falling(), math.nan])
    with gradwatch.start(on_finding=pytest.fail) as noted:
        noted.log({"val/loss": math.nan})
        noted.log({"val/loss": 1})
    assert (run.findings(), [f.severity for f in noted.findings()], said(caplog)) == ([], ["info"], [])


@pytest.mark.parametrize("error", [RuntimeError("no network"), SystemExit(1)])
def test_a_callback_that_raises_does_no_harm(error, caplog):
    def alert(finding):
        raise error

    with gradwatch.start(on_finding=alert) as run:
        log_all(run, [1, math.nan])
        wait_until(lambda: "on_finding raised" in caplog.text)
        log_all(run, [1, 2])
    stored = gradwatch.open().run(run.id)
    assert (stored.status, len(stored.series("loss"))) == ("finished", 4)


def test_a_callback_may_log_ask_and_finish():
    results = []

    def stop(finding):
        run.log({"stopped_at": finding.step})
        results.append((run.findings(), run.finish()))

    run = gradwatch.start(on_finding=stop)
    log_all(run, [1, math.nan])
    wait_until(lambda: results)
    assert ([finding.kind for finding in results[0][0]], results[0][1]) == (["non_finite"], True)
    stored = gradwatch.open().run(run.id)
    assert (stored.status, stored.summary()["stopped_at"].last) == ("finished", 1)


def test_a_callback_that_hangs_holds_up_neither_checks_nor_the_end(monkeypatch, caplog):
    monkeypatch.setattr(live_findings, "_CALLBACK_WAIT", 0.1)
    entered, released = threading.Event(), threading.Event()
    run = gradwatch.start(on_finding=lambda _: (entered.set(), released.wait()))
    losses = falling()
    losses[300] = 30
    log_all(run, losses)
    wait_until(entered.is_set)
    log_all(run, [math.nan])
    wait_until(lambda: "non_finite" in caplog.text)
    assert run.finish()
    released.set()


def test_bad_arguments_are_refused_before_anything_is_made(db_path):
    with pytest.raises(TypeError, match="on_finding must be a function"):
        gradwatch.start(on_finding="me@example.org")
    with pytest.raises(ValueError, match="mute got 'nan'"):
        gradwatch.start(mute=["nan"])
    assert not db_path.exists()


def test_a_disabled_run_has_no_findings():
    with gradwatch.start(enabled=False, on_finding=pytest.fail) as run:
        log_all(run, [math.nan])
        assert run.findings() == []


def test_a_resume_is_compared_with_the_stored_attempt_whose_news_is_old(caplog):
    losses = falling(300)
    losses[200] = 30
    with gradwatch.start(name="a") as run:
        log_all(run, losses)
    heard = []
    with gradwatch.start(name="a", resume=True, on_finding=heard.append) as run:
        log_all(run, falling(100))
        wait_until(lambda: heard)
    assert [(finding.kind, finding.step) for finding in heard] == [("resume_jump", 300)]


def test_a_series_can_be_named_a_loss():
    with gradwatch.start() as run:
        run.define("elbo", role="loss")
        run.log({"elbo": math.nan})
        assert [finding.subject for finding in run.findings()] == ["elbo"]


def batch_of(names, steps, values):
    """`values` has a row for each step."""
    series, steps = np.tile(np.arange(len(names)), len(steps)), np.repeat(steps, len(names))
    return Batch(Points(names, series, steps, steps / 10, np.ravel(values), np.zeros(len(steps), np.uint8)))


def test_memory_stays_bounded_and_a_long_run_is_still_judged_well(monkeypatch):
    monkeypatch.setattr(live_history, "_POINTS_AT_ONCE", 10**9)
    layers = tuple(f"grad_norm/{layer}/weight" for layer in range(2000))
    others = ("loss", *(f"metric_{number}" for number in range(5)))
    losses, history, sizes = falling(300_000, noise=0.3), LiveHistory(None), []
    losses[123_456] = 40
    tracemalloc.start()
    try:
        for steps in np.arange(300_000).reshape(-1, 1000):
            history.add(batch_of(others, steps, np.repeat(losses[steps], len(others))))
            history.add(batch_of(layers, steps[:1], np.ones(len(layers))))
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(sizes[150:]) < 1.2 * max(sizes[:150]) < 8e6
    snapshot = history.snapshot(None)
    assert [(f.kind, f.step) for f in examine(snapshot).findings] == [("loss_spike", 123_456)]
    assert snapshot.curve("loss").total == len(losses)
    assert snapshot.curve("loss").mean() == pytest.approx(losses.mean())
    assert snapshot.curve(layers[7]).steps[[0, -1]].tolist() == [0, 299_000]


def test_a_flood_of_points_is_skimmed_but_no_nan_is_missed(monkeypatch):
    monkeypatch.setattr(live_history, "_POINTS_AT_ONCE", 1000)
    losses, history = falling(100_000), LiveHistory(None)
    losses[5] = math.nan
    assert history.add(batch_of(("loss",), np.arange(100_000), losses))
    snapshot = history.snapshot(None)
    assert len(snapshot.curve("loss")) < 2000
    assert (examine(snapshot).findings[0].kind, examine(snapshot).findings[0].step) == ("non_finite", 5)


def overfits(run):
    for step, loss in enumerate(falling(600, floor=0.01)):
        run.log({"train/loss": loss})
        if step % 50 == 49:
            run.log({"val/loss": 0.5 + ((step - 200) / 300) ** 2, "val/accuracy": 0.8 + step / 1e4})


def diverges(run):
    for loss in [*falling(200), *np.geomspace(1, 1e6, 100)]:
        run.log({"objective": loss, "optim/lr": 0.1, "grad_norm/total": loss})
    run.define("objective", role="loss")


def starves_its_first_layers(run):
    for step, loss in enumerate(flat(300)):
        layers = {f"grad_norm/layer{depth}/weight": 30.0 ** (depth - 5) for depth in range(6)}
        run.log({"loss": loss, "grad_norm/total": 1.0, **(layers if step % 20 == 0 else {})})


def is_an_agent(run):
    for loss in flat(300):
        run.log({"train/loss": loss, "episode_return": 1.0})


@pytest.mark.parametrize(
    ("program", "kinds"),
    [
        (overfits, ["overfitting"]),
        (diverges, ["diverged"]),
        (starves_its_first_layers, ["vanishing_gradients"]),
        (is_an_agent, []),
    ],
)
def test_live_and_stored_findings_agree(program, kinds):
    with gradwatch.start(mute=["slowdown", "memory_leak"]) as run:
        program(run)
    assert run.findings() == gradwatch.open().run(run.id).findings()
    assert [finding.kind for finding in run.findings()] == kinds
