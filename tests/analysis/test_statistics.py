import numpy as np
import pytest
from scipy import stats

from gradwatch.analysis.importance import effects
from gradwatch.analysis.statistics import estimate_mean, welch_test, wilson_interval


@pytest.mark.parametrize("n", [2, 3, 10])
def test_interval_of_a_mean_is_scipys(n):
    values = np.random.default_rng(n).normal(0.9, 0.02, n).tolist()
    estimate = estimate_mean(values)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate.interval.low, estimate.interval.high) == pytest.approx(expected, rel=1e-12)
    assert (estimate.mean, estimate.n) == (pytest.approx(np.mean(values)), n)


@pytest.mark.parametrize("seed", range(20))
def test_welch_test_is_scipys(seed):
    rng = np.random.default_rng(seed)
    scale = 10.0 ** rng.integers(-8, 8)
    ours, theirs = ((rng.normal(mean, rng.uniform(0.1, 2), rng.integers(2, 9)) * scale) for mean in (0, 2))
    difference = welch_test(ours.tolist(), theirs.tolist())
    expected = stats.ttest_ind(ours, theirs, equal_var=False)
    assert difference.p_value == pytest.approx(expected.pvalue, rel=1e-9)
    assert (difference.interval.low, difference.interval.high) == pytest.approx(
        expected.confidence_interval()
    )
    assert difference.significant == (expected.pvalue < 0.05)


@pytest.mark.parametrize(
    ("ours", "theirs"), [([1.0], [2.0, 3.0]), ([1.0, 1.0], [2.0, 2.0]), ([1e200, -1e200], [0.0, 1.0])]
)
def test_without_a_measure_of_noise_significance_is_unknown(ours, theirs):
    difference = welch_test(ours, theirs)
    assert (difference.p_value, difference.significant) == (None, None)
    assert difference.value == np.mean(ours) - np.mean(theirs)


def test_the_largest_floats_have_a_mean():
    assert estimate_mean([1.7e308, 1.7e308]).mean == 1.7e308


def test_one_repeat_has_no_interval():
    assert estimate_mean([0.5]).interval is None


@pytest.mark.parametrize(("correct", "count"), [(0, 10), (350, 360), (360, 360), (1, 1)])
def test_wilson_interval_is_scipys(correct, count):
    interval = wilson_interval(correct / count, count)
    expected = stats.binomtest(correct, count).proportion_ci(method="wilson")
    assert (interval.low, interval.high) == pytest.approx(expected, abs=1e-12)


def test_of_many_comparisons_each_is_held_to_a_share_of_the_error():
    ours, theirs = [1.0, 1.2, 1.1], [1.4, 1.5, 1.7]
    expected = stats.ttest_ind(ours, theirs, equal_var=False)
    difference = welch_test(ours, theirs, comparisons=5)
    assert (difference.p_value, difference.adjusted_p_value) == pytest.approx(
        (expected.pvalue, 5 * expected.pvalue)
    )
    assert (difference.interval.low, difference.interval.high) == pytest.approx(
        expected.confidence_interval(0.99)
    )
    assert (expected.pvalue < 0.05, difference.significant) == (True, False)


def test_a_best_value_in_mid_range_matters_though_it_has_no_correlation():
    rng = np.random.default_rng(0)
    exponent, idle = rng.uniform(-5, -1, 200), rng.uniform(0, 1, 200)
    results = (-((exponent + 3) ** 2) + rng.normal(0, 0.1, 200)).tolist()
    rate, other = effects([(10**exponent).tolist(), idle.tolist()], results)
    assert rate.explained > 0.8
    assert rate.correlation == pytest.approx(stats.spearmanr(exponent, results).statistic)
    assert abs(rate.correlation) < 0.25
    assert other.explained < 0.05
    assert rate.p_value < 0.01 < 0.05 < other.p_value


def test_share_explained_follows_from_the_kruskal_wallis_statistic():
    groups = {"adam": [5, 7, 7, np.inf], "sgd": [1, 2, 5], None: [3, 8, 2]}
    (found,) = effects(
        [[key for key, own in groups.items() for _ in own]], [v for own in groups.values() for v in own]
    )
    assert found.explained == pytest.approx((stats.kruskal(*groups.values()).statistic - 2) / (10 - 3))
    assert found.correlation is None


def test_a_label_that_differs_in_every_run_explains_nothing():
    assert effects([list("abcdef")], [1, 2, 3, 4, 5, 6])[0].explained == 0
    assert effects([[1, 2, 3, 4]], [7, 7, 7, 7])[0].explained == 0
