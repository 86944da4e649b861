import json
import math
import subprocess
import sys

import pytest

import gradwatch
from gradwatch.cli import main


def test_runs_are_listed_as_a_table_and_as_strict_json(capsys):
    with gradwatch.start("digits", name="red\x1b[31m\nline", config={"clip": math.inf}) as run:
        run.log({"x": 1}, step=41)
    gradwatch.start("other").finish()
    assert main(["runs", "--project", "digits"]) == 0
    _, row = capsys.readouterr().out.splitlines()
    assert row.split()[:5] == [run.id, "digits", r"red\x1b[31m\nline", "finished", "41"]
    assert main(["runs", "--json"]) == 0
    first, second = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (first["name"], first["config"], second["project"]) == (run.name, {"clip": "Infinity"}, "other")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["runs", "--db", "nowhere.db"], "There is no database at"),
        (["runs", "--project", "typo"], "The projects are: 'default'"),
        (["runs", "--colour"], "unrecognized arguments: --colour"),
        (["walk"], "invalid choice: 'walk'"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(arguments, cause, tmp_path):
    gradwatch.start().finish()
    command = [sys.executable, "-m", "gradwatch", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, cause in line) == (2, True), line
