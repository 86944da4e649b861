import json

import pytest
from support.event_files import stored

import gradwatch
from gradwatch.cli import main


@pytest.fixture(autouse=True)
def runs(db_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for project, name in (("p", "a"), ("p", "b"), ("q", "c")):
        with gradwatch.start(project, name=name) as run:
            run.log({"train/loss": 0.5})


@pytest.mark.parametrize("format", ["tensorboard", "csv", "json"])
def test_export_then_import(format):
    assert main(["export", "a", "c", "a", "--format", format, "--out", "new/out"]) == 0
    assert main(["import", "new/out", "--db", "copy.db"]) == 0
    assert {name: series["train/loss"] for name, series in stored("copy.db").items()} == {
        "a": [(0, 0.5)],
        "c": [(0, 0.5)],
    }


@pytest.mark.parametrize(
    ("choice", "names"), [(["--project", "p"], ["a", "b"]), (["--all"], ["a", "b", "c"])]
)
def test_a_project_or_everything(tmp_path, choice, names):
    assert main(["export", *choice, "--format", "json", "--out", "out.json"]) == 0
    assert [run["name"] for run in json.loads((tmp_path / "out.json").read_text())["runs"]] == names


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nobody --format csv --out out", "nobody"),
        ("--format csv --out out", "which runs"),
        ("--project r --format csv --out out", "no runs in the project 'r'"),
        ("a --format xlsx --out out", "tensorboard, csv, json"),
        ("a --format csv --out .", "Give a file"),
        ("a --format tensorboard --out taken", "Give a folder"),
        ("a --format json --out gradwatch.db", "the database itself"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, capsys, arguments, cause):
    (tmp_path / "taken").touch()
    assert main(["export", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()
    assert len(stored()) == 3


@pytest.fixture
def namesakes():
    for project in ("cifar", "mnist"):
        with gradwatch.start(project, name="baseline") as run:
            run.log({"train/loss": 1.0})


def test_a_folder_keeps_the_export_of_a_run_of_the_same_name(namesakes, tmp_path):
    for project in ("cifar", "mnist", "mnist", "cifar"):
        assert (
            main(["export", "--project", project, "--format", "tensorboard", "--out", f"{tmp_path}/tb"]) == 0
        )
    assert len(list(tmp_path.glob("tb/*/*tfevents*"))) == 2
    gradwatch.import_logs(tmp_path / "tb", db=tmp_path / "back.db")
    assert {"cifar", "mnist"} <= set(gradwatch.open(tmp_path / "back.db").projects())


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_a_file_is_replaced_only_by_an_export_that_has_its_runs(namesakes, tmp_path, capsys, kind):
    (out := tmp_path / "out").write_text("anything else")
    command = ["export", "--format", kind, "--out", str(out)]
    assert main([*command, "--project", "cifar"]) == 0
    first = out.read_bytes()
    assert main([*command, "--project", "mnist"]) == 2
    assert "an export of other runs" in capsys.readouterr().err and out.read_bytes() == first
    assert main([*command, "--all"]) == 0
    assert len(out.read_bytes()) > len(first)
