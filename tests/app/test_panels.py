"""What the panels and the edit form work out, apart from how it is drawn."""

import pytest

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


def test_a_tag_with_a_comma_survives_an_edit_of_the_others():
    assert typed_tags("old, b=(1, 2) ,new,, x,y ", ["old", "b=(1, 2)"]) == [
        "old",
        "b=(1, 2)",
        "new",
        "x",
        "y",
    ]
