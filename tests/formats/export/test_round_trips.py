import csv
import io
import json
import struct
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.event_files import imported, points, scalar, stored, tensorboard_reads, write_events

import gradwatch
from gradwatch.api.transfer.logs import points_csv
from gradwatch.formats.export.csv_file import table_text
from gradwatch.trackers.gradients.histogram import histogram

ODD_NAN = struct.unpack("<d", bytes.fromhex("010000000000f8ff"))[0]
VALUES = [0.1, -0.0, 5e-324, 1e300, float("inf"), float("-inf"), float("nan"), ODD_NAN]
CONFIG = {"lr": 1.0, "depth": 2, "sizes": [1, None], "clip": float("inf"), "word": "NaN", "on": True}
KINDS = ("histogram", "image", "text", "validation")


@pytest.fixture
def run():
    """Resumed, with every kind of value, and with a name that an import would otherwise map."""
    with gradwatch.start("p", name="sweep/a", config=CONFIG, tags=["t"], group="g") as live:
        live.define("train_loss", goal="max")
        for value in VALUES:
            live.log({"train_loss": 1, "odd": value})
        live.log_text("=note", "old")
        live.log({"twice": 1}, step=2)
        live.log({"twice": 2}, step=2)
    with pytest.raises(ZeroDivisionError), gradwatch.start("p", name="sweep/a", resume=True) as live:
        live.step = 8
        live.log({"train_loss": 2}, step=5)
        live.log_text("=note", "né", step=0)
        live.log_image("picture", np.eye(4))
        live._recorder.record("histogram", "weights/w", histogram([0, 1, 3, np.nan], 40), step=8)
        with live.validation("binary", outputs="probabilities") as validation:
            validation.update(np.array([0.25, 0.75]), np.array([0, 1]))
        raise ZeroDivisionError
    view = gradwatch.open().run("sweep/a")
    view.annotate("worth keeping")
    return view


def described(run, dtype=np.float64):
    series = {}
    for name in run.names():
        found = run.series(name, superseded=True)
        with np.errstate(over="ignore"):
            values = found.values.astype(dtype).tobytes()
        series[name] = found.steps.tolist(), values, found.times.tolist(), found.superseded.tolist()
    records = [(r.name, r.step, r.time, repr(r.data), r.blob) for kind in KINDS for r in run.records(kind)]
    about = run.project, run.name, run.group, run.tags, run.notes, repr(run.config), run.meta(), run.last_step
    spans = [(a.first_step, a.last_step, a.rewound_to) for a in run.attempts()]
    return about, series, records, spans


def round_trip(run, tmp_path, format, **options):
    gradwatch.export_runs([run], format, tmp_path / "out")
    report = gradwatch.import_logs(tmp_path / "out", db=tmp_path / "copy.db", **options)
    (copy,) = gradwatch.open(tmp_path / "copy.db").runs()
    return copy, report


def test_json_restores_a_run_exactly(run, tmp_path):
    copy, report = round_trip(run, tmp_path, "json")
    assert run.series("train_loss", superseded=True).superseded.sum() == 3
    assert (described(copy), report.notes) == (described(run), ())
    assert (copy.id, copy.status, copy.error, copy.facts()) == (run.id, "failed", run.error, run.facts())
    assert list(map(asdict, copy.attempts())) == list(map(asdict, run.attempts()))
    gradwatch.export_runs([copy], "json", tmp_path / "again")
    texts = [(tmp_path / name).read_text() for name in ("out", "again")]
    first, second = (json.loads(text, parse_constant=pytest.fail) for text in texts)
    assert first == second


def test_event_files_restore_a_run_to_float32(run, tmp_path):
    copy, report = round_trip(run, tmp_path, "tensorboard")
    assert (described(copy, np.float32), report.notes) == (described(run, np.float32), ())
    assert copy.status == "imported"


def test_csv_holds_every_point_and_restores_the_current_ones(run, tmp_path):
    copy, _ = round_trip(run, tmp_path, "csv")
    with (tmp_path / "out").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == sum(len(run.series(name, superseded=True)) for name in run.names())
    assert (copy.name, copy.names()) == (run.name, run.names())
    for name in run.names():
        np.testing.assert_array_equal(points(copy, name), points(run, name))


def test_an_export_adds_nothing_to_a_database_that_has_it(run, tmp_path):
    gradwatch.export_runs([run], "json", tmp_path / "out")
    before = described(run)
    assert [found.changed for found in gradwatch.import_logs(tmp_path / "out").runs] == [False]
    assert described(gradwatch.open().run(run.id)) == before
    for _ in range(2):
        gradwatch.import_logs(tmp_path / "out", project="copies")
    assert sorted(found.project for found in gradwatch.open().runs()) == ["copies", "p"]


def test_a_later_json_export_brings_its_copy_up_to_date(run, tmp_path):
    round_trip(run, tmp_path, "json")
    with gradwatch.start(resume=run.id) as live:
        live.log({"twice": 3}, step=9)
    copy, report = round_trip(gradwatch.open().run(run.id), tmp_path, "json")
    assert points(copy, "twice") == [(2, 1), (2, 2), (9, 3)]
    assert report.runs[0].changed


