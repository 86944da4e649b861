"""What the panels and the edit form work out, apart from how it is drawn."""

import pytest
from support.dashboard_data import Writer

import gradwatch
from gradwatch.app.pages.compare.page import newest_pair
from gradwatch.app.pages.compare.time_to_target import common_target
from gradwatch.app.pages.runs.editing import typed_tags


@pytest.mark.parametrize(
    ("bests", "goal", "target"),
    [
        ([0.1, 0.35000000000000003], "min", 0.36),
        ([0.1, 0.35], "min", 0.35),
        ([0.29, 0.99], "max", 0.29),
        ([-1234.0, 5.0], "max", -1300),
        ([0.0], "min", 0),
    ],
)
def test_every_run_reaches_the_target_that_is_offered(bests, goal, target):
    assert common_target(bests, goal) == target


@pytest.mark.parametrize(
    ("rates", "seeds", "expected"),
    [("12233", "00101", "bcde"), ("1233", "0001", "bcd"), ("1222", "0000", "cd"), ("1123", "0100", "cd")],
)
def test_compare_opens_on_the_newest_two_settings_with_their_seeds(db_path, rates, seeds, expected):
    writer = Writer(db_path)
    for name, rate, seed in zip("abcde", rates, seeds, strict=False):
        writer.add("p", name, config={"lr": int(rate), "seed": int(seed)})
    writer.close()
    with gradwatch.open() as db:
        assert "".join(run.name for run in newest_pair(db.runs()[::-1])) == expected


def test_a_tag_with_a_comma_survives_an_edit_of_the_others():
    assert typed_tags("old, b=(1, 2) ,new,, x,y ", ["old", "b=(1, 2)"]) == [
        "old",
        "b=(1, 2)",
        "new",
        "x",
        "y",
    ]
