import json
import shutil

import pytest
from support.programs import run_program

import gradwatch
from gradwatch.cli import main


def sync(capsys, *arguments, status=0):
    assert main(["sync", *map(str, arguments), "--json"]) == status
    return {entry["name"]: entry["outcome"] for entry in json.loads(capsys.readouterr().out)}


def test_copying_is_repeatable_follows_a_live_run_and_keeps_edits(any_db, tmp_path, capsys):
    node = tmp_path / "node.db"
    with gradwatch.start(name="job", db=node, config={"lr": 1}) as run:
        run.log({"x": 0})
        run.log_text("t", "words")
        run.flush()
        assert sync(capsys, node) == {"job": "copied"}
        assert gradwatch.open().run("job").series("x").values.tolist() == [0]
        gradwatch.open().run("job").rename("renamed")
        run.log({"x": 1})
    assert sync(capsys, node) == {"job": "updated"}
    assert sync(capsys, node) == {"job": "unchanged"}
    (copy,) = gradwatch.open().runs()
    assert (copy.id, copy.name, copy.status, copy.config) == (run.id, "renamed", "finished", {"lr": 1})
    assert copy.to_pandas().equals(gradwatch.open(node).run("job").to_pandas())
    assert copy.records("text")[0].data == {"text": "words"}
    assert sync(capsys, any_db, "--db", tmp_path / "back.db") == {"renamed": "copied"}


def test_a_run_that_went_on_in_both_places_is_left_alone(tmp_path, capsys):
    node = tmp_path / "node.db"
    gradwatch.start(name="job", db=node).finish()
    sync(capsys, node)
    for value, db in enumerate([node, None]):
        with gradwatch.start(name="job", resume=True, db=db) as run:
            run.log({"x": value})
    assert sync(capsys, node, status=1) == {"job": "diverged"}
    assert gradwatch.open().run("job").series("x").values.tolist() == [1]


def test_a_folder_of_journals_can_be_delivered_anywhere_and_twice(any_db, tmp_path, capsys):
    code = "gradwatch.start(name='job', db=sys.argv[1]).log({'x': 1}); os.kill(os.getpid(), signal.SIGKILL)"
    run_program(code, tmp_path / "node.db")
    for copy in ("one", "two"):
        shutil.copytree(tmp_path / "node.db-journals", tmp_path / copy)
        assert sync(capsys, tmp_path / copy) == {"job": "delivered"}
    run = gradwatch.open().run("job")
    assert (run.status, run.series("x").values.tolist()) == ("killed", [1])


def test_mistakes_are_one_line(db_path, tmp_path, capsys):
    gradwatch.start().finish()
    for source, cause in [
        (db_path, "both the source"),
        (tmp_path, "no journals"),
        ("none.db", "no database"),
    ]:
        assert main(["sync", str(source)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line


# The second attempt goes back to step 80. Its first journal files are folded and gone before it is killed.
RESUMED_AND_KILLED = """
from gradwatch.db.journal import writer
from gradwatch.trackers.recording import delivery
writer.SEGMENT_BYTES, delivery._INTERVAL = 1000, 600
with gradwatch.start(name="job", db=sys.argv[1], config={"lr": 1}) as run:
    for step in range(100):
        run.log({"x": -step})
run = gradwatch.start(name="job", db=sys.argv[1], resume=True, config={"lr": 2})
run.step = 80
for step in range(80, 300):
    run.log({"x": step})
    if step % 20 == 0:
        run.log_text("t", str(step))
    if step == 250:
        run.flush()
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("journals", ["beside the database", "moved away"])
@pytest.mark.parametrize("order", [1, -1], ids=["journals first", "database first"])
def test_a_nodes_journals_and_database_may_come_in_either_order(any_db, tmp_path, capsys, order, journals):
    run_program(RESUMED_AND_KILLED, node := tmp_path / "node.db")
    folder = tmp_path / "node.db-journals"
    if journals == "moved away":
        folder = folder.rename(tmp_path / "scratch")
    for source in [folder, node][::order]:
        sync(capsys, source)
    assert sync(capsys, node) == {"job": "unchanged"}
    for db in [any_db, node] if journals == "beside the database" else [any_db]:
        run = gradwatch.open(db).run("job")
        assert run.series("x").values.tolist() == [*range(0, -80, -1), *range(80, 300)]
        assert run.series("x", superseded=True).superseded.sum() == 20
        assert [record.step for record in run.records("text")] == list(range(80, 300, 20))
        assert [(a.status, a.config["lr"]) for a in run.attempts()] == [("finished", 1), ("killed", 2)]
        assert (run.last_step, run.summary()["x"].count) == (299, 300)
