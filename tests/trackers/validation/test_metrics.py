import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as sk
from support.validating import TASKS, assert_matches, make_set, open_pass, oracle, validate


def tolerance(task):
    return 1e-6 if task == "tokens" else 1e-9  # a vocabulary's exponentials are taken in float32


@pytest.mark.parametrize("task", TASKS)
def test_metrics_equal_scikit_learns_with_a_short_last_batch(task):
    outputs, targets = make_set(task, count=500)
    val = validate(task, outputs, targets, batch=64)
    assert_matches(val.result, oracle(task, outputs, targets), tolerance(task))
    assert val.said == []


@pytest.mark.parametrize("task", TASKS)
def test_a_set_of_many_chunks_gives_the_same_metrics(task):
    outputs, targets = make_set(task, count=70_001, width=6)
    val = validate(task, outputs, targets, batch=5000)
    assert_matches(val.result, oracle(task, outputs, targets), tolerance(task))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(TASKS), st.integers(0, 2**32), st.lists(st.integers(0, 300), max_size=12))
def test_results_do_not_depend_on_batch_size_or_order(task, seed, cuts):
    outputs, targets = make_set(task, count=300, seed=seed)
    outputs = outputs.round(1)  # with ties
    whole = validate(task, outputs, targets, batch=300)
    with open_pass(task) as pieces:
        for rows in np.split(np.random.default_rng(seed).permutation(300), sorted(cuts)):
            pieces.update(outputs[rows], targets[rows])
    assert_matches(pieces.result, whole.result, 1e-13)
    assert np.array_equal(pieces.confusion, whole.confusion)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "tokens"])
def test_probabilities_give_what_their_logits_give(task):
    logits, targets = make_set(task)
    wide = logits.astype(np.float64)
    chances = softmax(wide, axis=1) if task in ("multiclass", "tokens") else expit(wide)
    val = validate(task, chances, targets, outputs="probabilities")
    assert_matches(val.result, oracle(task, logits, targets))
    assert val.said == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_certain_mistake_costs_the_log_loss_that_scikit_learn_gives(dtype):
    chances, targets = np.array([0, 1, 0.25, 1], dtype), np.array([1, 1, 0, 0])
    val = validate("binary", chances, targets, outputs="probabilities")
    assert val.result["log_loss"] == pytest.approx(sk.log_loss(targets, chances), rel=1e-6)


def test_confusion_has_true_classes_as_rows():
    outputs, targets = make_set("multiclass")
    expected = sk.confusion_matrix(targets, outputs.argmax(1))
    assert np.array_equal(validate("multiclass", outputs, targets).confusion, expected)
    outputs, targets = make_set("binary")
    assert np.array_equal(
        validate("binary", outputs, targets).confusion, sk.confusion_matrix(targets, outputs > 0)
    )
    outputs, targets = make_set("multilabel")
    expected = sk.multilabel_confusion_matrix(targets, outputs > 0)
    assert np.array_equal(validate("multilabel", outputs, targets).confusion, expected)


def test_macro_averages_cover_the_classes_that_are_true_or_predicted():
    outputs, targets = make_set("multiclass", width=8)
    targets = np.minimum(targets, 5)  # 6 is only predicted
    outputs[:, 7] = -50  # 7 is absent
    val = validate("multiclass", outputs, targets)
    assert_matches(val.result, oracle("multiclass", outputs, targets))
    assert val.records[0]["per_class"]["index"] == list(range(7))


def test_equal_logits_do_not_all_count_as_top_five():
    outputs, targets = np.zeros((100, 20), np.float32), np.arange(100) % 20
    result = validate("multiclass", outputs, targets).result
    assert (result["top5_accuracy"], result["accuracy"], result["auroc"]) == (0.25, 0.05, 0.5)


def test_masked_logits_are_no_fault():
    outputs, targets = make_set("multiclass")
    outputs[targets != 0, 0] = -np.inf
    expected = oracle("multiclass", np.maximum(outputs, -1e4), targets)
    assert_matches(validate("multiclass", outputs, targets).result, expected)


@pytest.mark.parametrize("task", ["binary", "multiclass", "tokens"])
def test_ignored_targets_count_for_nothing_whatever_their_outputs(task):
    outputs, targets = make_set(task)
    ignored = np.arange(len(targets)) % 3 == 0
    expected = oracle(task, outputs[~ignored], targets[~ignored])
    outputs[ignored], targets[ignored] = np.nan, -100
    assert_matches(validate(task, outputs, targets).result, expected, tolerance(task))


def test_multilabel_skips_single_unknown_labels():
    outputs, targets = make_set("multilabel", width=2)
    targets[:200, 0] = -1
    result = validate("multilabel", outputs, targets, ignore_index=-1).result
    each = [
        oracle("binary", outputs[200:, 0], targets[200:, 0]),
        oracle("binary", outputs[:, 1], targets[:, 1]),
    ]
    for name in ("f1", "mcc", "auroc", "average_precision"):
        assert result[name] == pytest.approx((each[0][name] + each[1][name]) / 2)
    assert result["count"] == 500


def test_perplexity_is_weighted_by_tokens_over_padded_sequences():
    outputs, targets = make_set("tokens", count=30 * 20, width=50)
    outputs, targets = outputs.reshape(30, 20, 50), targets.reshape(30, 20)
    real = np.arange(20) < np.arange(30)[:, None] % 20
    val = validate("tokens", outputs, np.where(real, targets, 0 - 1), batch=4, ignore_index=-1)
    assert_matches(val.result, oracle("tokens", outputs[real], targets[real]), 1e-6)
    assert val.confusion is None


