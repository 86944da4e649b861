"""Names, colours and the order of groups."""

import math

import pytest
from support.dashboard_data import Writer

import gradwatch
from gradwatch.api.compare.grouping import group_runs
from gradwatch.api.views.colours import group_colours, run_colours
from gradwatch.api.views.names import short_names
from gradwatch.api.views.ranking import rank_groups


@pytest.mark.parametrize(
    ("template", "parts"),
    [
        ("runs/REINFORCE/REINFORCE_env_CartPole-v1_number_2_seed_{}", ["0", "10", "100"]),
        ("experiments/imagenet/resnet50_lr{}_batch256_cosine_warmup/version_0", ["0.1", "0.01"]),
        ("{} terrier, as photographed outdoors in daylight", ["Irish", "Norfolk"]),
        ("n02 domestic animal, dog, {}, of the hunting kind", ["beagle", "basset"]),
    ],
)
def test_long_names_keep_the_part_that_differs(template, parts):
    names = [template.format(part) for part in parts]
    *short, other = short_names([*names, "another"], 24)
    assert all(part in name and len(name) <= 24 for part, name in zip(parts, short, strict=True))
    assert (len(set(short)), other) == (len(parts), "another")


def test_names_that_differ_in_several_places_stay_apart():
    names = [
        f"project/{a}/long_middle_part/{b}_and_more/seed{c}"
        for a in "xy"
        for b in ("sgd", "adam")
        for c in "01"
    ]
    assert len(set(short_names(names, 24))) == 8
    assert [len(name) for name in short_names(["x" * 90, "", "_" * 90], 24)] == [24, 0, 24]


def runs_of(db_path, configs, value=lambda config: 1.0):
    writer = Writer(db_path)
    for config in configs:
        writer.add("p", "run", {"val/loss": [value(config)]}, config=config)
    writer.close()
    return gradwatch.open().runs()


def test_a_run_keeps_its_colour_unless_an_older_one_on_the_chart_has_it(db_path):
    runs = runs_of(db_path, [{}] * 24)
    assert run_colours([runs[23]]) == {runs[23].id: 3}
    assert run_colours([runs[23], runs[3], runs[0]]) == {runs[0].id: 0, runs[3].id: 3, runs[23].id: 1}
    assert len(set(run_colours(runs[::-1][:20]).values())) == 20


def test_a_setting_has_one_colour_however_its_runs_are_chosen_and_grouped(db_path):
    runs = runs_of(db_path, [{"lr": lr, "seed": seed} for lr in (3, 1, 2) for seed in range(20)])

    def colours(shown, by):
        groups = group_runs(shown, by, lambda run: None)
        return {g.runs[0].config["lr"]: c for g, c in zip(groups, group_colours(groups, runs), strict=True)}

    assert colours(runs, "auto") == colours(runs[::-3], ["lr"]) == {3: 0, 1: 1, 2: 2}
    assert colours(runs[45:], "auto") == {2: 2}


def test_of_many_groups_the_baseline_the_best_and_the_broken_are_drawn(db_path):
    def loss(config):
        return math.nan if config["width"] == 5 else 50.0 - config["width"]

    runs = runs_of(db_path, [{"width": width} for width in range(40)], loss)
    found = rank_groups(gradwatch.open().compare(*runs), "val/loss", "best", "auto")
    drawn = found.thinned(8)
    assert [each.group.runs[0].config["width"] for each in drawn] == [0, 39, 38, 37, 36, 35, 34, 5]
    assert found.broken == ["run went NaN at step 0."]
    low, high = found.value_range(drawn)
    assert 0 < low < 11 < 50 < high < 60


def test_a_short_run_is_told_of_though_the_best_two_are_of_one_length(db_path):
    writer = Writer(db_path)
    for name, values in (("a", [1.0] * 9), ("b", [2.0] * 9), ("short", [3.0] * 3)):
        writer.add("p", name, {"val/loss": values})
    comparison = gradwatch.open().compare("a", "b", "short")
    assert "from step 2 (short)" in rank_groups(comparison, "val/loss", "best", "auto").unequal
    assert rank_groups(comparison, "val/loss", 2, "auto").unequal is None
