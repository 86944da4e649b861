"""The loss, the count and custom metrics."""

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import metrics as sk
from support.validating import make_set, open_pass, validate


def padded_sentences():
    logits, tokens = make_set("tokens", count=12 * 6, width=9)
    logits, tokens = logits.reshape(12, 6, 9), tokens.reshape(12, 6)
    losses = -np.take_along_axis(log_softmax(logits.astype(float), -1), tokens[..., None], -1)[..., 0]
    real = np.arange(6) < np.array([6, 1, 3, 5, 0, 0, 0, 0, 2, 6, 0, 4])[:, None]  # one batch is all padding
    return logits, np.where(real, tokens, -100), np.ma.array(losses, mask=~real)


LOSS_FORMS = {
    "mean": lambda losses: np.ma.filled(losses.mean(), np.nan),
    "each token": lambda losses: losses.filled(7.0),
    "each token, flat": lambda losses: losses.filled(0.0).ravel(),
    "each sentence": lambda losses: losses.mean(1).filled(np.nan),
}


@pytest.mark.parametrize("with_outputs", [True, False])
@pytest.mark.parametrize("form", LOSS_FORMS)
def test_a_token_loss_is_weighted_by_tokens_in_every_form(form, with_outputs):
    logits, tokens, losses = padded_sentences()
    with open_pass("tokens") as val:
        for rows in np.split(np.arange(12), 3):
            val.update(
                logits[rows] if with_outputs else None, tokens[rows], loss=LOSS_FORMS[form](losses[rows])
            )
    assert val.result["loss"] == pytest.approx(losses.mean())
    assert val.result["perplexity"] == pytest.approx(np.exp(losses.mean()))
    assert val.result["count"] == 27 and val.said == []


@pytest.mark.parametrize("task", [None, "tokens", "multiclass"])
def test_count_weights_a_loss_that_comes_alone(task):
    with open_pass(task) as val:
        val.update(loss=1.0, count=30)
        val.update(loss=np.float32(5.0), count=np.int64(10))
        val.update(loss=np.nan, count=0)
    assert (val.result["loss"], val.result["count"]) == (2.0, 40)


def test_losses_of_single_examples_count_themselves():
    with open_pass(None) as val:
        val.update(loss=[1.0, 2.0, 3.0])
        val.update(loss=[6.0])
    assert val.result == {"loss": 3.0, "count": 4} and val.said == []


def test_a_mean_loss_with_no_count_warns():
    with open_pass(None) as val:
        val.update(loss=1.0)
    assert "count=" in val.said[0]


@pytest.mark.parametrize("task", ["regression", "multilabel", None])
@pytest.mark.parametrize("reduce", [np.mean, lambda each: each.mean(1), np.asarray])
def test_a_short_last_batch_does_not_bias_the_loss(task, reduce):
    outputs, targets = make_set("multilabel", count=65)
    losses = (outputs.astype(float) - targets) ** 2
    with open_pass(task) as val:
        for rows in (slice(0, 64), slice(64, 65)):
            val.update(outputs[rows], targets[rows], loss=reduce(losses[rows]))
    assert val.result["loss"] == pytest.approx(losses.mean()) and val.result["count"] == 65


@pytest.mark.parametrize("task", ["binary", None])
def test_a_loss_in_an_update_of_its_own_is_not_counted_twice(task):
    outputs, targets = make_set("binary", count=20)
    with open_pass(task, metrics={"gap": np.subtract}) as val:
        val.update(outputs, targets)
        val.update(loss=0.25, count=20)
    assert (val.result["count"], val.result["loss"]) == (20, 0.25)


def test_a_nan_loss_is_kept():
    outputs, targets = make_set("binary", count=20)
    with open_pass("binary") as val:
        val.update(outputs, targets, loss=np.nan)
    assert np.isnan(val.result["loss"]) and val.result["accuracy"] > 0


@pytest.mark.parametrize("task", ["binary", None])
def test_a_custom_metric_is_averaged_over_the_whole_set(task):
    outputs, targets = make_set("binary", count=101)
    hinge = {"hinge": lambda scores, labels: np.maximum(0, 1 - scores * (2 * labels - 1))}
    result = validate(task, outputs, targets, batch=50, metrics=hinge).result
    assert result["hinge"] == pytest.approx(sk.hinge_loss(targets, outputs)) and result["count"] == 101


def test_custom_metrics_skip_ignored_tokens_and_weigh_sentences_alike():
    logits, tokens, _ = padded_sentences()
    metrics = {
        "hit": lambda scores, labels: scores.argmax(-1) == labels,
        "length": lambda scores, labels: (labels != -100).sum(1),
    }
    result = validate("tokens", logits, tokens, batch=5, metrics=metrics).result
    assert result["hit"] == result["accuracy"] and result["length"] == pytest.approx(27 / 7)


def test_with_no_task_outputs_may_be_anything():
    same = {"exact_match": lambda said, meant: [a == b for a, b in zip(said, meant, strict=True)]}
    with open_pass(None, metrics=same) as val:
        val.update(["a cat", "a dog", "a cow"], ["a cat", "a dog", "an ox"])
        val.update(["a hen"], ["a hen"])
    assert val.result == {"exact_match": 0.75, "count": 4}


def test_a_confusion_metric_sees_the_whole_matrix():
    outputs, targets = make_set("binary")
    costs = np.array([[0, 1], [20, 0]])
    val = validate(
        "binary", outputs, targets, confusion_metrics={"cost": lambda matrix: (matrix * costs).sum()}
    )
    assert val.result["cost"] == np.sum((outputs > 0) & (targets == 0)) + 20 * np.sum(
        (outputs <= 0) & (targets == 1)
    )
    assert val.records[0]["metrics"]["cost"] == val.result["cost"]


def test_unshifted_targets_are_pointed_out():
    logits, tokens = make_set("tokens", width=50)
    with open_pass("tokens") as val:
        val.update(logits * 4, np.roll(tokens, 1), loss=2.0)
    assert "logits[:, :-1]" in val.said[0]
