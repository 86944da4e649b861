"""A group's curve against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import stats
from support.dashboard_data import Writer

import gradwatch
from gradwatch.api.views.group_curve import Departure, Member, departures, group_curve


@pytest.fixture
def members(db_path):
    def stored(*curves, max_points=None):
        writer = Writer(db_path)
        ids = [writer.add("p", "run", {"x": curve}) for curve in curves]
        writer.close()
        every = [gradwatch.open().run(each).series("x", max_points=max_points) for each in ids]
        return [Member(series, series.steps.astype(float)) for series in every]

    return stored


def test_short_runs_are_averaged_point_for_point(members):
    values = np.random.default_rng(0).normal(size=(4, 300))
    curve = group_curve(members(*values), 400)
    assert (curve.x.tolist(), curve.averaged, set(curve.n)) == (list(range(300)), False, {4})
    assert curve.mean == pytest.approx(values.mean(axis=0))
    assert curve.error == pytest.approx(stats.sem(values))
    assert (curve.low.tolist(), curve.high.tolist()) == (
        values.min(axis=0).tolist(),
        values.max(axis=0).tolist(),
    )


@pytest.mark.parametrize("log", [False, True])
def test_long_runs_give_true_means_and_not_the_mean_of_their_extremes(members, log):
    rng = np.random.default_rng(0)
    level = np.linspace(1, 0.2, 100_000)
    curve = group_curve(members(*rng.exponential(level, (3, 100_000)), max_points=1600), 400, log=log)
    assert curve.averaged
    assert len(curve.x) <= 400
    late = curve.x > 10_000
    ratios = curve.mean[late] / np.interp(curve.x[late], np.arange(100_000), level)
    assert ratios.mean() == pytest.approx(1, abs=0.01)
    assert ratios == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("most", [100, 10_000])
def test_one_curve_logged_at_different_intervals_gives_that_curve(members, most):
    every = [np.arange(0, 3001, interval) for interval in (1, 50, 60)]
    curve = group_curve(members(*((steps, 1 + 3 * np.exp(-steps / 500)) for steps in every)), most)
    assert set(curve.n) == {3}
    assert curve.mean == pytest.approx(1 + 3 * np.exp(-curve.x / 500), rel=0.025)


@pytest.mark.parametrize("most", [100, 10_000])
def test_a_run_counts_only_until_it_breaks_or_ends_and_that_place_is_given(members, most):
    three = members(np.ones(1000), np.full(800, 2.0), np.r_[np.full(600, 6.0), np.full(400, np.nan)])
    curve = group_curve(three, most)
    for low, high, n, mean in ((0, 580, 3, 3), (620, 780, 2, 1.5), (820, 999, 1, 1)):
        within = (curve.x >= low) & (curve.x <= high)
        assert (set(curve.n[within]), set(curve.mean[within].round(9))) == ({n}, {mean})
    assert departures(three) == [Departure(1, 799, 799, False), Departure(2, 600, 600, True)]


def test_a_span_gets_its_own_points_and_one_beyond_each_end(members):
    two = members(np.arange(5000.0), np.arange(20.0))
    curve = group_curve(two, 100, (1000, 1010))
    assert curve.x.tolist() == curve.mean.tolist() == list(range(999, 1012))
    assert len(group_curve(two, 100, (9000, 9100)).x) == len(group_curve([], 100).x) == 0


@pytest.mark.parametrize("max_points", [None, 10])
@pytest.mark.parametrize("span", [(-np.inf, np.inf), (2.2, 2.4), (-5, 0.0)])
@pytest.mark.parametrize("log", [False, True])
def test_odd_values_and_spans_give_a_curve_in_order(members, max_points, span, log):
    odd = members([1e308, -1e308, np.inf] * 9, [np.nan] * 30, ([3] * 20, np.ones(20)), max_points=max_points)
    curve = group_curve(odd, 10, span, log=log)
    assert len(curve.x)
    assert (np.diff(curve.x) > 0).all()
    assert curve.n.max() <= 2