def test_a_later_export_that_cannot_be_taken_is_not_called_up_to_date(run, tmp_path):
    round_trip(run, tmp_path, "json")
    for db, count in ((tmp_path / "copy.db", 1), (None, 500)):
        with gradwatch.start(resume=run.id, db=db) as live:
            for _ in range(count):
                live.log({"more": 1})
    copy, report = round_trip(gradwatch.open().run(run.id), tmp_path, "json")
    assert (report.runs, len(copy.series("more"))) == ((), 1)
    assert "does not continue the database's copy of 'sweep/a'" in report.notes[0].message


def test_csv_keeps_run_names_that_look_like_numbers(tmp_path):
    names = ["0,5", "0.5", "7"]
    for name in names:
        with gradwatch.start(name=name) as live:
            live.log({"x": 1.234})
    gradwatch.export_runs(gradwatch.open().runs(), "csv", tmp_path / "out")
    copies = imported(tmp_path / "out", db=tmp_path / "copy.db")
    assert {name: series["x"] for name, series in copies.items()} == {name: [(0, 1.234)] for name in names}


def test_event_files_carry_a_config_that_is_not_utf_8(tmp_path):
    config = {"data": "caf\udce9", "caf\udce9": 1}
    gradwatch.start(name="a", config=config).finish()
    copy, _ = round_trip(gradwatch.open().run("a"), tmp_path, "tensorboard")
    assert copy.config == config


def test_exporting_again_replaces_an_export_but_never_a_trainings_logs(run, tmp_path):
    for _ in range(2):
        gradwatch.export_runs([run], "tensorboard", tmp_path / "out")
    assert [step for step, _ in tensorboard_reads(tmp_path / "out/sweep/a")["train_loss"]] == list(range(6))
    foreign = write_events(tmp_path / "logs/sweep/a", scalar("x", 0, 1))
    with pytest.raises(gradwatch.GradwatchError, match="another folder"):
        gradwatch.export_runs([run], "tensorboard", tmp_path / "logs")
    assert list(foreign.parent.iterdir()) == [foreign]


def test_run_names_cannot_leave_the_folder_or_merge(tmp_path):
    names = ["../../up", "/root", "same", "same", "SAME", "train", "validation", "..", "é" * 400]
    for number, name in enumerate(names):
        with gradwatch.start(name=name) as live:
            live.log({"loss": number})
    out = tmp_path / "deep/er/out"
    gradwatch.export_runs(gradwatch.open().runs(), "tensorboard", out)
    assert [path.is_relative_to(out) for path in tmp_path.rglob("*tfevents*")] == [True] * len(names)
    gradwatch.import_logs(out, db=tmp_path / "copy.db")
    copies = gradwatch.open(tmp_path / "copy.db").runs()
    assert sorted((copy.series("loss").values[0], copy.name) for copy in copies) == list(enumerate(names))


@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@SUM(A1)", "\t=x", " =x", "'=x"])
def test_text_never_becomes_a_formula(tmp_path, text):
    assert list(csv.reader(io.StringIO(table_text([[text, -1.5, None, "a'b"]])))) == [
        [f"'{text}", "-1.5", "", "a'b"]
    ]
    with gradwatch.start(name=text) as live:
        live.log({text: -1, "other": 2})
    (path := tmp_path / "a.csv").write_text("".join(points_csv(gradwatch.open().runs(), [text])))
    assert imported(path, db=tmp_path / "copy.db") == {text: {text: [(0, -1)]}}
    assert next(csv.DictReader(io.StringIO(path.read_text())))["series"] == f"'{text}"


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 10**6), st.sampled_from([None, "x", "", -1, 2**70, 1.5, [], [[]], {}, {"$float": []}]))
def test_a_damaged_export_is_restored_whole_or_not_at_all(run, tmp_path, place, junk):
    if not (tmp_path / "sound").exists():
        gradwatch.export_runs([run], "json", tmp_path / "sound")
    export = json.loads((tmp_path / "sound").read_text())
    for attempt in export["runs"][0]["attempts"]:
        attempt["environment"] = {}
    spots = list(places(export))
    node, key = spots[place % len(spots)]
    node[key] = junk
    (tmp_path / "out").write_text(json.dumps(export))

    report = gradwatch.import_logs(tmp_path / "out", db=tmp_path / "copy.db")
    copies = stored(tmp_path / "copy.db")
    assert len(copies) == len(report.runs)
    assert not copies or len(next(iter(copies.values()))) >= len(run.names()) - 1 or key == "series"
    with gradwatch.open(tmp_path / "copy.db") as db:
        db.delete(*db.runs())


NAMES = [
    "node_modules", "a/__pycache__", "hparams.yaml", "exp", "exp/tfevents_copy", "exp/config.json", ".hidden",
    "train", "val", "twin", "twin", " padded ", "two\nlines", "'=1", "' x", "NA", "..", "é" * 500,
]  # fmt: skip


@pytest.mark.parametrize("format", ["tensorboard", "csv", "json"])
def test_any_name_survives_two_exports_and_an_import(tmp_path, format):
    for name in NAMES:
        with gradwatch.start(name=name) as run:
            run.log({name: 1.0})
    for _ in range(2):
        gradwatch.export_runs(gradwatch.open().runs(), format, tmp_path / "out")
    gradwatch.import_logs(tmp_path / "out", db=tmp_path / "back.db")
    runs = gradwatch.open(tmp_path / "back.db").runs()
    assert sorted(run.name for run in runs) == sorted(NAMES)
    assert all(run.name in run.names() for run in runs)