def test_perplexity_is_not_capped():
    result = validate("tokens", np.array([[100.0, 0.0]]), np.array([1])).result
    assert result["perplexity"] == pytest.approx(np.exp(100))


def test_pixels_are_scored_with_iou():
    outputs, targets = make_set("multiclass", count=6 * 8 * 9, width=4)
    real = np.random.default_rng(1).random(len(targets)) > 0.1
    masks = np.where(real, targets, 255).astype(np.uint8).reshape(6, 8, 9)
    val = validate("multiclass", outputs.reshape(6, 8, 9, 4), masks, batch=4, ignore_index=255)
    iou = sk.jaccard_score(targets[real], outputs[real].argmax(1), average="macro")
    assert_matches(val.result, oracle("multiclass", outputs[real], targets[real]) | {"iou": iou})


def test_a_binary_mask_gets_the_iou_of_its_foreground():
    outputs, targets = make_set("binary", count=5 * 10 * 10)
    val = validate("binary", outputs.reshape(5, 10, 10, 1), targets.reshape(5, 10, 10) == 1, batch=2)
    assert_matches(
        val.result, oracle("binary", outputs, targets) | {"iou": sk.jaccard_score(targets, outputs > 0)}
    )


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_targets_may_be_one_hot(smoothing):
    outputs, targets = make_set("multiclass")
    one_hot = np.eye(7)[targets] * (1 - smoothing) + smoothing / 7
    assert validate("multiclass", outputs, one_hot).result == validate("multiclass", outputs, targets).result


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("batch", [1, 10])
def test_a_trailing_axis_of_one_is_squeezed(task, batch):
    outputs, targets = make_set(task, count=41, width=1 if task == "regression" else 3)
    if task == "regression":
        outputs, targets = outputs[:, 0], targets[:, 0]
    expected = oracle(task, outputs, targets)
    assert_matches(validate(task, outputs, targets[:, None], batch=batch).result, expected)
    if task != "multiclass":
        assert_matches(validate(task, outputs[:, None], targets, batch=batch).result, expected)
    # `.squeeze()` also takes the batch axis from a last batch of one.
    assert_matches(validate(task, outputs, targets, batch=batch, convert=np.squeeze).result, expected)


def test_a_trailing_axis_of_one_is_not_taken_for_the_labels():
    outputs, targets = make_set("multilabel")
    val = validate("multilabel", outputs, targets[..., None])
    assert_matches(val.result, oracle("multilabel", outputs, targets))


def test_r2_survives_a_large_offset():
    rng = np.random.default_rng(0)
    noise, spread = rng.normal(size=100_000) * 0.5, rng.normal(size=100_000)
    targets = 1.7e12 + spread
    outputs = targets + noise
    exact = sk.r2_score(targets - 1.7e12, outputs - 1.7e12)
    assert validate("regression", outputs, targets, batch=999).result["r2"] == pytest.approx(exact, abs=1e-12)


@pytest.mark.parametrize("error", [0.0, 0.5])
def test_r2_of_constant_targets_is_scikit_learns(error):
    targets = np.full(70, 0.1)
    assert validate("regression", targets + error, targets).result["r2"] == float(not error)


def test_a_regression_on_images_pools_the_pixels():
    outputs, targets = make_set("regression", count=600, width=1)
    val = validate("regression", outputs.reshape(6, 10, 10), targets.reshape(6, 10, 10), batch=4)
    assert_matches(val.result, oracle("regression", outputs, targets))


def test_a_batch_may_be_overwritten_after_its_update():
    outputs, targets = make_set("binary", count=100)
    scores, labels = np.zeros(10), np.zeros(10, int)
    with open_pass("binary") as val:
        for start in range(0, 100, 10):
            scores[:], labels[:] = outputs[start : start + 10], targets[start : start + 10]
            val.update(scores, labels)
    assert_matches(val.result, oracle("binary", outputs, targets))


def test_lists_are_arrays_too():
    outputs, targets = make_set("multiclass", count=50)
    val = validate("multiclass", outputs, targets, convert=np.ndarray.tolist)
    assert_matches(val.result, oracle("multiclass", outputs, targets))


@pytest.mark.parametrize("task", TASKS)
def test_one_nan_output_makes_the_metrics_nan_and_is_counted(task):
    outputs, targets = make_set(task)
    outputs.flat[200] = np.nan
    val = validate(task, outputs, targets)
    (warning,), result = val.said, val.result
    assert "NaN or infinite outputs for 1 " in warning and val.records[0]["nonfinite"] == 1
    assert result.pop("count") == 500
    assert set(result) == set(oracle(task, *make_set(task))) - {"count"}
    assert np.isnan(list(result.values())).all()


def test_outputs_that_are_all_infinite_leave_no_plausible_matrix():
    val = validate("multiclass", np.full((9, 3), np.inf), np.zeros(9), confusion_metrics={"trace": np.trace})
    assert np.isnan([val.result["accuracy"], val.result["trace"]]).all()
    assert val.confusion is None
    assert val.records[0]["nonfinite"] == 9
    assert len(val.said) == 1 and "NaN or infinite outputs for 9 examples" in val.said[0]
