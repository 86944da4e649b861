import re

import numpy as np
import pytest
from scipy.special import expit, softmax
from support.validating import make_set, open_pass, validate

from gradwatch.trackers.validation.tallies.calibration import Calibration

Z = np.zeros


@pytest.mark.parametrize(
    ("task", "options", "error", "says"),
    [
        ("classification", {}, ValueError, "task must be one of 'binary', 'multiclass'"),
        ("binary", {"outputs": "probs"}, ValueError, "outputs must be one of 'logits', 'probabilities'"),
        ("binary", {"ranks": 0}, ValueError, "ranks must be one of"),
        ("binary", {"scope": ""}, ValueError, "scope must be"),
        ("binary", {"step": 1.5}, TypeError, "step must be a whole number"),
        ("binary", {"step": -1}, ValueError, "step must be 0 or more"),
        ("tokens", {"ignore_index": "pad"}, TypeError, "ignore_index must be a whole number"),
        ("multiclass", {"classes": 10}, TypeError, "classes must be a list of names"),
        ("binary", {"classes": ["spam"]}, ValueError, "two names in classes"),
        ("binary", {"metrics": [len]}, TypeError, "metrics must map names to functions"),
        ("binary", {"metrics": {"f": 3}}, TypeError, "metrics['f'] must be a function"),
        ("binary", {"metrics": {"loss": len}}, ValueError, "'loss' is taken"),
        ("regression", {"confusion_metrics": {"f": len}}, ValueError, "needs a confusion matrix"),
        ("binary", {"loader": 32}, TypeError, "loader must be the DataLoader"),
    ],
)
def test_a_wrong_argument_is_named(task, options, error, says):
    with pytest.raises(error, match=re.escape(says)):
        open_pass(task, **options)


@pytest.mark.parametrize(
    ("task", "arguments", "error", "says"),
    [
        (
            "multiclass",
            (Z(32), Z(32)),
            ValueError,
            'but got (32,). For one score an example, use validation("binary")',
        ),
        ("multiclass", (Z((32, 1)), Z(32)), ValueError, "(batch, classes), but got (32, 1)"),
        ("multiclass", (Z((32, 5)), Z(31)), ValueError, "needs targets shaped (32,)"),
        ("multiclass", (Z((2, 3, 8, 8)), Z((2, 8, 7))), ValueError, "(2, 3, 8) or (2, 8, 8)"),
        ("binary", (Z((32, 2)), Z(32)), ValueError, 'use validation("multiclass")'),
        ("regression", (Z((32, 3)), Z((32, 1))), ValueError, "broadcasting"),
        ("regression", (Z((1, 32)), Z((32, 1))), ValueError, "broadcasting"),
        ("regression", (Z(32), Z(1)), ValueError, "broadcasting"),
        ("multilabel", (Z(32), Z(32)), ValueError, "(batch, labels)"),
        ("multiclass", (Z((2, 5)), [0, 5]), ValueError, "from 0 to 4, but got the label 5."),
        ("multiclass", (Z((2, 5)), [0, -1]), ValueError, "but got the label -1."),
        ("tokens", (Z((2, 5)), [0, 1.5]), ValueError, "but got the label 1.5."),
        ("multiclass", (Z((2, 5)), [0, np.nan]), ValueError, "but got the label nan."),
        ("binary", (Z(2), [-1, 1]), ValueError, "0 or 1, but got the label -1."),
        ("multilabel", (Z((1, 3)), [[0, 2, 1]]), ValueError, "0 or 1, but got the label 2."),
        ("multiclass", (Z((1, 3)), [[1, 1, 0]]), ValueError, "adds up to 2"),
        ("multiclass", (Z((1, 3)), [[0, 0, 0]]), ValueError, "adds up to 0"),
        (
            "multiclass",
            (Z((2, 3)), ["cat", "dog"]),
            TypeError,
            "targets must be a tensor or array of numbers",
        ),
        ("multiclass", ({"logits": Z((2, 3))}, Z(2)), TypeError, "outputs.logits"),
        ("binary", (Z(2),), ValueError, "outputs without targets"),
        ("binary", (), ValueError, "neither outputs nor a loss"),
        ("binary", (Z(4), Z(4), Z(3)), ValueError, "loss must be the batch's mean, or one value an example"),
        ("binary", (Z(4), Z(4), Z((4, 4))), ValueError, "but is shaped (4, 4)"),
        (None, (None, None, "0.3", 1), TypeError, "loss must be a tensor or array of numbers, but got str"),
        (None, (None, None, 0.3, -1), ValueError, "count must be"),
        (None, (None, None, 0.3, np.inf), ValueError, "count must be"),
        ("binary", (Z(4), Z(4), None, None, Z(3)), ValueError, "weights must have one value an example"),
        ("binary", (Z(2), Z(2), None, None, [1, -1]), ValueError, "weights must be finite and 0 or more"),
        ("regression", (Z(2), Z(2), None, None, [1, np.nan]), ValueError, "weights must be finite"),
    ],
)
def test_a_wrong_batch_raises_at_once_and_adds_nothing(task, arguments, error, says):
    with open_pass(task) as val, pytest.raises(error, match=re.escape(says)):
        val.update(*arguments)
    assert val.result == {"count": 0}


