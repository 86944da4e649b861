import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as sk
from support.validating import RANKING, make_set, oracle, validate

from gradwatch.trackers.validation.tallies.band import Band, Tolerance
from gradwatch.trackers.validation.tallies.ranking_curves import RankingCurves

COUNT = 200_000


def scores_and_targets(kind):
    rng = np.random.default_rng(0)
    targets = rng.random(COUNT) < {"rare": 0.0005, "common": 0.999}.get(kind, 0.3)
    signal = rng.normal(size=COUNT) + targets * (3 if kind == "rare" else 1)
    scores = {
        "saturated logits": 40 * signal + 100,
        "saturated probabilities": expit(8 * signal + 10).astype(np.float32),
        "bunched": 0.5 + 1e-12 * signal,
        "bunched in float32": (0.9 + 1e-6 * signal).astype(np.float32),
        "two bunches": np.where(rng.random(COUNT) < 0.5, -1e6, 1e-30) + 1e-8 * signal,
        "few values": signal.round(),
        "drifting": signal + np.linspace(0, 50, COUNT),
    }.get(kind, signal)
    return scores, targets


def assert_within_bounds(val, expected):
    for name in RANKING:
        bound = val.records[0]["error_bounds"][name]
        assert abs(val.result[name] - expected[name]) <= bound + 1e-12, name
        assert bound <= 0.001, name


def ranked_by_scikit_learn(scores, targets):
    return {
        "auroc": sk.roc_auc_score(targets, scores),
        "average_precision": sk.average_precision_score(targets, scores),
    }


@pytest.mark.parametrize(
    "kind",
    [
        "saturated logits",
        "saturated probabilities",
        "bunched",
        "bunched in float32",
        "two bunches",
        "few values",
        "drifting",
        "rare",
        "common",
    ],
)
def test_awkward_scores_are_within_the_stored_bound_of_scikit_learn(kind):
    scores, targets = scores_and_targets(kind)
    outputs = "probabilities" if kind.endswith(("probabilities", "bunched", "float32")) else "logits"
    val = validate("binary", scores, targets, batch=4096, outputs=outputs)
    assert_within_bounds(val, ranked_by_scikit_learn(scores, targets))


@pytest.mark.parametrize("order", ["rising", "falling", "by class", "closing in"])
def test_the_bound_holds_in_any_order(order):
    scores, targets = scores_and_targets("plain")
    keys = {"rising": scores, "falling": -scores, "by class": targets, "closing in": -abs(scores - 1)}
    rows = np.argsort(keys[order], kind="stable")
    val = validate("binary", scores[rows], targets[rows], batch=4096)
    assert_within_bounds(val, ranked_by_scikit_learn(scores, targets))


@pytest.mark.parametrize(("count", "width", "scale"), [(80_000, 3, 1e-6), (80_000, 3, 60), (25_000, 100, 1)])
def test_multiclass_is_within_the_stored_bound(count, width, scale):
    outputs, targets = make_set("multiclass", count, width)
    rows = np.argsort(targets, kind="stable")  # as image folders are read
    val = validate("multiclass", scale * outputs[rows], targets[rows], batch=512)
    assert_within_bounds(val, oracle("multiclass", scale * outputs, targets))


@pytest.mark.parametrize(("width", "limit"), [(16, 0.0005), (17, 0.001), (257, 0.002)])
def test_a_model_at_chance_stays_within_the_documented_limit(width, limit):
    rng = np.random.default_rng(0)
    outputs, targets = rng.normal(size=(20_000, width)), rng.integers(0, 10, 20_000)
    val, expected = (
        validate("multiclass", outputs, targets, batch=512),
        oracle("multiclass", outputs, targets),
    )
    bounds = val.records[0]["error_bounds"]
    assert 0 < bounds["auroc"] <= limit
    assert all(abs(val.result[name] - expected[name]) <= min(bounds[name], 0.001) for name in RANKING)


def test_many_classes_of_equal_size_have_a_bound_under_a_thousandth_even_at_chance():
    rng = np.random.default_rng(0)
    outputs, targets = rng.normal(size=(9000, 257)), np.arange(9000) % 257
    assert_within_bounds(validate("multiclass", outputs, targets), oracle("multiclass", outputs, targets))


def test_a_small_set_is_exact_and_says_so():
    scores, targets = make_set("binary", count=16_000)
    val = validate("binary", scores, targets, batch=1000)
    assert val.records[0]["error_bounds"] == dict.fromkeys(RANKING, 0)
    assert_within_bounds(val, ranked_by_scikit_learn(scores, targets))


def test_infinite_logits_rank_first_and_last():
    scores, targets = np.array([np.inf, -np.inf, 1, -np.inf, 2]), np.array([1, 0, 1, 1, 0])
    expected = ranked_by_scikit_learn(np.clip(scores, -9, 9), targets)
    assert_within_bounds(validate("binary", scores, targets), expected)


def test_one_class_has_no_auroc_and_a_warning():
    val = validate("binary", np.linspace(-1, 1, 10), np.zeros(10))
    assert np.isnan(val.result["auroc"]) and val.result["accuracy"] == 0.5
    assert "one class only" in val.said[0]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.sampled_from([0, 1, 8]), st.sampled_from([0.05, 0.3, 1.0]))
def test_bounds_hold_even_at_a_tolerance_that_loses_most_of_the_data(seed, decimals, share):
    rng, tolerance = np.random.default_rng(seed), Tolerance(share, share / 2, exact_up_to=2)
    sides = [(rng.normal(size=rng.integers(1, 300)) + rng.normal()).round(decimals) for _ in range(2)]
    bands = []
    for scores in sides:
        band = Band.empty()
        for piece in np.array_split(-scores, min(len(scores), 5)):
            band = (band + Band.of_sorted(np.sort(piece), np.arange(1, len(piece) + 1))).pruned(tolerance)
        bands.append(band)
    expected = ranked_by_scikit_learn(np.concatenate(sides), np.repeat([1, 0], [len(side) for side in sides]))
    curve = RankingCurves(*bands)
    for name, estimate in zip(RANKING, (curve.auroc(), curve.average_precision()), strict=True):
        assert abs(estimate.value - expected[name]) <= estimate.bound + 1e-12


def test_stored_curves_lie_on_scikit_learns():
    scores, targets = make_set("binary", count=3000)
    (curve,) = validate("binary", scores, targets).records[0]["curves"]
    false, true, _ = sk.roc_curve(targets, scores, drop_intermediate=False)
    precision, recall, _ = sk.precision_recall_curve(targets, scores)
    roc, pr = (list(zip(*curve[name].values(), strict=True)) for name in ("roc", "pr"))
    assert set(roc) <= set(zip(false.round(5), true.round(5), strict=True))
    assert set(pr[1:]) <= set(zip(recall.round(5), precision.round(5), strict=True))
    assert (roc[0], roc[-1], curve["class"]) == ((0, 0), (1, 1), 1)
    assert 50 < len(roc) <= 100
