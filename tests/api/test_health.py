import time
from types import SimpleNamespace

import numpy as np
import pytest
from support.dashboard_data import Writer
from support.histories import falling
from support.programs import launch, wait_until

import gradwatch
from gradwatch.api.runs import health, history
from gradwatch.api.runs.health import Health, check, health_of


def tracked(name, losses, **options):
    with gradwatch.start(name=name, **options) as run:
        for loss in losses:
            run.log({"loss": loss})
    return gradwatch.open().run(run.id)


@pytest.fixture
def checks(monkeypatch):
    """The names of the runs that were examined."""
    names = []
    monkeypatch.setattr(health, "check", lambda run, *mute: names.append(run.name) or check(run, *mute))
    return names


def test_each_run_gets_its_state_and_is_examined_once(any_db, checks):
    spiky = falling()
    spiky[300] = 30
    for name, losses in {"well": falling(), "nan": [1, np.nan], "spiky": spiky, "empty": []}.items():
        tracked(name, losses)
    expected = [
        Health("ok"),
        Health("error", 1, 0, "loss is not finite"),
        Health("warning", 0, 1, "The loss spiked"),
        Health("unchecked"),
    ]
    for _ in range(2):  # the second database object finds the verdicts in the database
        runs = gradwatch.open().runs()
        assert list(health_of(runs).values()) == list(health_of(runs).values()) == expected
    assert checks == ["well", "nan", "spiky", "empty"]


def test_a_verdict_follows_the_run():
    run = tracked("a", falling())
    db = gradwatch.open()
    assert health_of(db.runs())[run.id].state == "ok"
    tracked("a", [np.nan], resume=True)
    assert health_of(db.runs())[run.id].state == "error"


def test_with_no_time_left_each_call_still_gets_further():
    for name in "abc":
        tracked(name, falling(30))
    runs = gradwatch.open(read_only=True).runs()
    pending = [sum(h.state == "pending" for h in health_of(runs, seconds=0).values()) for _ in runs]
    assert pending == [2, 1, 0]


def test_a_deleted_run_does_not_spoil_the_table():
    run = tracked("a", falling(30))
    gradwatch.open().delete(run.id)
    assert health_of([run]) == {run.id: Health("unchecked")}
    with pytest.raises(gradwatch.RunLookupError):
        run.findings()


def test_a_stall_and_a_kill_show_with_no_new_revision(monkeypatch, checks):
    hanging = """
        run = gradwatch.start(name="hangs", mute=["slowdown"])  # as a busy machine may cause
        for step in range(50):
            run.log({"loss": 1 / (step + 1)})
            time.sleep(0.01)
        run.flush()
        print("waiting")
        sys.stdin.read()
    """
    process, later = launch(hanging), [0.0]
    clocks = {name: lambda name=name: getattr(time, name)() + later[0] for name in ("time", "monotonic")}
    for module in (health, history):
        monkeypatch.setattr(module, "time", SimpleNamespace(thread_time=time.thread_time, **clocks))
    try:
        process.stdout.readline()
        db = gradwatch.open()
        (run,) = db.runs()
        assert [health_of([run])[run.id].state for _ in range(3)] == ["ok"] * 3
        assert len(checks) < 3
        later[0] = 7200.0
        assert health_of([run])[run.id] == Health("warning", 0, 1, "The run has stalled")
        assert [(f.kind, f.step) for f in run.findings()] == [("stalled", 49)]
    finally:
        process.kill()
        process.communicate()
    wait_until(lambda: db.runs()[0].status == "killed")
    assert health_of(db.runs())[run.id] == Health("error", 1, 0, "The process vanished")


def test_kinds_muted_at_the_start_stay_muted():
    run = tracked("a", [1, np.nan], mute=["non_finite"])
    assert (run.findings(), check(run).muted) == ([], ("non_finite",))
    assert health_of([run])[run.id].state == "ok"


def test_what_a_resume_superseded_is_not_judged():
    tracked("a", [*falling()[:300], np.nan])
    with gradwatch.start(name="a", resume=True) as run:
        run.step = 280
        for loss in falling()[280:]:
            run.log({"loss": loss})
    assert gradwatch.open().run("a").findings() == run.findings() == []


def test_an_imported_log_is_checked_by_its_own_names(tmp_path):
    rows = zip(falling(8, 0), [1.2, 0.8, 0.6, 0.65, 0.72, 0.8, 0.9, 1.0], strict=True)
    lines = [f"{epoch},{loss},{held}" for epoch, (loss, held) in enumerate(rows)]
    (tmp_path / "history.csv").write_text("\n".join(["epoch,loss,val_loss", *lines]))
    gradwatch.import_logs(tmp_path / "history.csv")
    report = check(gradwatch.open().runs()[0])
    assert [(f.kind, f.step, f.series) for f in report.findings] == [
        ("overfitting", 2, ("val/loss", "train/loss"))
    ]
    assert {"crashed", "no_gradient", "memory_leak"} <= set(report.not_checked)


def test_a_long_series_is_judged_from_its_reduced_form(monkeypatch, db_path):
    monkeypatch.setattr(history, "_WHOLE_UP_TO", 3000)
    # Written, not tracked: so many steps would be timed, and a busy machine makes them slow down.
    writer, losses = Writer(db_path), falling(60_000, noise=0.3)
    writer.add("p", "well", {"loss": losses})
    losses[41_234] = 12
    writer.add("p", "spiky", {"loss": losses})
    writer.close()
    well, spiky = gradwatch.open().runs()
    assert well.findings() == []
    assert [(f.kind, f.step) for f in spiky.findings()] == [("loss_spike", 41_234)]