def test_the_number_of_classes_must_not_change_or_differ_from_their_names():
    with open_pass("multiclass") as val, pytest.raises(ValueError, match=r"got 4 outputs .* after 3"):
        val.update(Z((2, 3)), Z(2))
        val.update(Z((2, 4)), Z(2))
    with pytest.raises(ValueError, match="classes has 2 names, but the outputs have 3"):
        validate("multiclass", Z((2, 3)), Z(2), classes=["cat", "dog"])


@pytest.mark.parametrize("task", ["regression", None])
@pytest.mark.parametrize(
    ("metric", "says"), [(lambda a, b: np.mean(a), "Leave out the mean"), (lambda a, b: a - b, "broadcast")]
)
def test_a_custom_metric_must_give_one_value_an_example(task, metric, says):
    with pytest.raises(ValueError, match=rf"metrics\['gap'\] must return one value an example.*{says}"):
        validate(task, Z((8, 1)), Z(8), metrics={"gap": metric})


def test_a_confusion_metric_must_give_one_number_or_one_for_each_class():
    with pytest.raises(TypeError, match=r"confusion_metrics\['recalls'\] must return one number"):
        validate("binary", *make_set("binary"), confusion_metrics={"recalls": np.ravel})


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "tokens"])
def test_probabilities_said_to_be_logits_warn(task):
    logits, targets = make_set(task)
    chances = softmax(logits, axis=1) if task in ("multiclass", "tokens") else expit(logits)
    (warning,) = validate(task, chances, targets, outputs="logits").said
    assert 'pass outputs="probabilities"' in warning


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "tokens"])
def test_logits_taken_for_probabilities_warn_and_give_no_log_loss(task):
    val = validate(task, *make_set(task), outputs="probabilities")
    assert 'Pass outputs="logits"' in val.said[0] and np.isnan(val.result["log_loss"])


def test_logits_that_only_partly_look_like_probabilities_do_not_warn():
    logits, targets = make_set("binary")
    logits[:-1] = expit(logits[:-1])
    logits[-1] = -0.1
    assert validate("binary", logits, targets).said == []
    assert validate("binary", Z(500), targets).said == []


@pytest.mark.parametrize("batches", [[], [(Z((0, 3)), Z(0))], [([], [])], [(Z((2, 3)), [-100, -100])]])
def test_an_empty_pass_warns_and_records_nothing(batches):
    with open_pass("multiclass") as val:
        for batch in batches:
            val.update(*batch)
    assert val.result == {"count": 0} and val.records == [] and "was empty" in val.said[0]


def test_a_pass_is_used_once_and_inside_its_block():
    val = open_pass("binary")
    with pytest.raises(RuntimeError, match="before its block began"):
        val.update(Z(2), Z(2))
    with val, pytest.raises(RuntimeError, match="has not ended"):
        _ = val.result
    with pytest.raises(RuntimeError, match="after its block ended"):
        val.update(Z(2), Z(2))
    with pytest.raises(RuntimeError, match="one pass"), val:
        pass


def test_a_failure_of_the_tracker_itself_warns_once_and_gives_nan(monkeypatch):
    reduce = Calibration.reduce

    def out_of_memory(self, chunk):
        if len(chunk.labels) > 1:
            raise MemoryError("no room")
        return reduce(self, chunk)

    monkeypatch.setattr(Calibration, "reduce", out_of_memory)
    val = validate("binary", *make_set("binary", count=100_000), batch=20_000)
    assert np.isnan(val.result["accuracy"]) and val.result["count"] == 100_000
    assert len(val.said) == 1 and "MemoryError: no room" in val.said[0]


def test_two_scores_with_one_hot_targets_are_not_silently_binary():
    logits, targets = make_set("multiclass", width=2)
    assert 'use validation("multiclass")' in validate("binary", logits, np.eye(2)[targets]).said[0]
