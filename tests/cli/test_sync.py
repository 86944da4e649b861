import json
import shutil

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
