"""Which rows a heat map shows, and what its cells and the histograms hold."""

import math

import numpy as np
import pytest
from support.dashboard_data import Writer

import gradwatch
from gradwatch import Record, Summary
from gradwatch.api.views.histograms import ridges
from gradwatch.api.views.layer_map import Cell, gradient_gaps, layer_map, series_of_layer, with_absent_rows
from gradwatch.api.views.layer_rows import thin_rows

CALM = Summary(3, 0, 0, 2, 1.0, 1.0, 0, 1.0, 0)


@pytest.mark.parametrize("depth", [151, 300, 301, 1500])
@pytest.mark.parametrize("kinds", [("weight", "bias"), ("q/weight", "q/bias", "mlp/weight")])
def test_thinning_keeps_every_kind_of_row_at_every_depth(depth, kinds):
    names = [f"g/blocks/{index}/{kind}" for index in range(depth) for kind in kinds] + ["g/head/scale"]
    rows = thin_rows(names, dict.fromkeys(names, CALM), 300)
    assert 280 <= len(rows) <= 300
    assert rows[-1] == "g/head/scale"
    for part in np.array_split(rows[:-1], 10):
        shares = [np.mean([name.endswith(kind) for name in part]) for kind in kinds]
        assert shares == pytest.approx([1 / len(kinds)] * len(kinds), abs=0.1)


def test_layers_that_alternate_under_one_name_show_no_bands():
    names = [f"g/{index}/weight" for index in range(600)]
    rows = thin_rows(names, dict.fromkeys(names, CALM), 300)
    even = [np.mean([int(name.split("/")[1]) % 2 for name in part]) for part in np.array_split(rows, 4)]
    assert even == pytest.approx([0.5] * 4, abs=0.2)


def test_thinning_keeps_the_rows_that_stand_out_and_the_one_asked_for():
    names = [f"g/{index}/weight" for index in range(5000)]
    odd = {
        names[1234]: Summary(3, 1, 0, 2, math.nan, 1.0, 0, 1.0, 0),
        names[2345]: Summary(3, 0, 0, 2, 1.0, 1.0, 0, 900.0, 1),
        names[3456]: Summary(3, 0, 0, 2, 1e-9, 1e-9, 2, 1.0, 0),
        names[4567]: Summary(3, 0, 0, 2, 0.0, 0.0, 0, 0.0, 0),
    }
    rows = thin_rows(names, dict.fromkeys(names, CALM) | odd, 300, [names[77]])
    assert {*odd, names[77]} <= set(rows)
    assert len(rows) <= 300


def test_a_layer_is_not_mistaken_for_another_whose_path_ends_alike():
    names = ["grad_norm/0/weight", "grad_norm/1/0/weight", "grad_norm/net/head/bias"]
    assert [series_of_layer(names, layer) for layer in ("0/weight", "head", "")] == [names[:1], names[2:], []]


def test_a_parameter_with_no_gradient_gets_its_row_in_the_models_order(db_path):
    table = {"scope": None, "parameters": [{"path": path} for path in "abc"]}
    records = [
        Record("parameters", "model", 0, 0.0, table),
        Record("gradient_state", "model", 0, 0.0, {"scope": None, "missing": ["b"]}),
        Record("gradient_state", "model", 2, 0.0, {"scope": None, "missing": ["b", "c"]}),
    ]
    Writer(db_path).add("p", "run", {"grad_norm/a": [1, 1, 1, 1], "grad_norm/c": [1, 1]}, records=records)
    run = gradwatch.open().run("run")
    assert with_absent_rows(run, run.names(), ["grad_norm/b"]) == [f"grad_norm/{path}" for path in "abc"]
    found = layer_map([run.series(name) for name in run.names()], 10, gradient_gaps(run))
    assert found.present.tolist() == [[Cell.VALUE] * 4, [Cell.VALUE] * 2 + [Cell.NO_GRADIENT] * 2]


def test_superseded_values_take_the_place_of_those_that_replaced_them():
    for start, values in ((0, [1, 1, math.nan]), (1, [2, 2, 2])):
        with gradwatch.start(name="run", resume=True) as run:
            run.step = start
            for value in values:
                run.log({"g": value})
    found = layer_map([gradwatch.open().run("run").series("g", superseded=True)], 10, {})
    assert found.values[0] == pytest.approx([1, 1, math.nan, 2], nan_ok=True)
    assert found.present[0].tolist() == [Cell.VALUE, Cell.SUPERSEDED, Cell.SUPERSEDED, Cell.VALUE]


def test_nan_at_every_step_after_sparse_samples_makes_no_stripes(db_path):
    steps = np.r_[0:500:10, 500:1000]
    Writer(db_path).add("p", "run", {"g": (steps, np.where(steps < 500, 1, math.nan))})
    assert layer_map([gradwatch.open().run("run").series("g")], 160, {}).present.all()


def test_a_histogram_says_what_share_of_it_is_not_finite(db_path):
    data = [{"counts": [1, 3]}, {"counts": [1, 1], "nonfinite": 3}, {"counts": [0, 0], "nonfinite": 5}]
    records = [
        Record("histogram", "h", step, 0.0, {"edges": [0, 1, 4], **own}) for step, own in enumerate(data)
    ]
    Writer(db_path).add("p", "run", records=records)
    found = ridges(gradwatch.open().run("run"), "h", [0, 1, 2], 24)
    assert [each.nonfinite for each in found] == [0, 0.6, 1]
    assert [each.heights.tolist() for each in found] == [[1, 1], pytest.approx([1, 1 / 3]), []]
