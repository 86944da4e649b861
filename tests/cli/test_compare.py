import json

import pytest
from scipy import stats
from support.dashboard_data import Writer

from gradwatch.cli import main

LOSSES = {0.1: [0.50, 0.52, 0.47, 0.51], 0.01: [0.30, 0.33, 0.31, 0.36]}


@pytest.fixture(autouse=True)
def runs(db_path):
    writer = Writer(db_path)
    for lr, losses in LOSSES.items():
        for seed, loss in enumerate(losses):
            writer.add("p", f"{lr}-{seed}", {"val/loss": [loss, 1.0 + seed]}, config={"lr": lr, "seed": seed})
    writer.close()


def test_of_several_settings_the_best_is_tested_against_the_next_best(db_path, capsys):
    writer, losses = Writer(db_path), [0.29, 0.28, 0.33]
    for seed, loss in enumerate(losses):
        writer.add("p", f"0.03-{seed}", {"val/loss": [loss]}, config={"lr": 0.03, "seed": seed})
    writer.close()
    assert main(["compare", "--project", "p"]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("The best")]
    assert "lr=0.03 against lr=0.01: -0.025, within seed noise" in line
    assert f"p = {2 * stats.ttest_ind(losses, LOSSES[0.01], equal_var=False).pvalue:.3g}" in line
    assert "adjusted for 2 comparisons" in line


def test_two_runs_are_set_side_by_side(capsys):
    assert main(["compare", "0.1-0", "0.01-0"]) == 0
    printed = capsys.readouterr().out
    lines = [line.split() for line in printed.splitlines()]
    assert ["lr", "0.1", "0.01"] in lines
    assert ["val/loss", "best", "0.5000", "@0", "0.3000", "@0", "(-0.2)"] in lines
    assert "seed " not in printed.partition("\n\n")[0]
    assert "cannot be known from one seed" in printed


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_named_metric_is_the_only_one_printed(db_path, capsys, names):
    writer = Writer(db_path)
    for name, score in zip(names, (0.25, 0.5, 0.75), strict=False):
        writer.add("q", name, {"val/loss": [1.0], "val/accuracy": [score]})
    writer.close()
    assert main(["compare", *names, "--metric", "val/accuracy"]) == 0
    printed = capsys.readouterr().out
    assert "0.25" in printed and "0.5" in printed and "val/loss" not in printed


def test_a_project_is_ranked_grouped_and_tested(capsys):
    main(["compare", "--project", "p"])
    printed = capsys.readouterr().out
    assert printed.splitlines()[1].split()[:2] == ["0.01-0", "0.3"]
    assert "lr=0.01 against lr=0.1: -0.175, better, more than seed noise at 4 seeds each." in printed


def test_runs_are_taken_at_a_step_or_at_their_tail(capsys):
    for at, means in (("0", [0.5, 0.325]), ("tail", [2.5, 2.5])):
        main(["compare", "--project", "p", "--json", "--at", at])
        groups = json.loads(capsys.readouterr().out)["groups"]
        assert [group["estimate"]["mean"] for group in groups] == pytest.approx(means)
    with pytest.raises(SystemExit):
        main(["compare", "--project", "p", "--at", "end"])
    assert "must be best, last, tail or a step" in capsys.readouterr().err


def test_json_holds_scipys_p_value(capsys):
    main(["compare", "--project", "p", "--json"])
    (verdict,) = json.loads(capsys.readouterr().out)["verdicts"]
    expected = stats.ttest_ind(LOSSES[0.01], LOSSES[0.1], equal_var=False).pvalue
    assert verdict["difference"]["p_value"] == pytest.approx(expected)
    main(["compare", "--project", "p", "--json", "--at", "last"])
    assert json.loads(capsys.readouterr().out)["verdicts"][0]["significant"] is False


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "No run to compare"),
        (["0.1-0", "--metric", "val/los"], "They have: val/loss"),
        (["0.1-0", "--group-by", "rate"], "auto, run, lr, seed"),
        (["--where", "lr <"], "needs a value"),
    ],
)
def test_a_mistake_is_one_line(capsys, flags, words):
    assert main(["compare", *flags]) == 2
    printed = capsys.readouterr()
    assert (printed.out, words in printed.err) == ("", True)
