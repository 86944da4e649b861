import json

import gradwatch
from gradwatch.cli import main


def trash(*names):
    for name in names:
        with gradwatch.start("p", name=name, config={"lr": len(name)}) as run:
            run.log({"train/loss": 0.5})
        gradwatch.open().trash(run.id)


def test_deleted_runs_are_listed_and_come_back_whole_by_name_or_id(capsys):
    trash("a", "bb", "ccc")
    assert main(["runs", "--deleted", "--project", "p", "--where", "lr > 1", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [run["name"] for run in listed] == ["bb", "ccc"]
    assert main(["restore", "a", listed[1]["id"]]) == 0
    assert "Restored a (" in capsys.readouterr().out
    db = gradwatch.open()
    assert ([run.name for run in db.runs()], [run.name for run in db.trashed()]) == (["a", "ccc"], ["bb"])
    assert db.run("a").series("train/loss").values.tolist() == [0.5]


def test_an_unknown_or_shared_name_restores_nothing(capsys):
    trash("a", "twin", "twin")
    for name, words in (("gone", "runs --deleted"), ("twin", gradwatch.open().trashed()[2].id)):
        assert main(["restore", "a", name]) == 2
        assert words in capsys.readouterr().err
    assert gradwatch.open().runs() == []
