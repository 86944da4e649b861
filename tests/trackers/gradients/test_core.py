"""The framework-neutral part, driven with NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradwatch
from gradwatch.trackers.gradients.histogram import histogram, stride
from gradwatch.trackers.gradients.measurement import Measurement, combined, parameter_series
from gradwatch.trackers.gradients.names import parameter_path
from gradwatch.trackers.gradients.schedule import Schedule
from gradwatch.trackers.run.run import tracking_of


@pytest.mark.parametrize(
    ("name", "path"),
    [("encoder.0.weight", "encoder/0/weight"), ("dense/kernel", "dense/kernel"), ("total", "total_")],
)
def test_parameter_paths(name, path):
    assert parameter_path(name) == path


@pytest.mark.parametrize(
    ("steps", "sampled"),
    [
        (range(12), [0, 5, 10]),
        (range(37, 48), [37, 40, 45]),  # a resume
        (range(3, 48, 4), [3, 23, 43]),  # a log for each of four micro-batches
        ([100] * 6 + [200] * 6, [100, 100, 200]),  # environment steps
    ],
)
def test_one_optimizer_step_in_every_is_sampled(steps, sampled):
    schedule = Schedule(5)
    assert [step for step in steps if schedule.advance(step).sample] == sampled


def test_histograms_grow_rarer():
    schedule = Schedule(1)
    due = [sample for sample in range(20_000) if schedule.advance().histograms]
    assert due[:3] == [0, 4, 12]
    assert len(due) == 100


def test_total_keeps_a_nan_that_an_infinity_would_hide():
    assert math.isnan(combined([math.inf, math.nan]))
    assert combined([3e200, 4e200]) == pytest.approx(5e200)


def test_update_of_zero_weights_has_no_ratio():
    measured = Measurement(weight_norms={"w": 4.0, "b": 0.0}, update_norms={"w": 0.6, "b": 0.8})
    series = parameter_series(measured, "critic")
    assert {name: value for name, value in series.items() if "ratio" in name} == {
        "update_ratio/critic/w": 0.15,
        "update_ratio/critic/total": 0.25,
    }


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(width=32), max_size=50))
def test_histogram_accounts_for_every_value(values):
    data = histogram(values)
    assert sum(data["counts"]) == sum(map(math.isfinite, values)) == len(values) - data["nonfinite"]
    assert data["counts"] == np.histogram(list(filter(math.isfinite, values)), data["edges"])[0].tolist()
    assert len(data["edges"]) == len(data["counts"]) + 1
    assert np.all(np.diff(data["edges"]) > 0)


def test_sample_of_a_large_matrix_visits_every_column():
    indices = np.arange(0, 4096 * 512, stride(4096 * 512))
    assert len(indices) <= 8192
    assert len(set(indices % 512)) == 512


def test_numpy_gradients_give_norms_and_a_missing_state(db_path):
    with gradwatch.start() as run:
        for scale in (1, 2):
            run.log_gradients({"a.w": scale * np.float32([3e20, 4e20]), "b": None})
    view = gradwatch.open().run(run.id)
    assert view.series("grad_norm/a/w").values == pytest.approx([5e20, 1e21])
    assert view.series("grad_norm/total").steps.tolist() == [0, 1]
    assert "grad_norm/b" not in view.names()
    assert [record.data["missing"] for record in view.records("gradient_state")] == [["b"]]


def test_gradients_that_come_and_go_do_not_flood_the_records(db_path):
    with gradwatch.start() as run:
        reporter = tracking_of(run).reporters.get(None, every=50)
        for step in range(1000):
            reporter.missing(step, [f"expert/{step % 7}"], reporter.schedule.advance(step).sample)
    records = gradwatch.open().run(run.id).records("gradient_state")
    assert [record.step for record in records] == [*range(100), *range(100, 1000, 50)]


def test_gradient_that_is_no_number_is_named(db_path):
    with gradwatch.start() as run, pytest.raises(TypeError, match=r"'w', but got str"):
        run.log_gradients({"w": "large"})
