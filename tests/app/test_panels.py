"""What the panels and the edit form work out, apart from how it is drawn."""

from urllib.parse import parse_qs, urlsplit

import pytest

import gradwatch
from gradwatch.app.editing import typed_tags
from gradwatch.app.panels.layers import layer_address
from gradwatch.app.panels.verdict import common_target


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


def test_a_link_to_a_layer_leaves_out_others_whose_paths_end_alike():
    with gradwatch.start() as run:
        run.log(dict.fromkeys(["grad_norm/0/weight", "grad_norm/1/0/weight", "grad_norm/net/head/bias"], 1.0))

    def pinned(subject):
        return parse_qs(urlsplit(layer_address(gradwatch.open().run(run.id), subject, 0)).query)["pin"]

    assert (pinned("0/weight"), pinned("head")) == (["grad_norm/0/weight"], ["grad_norm/net/head/bias"])


def test_a_tag_with_a_comma_survives_an_edit_of_the_others():
    assert typed_tags("old, b=(1, 2) ,new,, x,y ", ["old", "b=(1, 2)"]) == [
        "old",
        "b=(1, 2)",
        "new",
        "x",
        "y",
    ]
