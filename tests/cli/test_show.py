import json
import math

import pytest

import gradwatch
from gradwatch.cli import main


@pytest.fixture(autouse=True)
def broken():
    with pytest.raises(ZeroDivisionError), gradwatch.start(name="broken\x1b[31m", config={"lr": 0.1}) as run:
        for loss in (3.0, 1.0, 2.0, math.nan):
            run.log({"train/loss": loss, "grad_norm/head/weight": 1.0})
        raise ZeroDivisionError("oops")
    return run.id


def test_it_prints_findings_config_series_and_the_traceback(broken, capsys):
    assert main(["show", broken]) == 0
    printed = capsys.readouterr().out
    lines = [line.split() for line in printed.splitlines()]
    assert "non_finite, step 3" in printed
    assert ["lr", "0.1"] in lines
    assert ["train/loss", "4", "nan", "3", "1", "1"] in lines
    assert "ZeroDivisionError: oops" in printed
    assert "\x1b" not in printed


def test_layers_are_listed_on_request(broken, capsys):
    main(["show", broken])
    assert "grad_norm/head/weight " not in capsys.readouterr().out
    main(["show", broken, "--all"])
    assert "grad_norm/head/weight " in capsys.readouterr().out


def test_json_is_strict_and_complete(broken, capsys):
    main(["show", broken, "--json"])
    data = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    loss = data["series"]["train/loss"]
    assert (data["status"], loss["last"], loss["best"], loss["best_step"]) == ("failed", "NaN", 1.0, 1)
    assert "non_finite" in [finding["kind"] for finding in data["findings"]]


def test_an_unknown_run_is_one_line(capsys):
    assert main(["show", "other"]) == 2
    assert "'other'" in capsys.readouterr().err
