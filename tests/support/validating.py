"""Run validation passes over arrays, and compute what scikit-learn says of the whole set."""

import warnings

import numpy as np
from scipy.special import expit, logsumexp, softmax
from sklearn import metrics as sk

from gradwatch.trackers.recording.recorder import Recorder
from gradwatch.trackers.validation import Validation, check_options

RANKING = ("auroc", "average_precision")


class Notebook(Recorder):
    """A recorder that stores nothing, and keeps a pass's record and warnings for the test to read."""

    def __init__(self):
        super().__init__()
        self.enabled = True
        self.records, self.said = [], []
        self.warnings.once = lambda key, message: self.said.append(message)

    def record(self, kind, name, data, *args, **kwargs):
        if kind == "validation":
            self.records.append(data)


def open_pass(task, loader=None, **options):
    recorder = Notebook()
    val = Validation(recorder, check_options(task, **options), loader)
    val.said, val.records = recorder.said, recorder.records
    return val


def validate(task, scores, targets, *, batch=37, convert=np.asarray, **options):
    with open_pass(task, **options) as val:
        for start in range(0, len(scores), batch):
            val.update(convert(scores[start : start + batch]), convert(targets[start : start + batch]))
    return val


def make_set(task, count=500, width=7, seed=0):
    """Outputs of a model that is right more often than chance, and their targets."""
    rng = np.random.default_rng(seed)
    if task in ("multiclass", "tokens"):
        targets = rng.integers(0, width, count)
        outputs = rng.normal(size=(count, width))
        outputs[np.arange(count), targets] += 1.5
    elif task == "regression":
        targets = rng.normal(3, 2, (count, width))
        outputs = targets + rng.normal(size=targets.shape)
    else:
        targets = (rng.random(count if task == "binary" else (count, width)) < 0.3).astype(np.int64)
        outputs = rng.normal(size=targets.shape) + 1.5 * targets - 0.7
    return outputs.astype(np.float32), targets


def oracle(task, outputs, targets):
    """The metrics of logits, or of a regression, with all the data in hand."""
    outputs = np.asarray(outputs, np.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {"count": len(targets), **_ORACLES[task](outputs, targets)}


def assert_matches(result, expected, tolerance=1e-9):
    assert set(result) == set(expected)
    for name, value in expected.items():
        allowed = 1e-3 if name in RANKING and expected["count"] > 2000 else tolerance * max(abs(value), 1)
        assert abs(result[name] - value) <= allowed, (name, result[name], value)


def _calibration(confidence, came_true):
    bins = np.minimum((confidence * 15).astype(int), 14)
    gaps = [
        np.mean(bins == b) * abs(confidence[bins == b].mean() - came_true[bins == b].mean())
        for b in set(bins)
    ]
    return sum(gaps)


def _scores(targets, predicted, average):
    figures = sk.precision_recall_fscore_support(targets, predicted, average=average, zero_division=0)
    return {"accuracy": sk.accuracy_score(targets, predicted), **dict(zip(_PRF, figures[:3], strict=True))}


def _binary(logits, targets):
    return {
        **_scores(targets, logits > 0, "binary"),
        "mcc": sk.matthews_corrcoef(targets, logits > 0),
        "auroc": sk.roc_auc_score(targets, logits),
        "average_precision": sk.average_precision_score(targets, logits),
        "log_loss": sk.log_loss(targets, expit(logits), labels=[0, 1]),
        "calibration_error": _calibration(expit(logits), targets),
    }


def _log_odds(logits, label):
    """In the order of the class's probability, with none of the ties that rounding gives to that."""
    return logits[:, label] - logsumexp(np.delete(logits, label, axis=1), axis=1)


def _multiclass(logits, targets):
    chances, predicted, labels = softmax(logits, axis=1), logits.argmax(1), range(logits.shape[1])
    each = [(targets == label, _log_odds(logits, label)) for label in np.unique(targets)]
    top = (
        {"top5_accuracy": sk.top_k_accuracy_score(targets, logits, k=5, labels=labels)}
        if len(labels) > 5
        else {}
    )
    return {
        **_scores(targets, predicted, "macro"),
        **top,
        "mcc": sk.matthews_corrcoef(targets, predicted),
        "auroc": np.mean([sk.roc_auc_score(*pair) for pair in each]),
        "average_precision": np.mean([sk.average_precision_score(*pair) for pair in each]),
        "log_loss": sk.log_loss(targets, chances, labels=labels),
        "calibration_error": _calibration(chances.max(1), predicted == targets),
    }


def _multilabel(logits, targets):
    return {
        **_scores(targets, logits > 0, "macro"),
        "label_accuracy": 1 - sk.hamming_loss(targets, logits > 0),
        "mcc": np.mean([sk.matthews_corrcoef(t, s > 0) for t, s in zip(targets.T, logits.T, strict=True)]),
        "auroc": sk.roc_auc_score(targets, logits),
        "average_precision": sk.average_precision_score(targets, logits),
        "log_loss": sk.log_loss(targets.ravel(), expit(logits).ravel()),
        "calibration_error": _calibration(expit(logits).ravel(), targets.ravel()),
    }


def _regression(outputs, targets):
    return {
        "mae": sk.mean_absolute_error(targets, outputs),
        "rmse": sk.root_mean_squared_error(targets, outputs),
        "r2": sk.r2_score(targets, outputs),
    }


def _tokens(logits, targets):
    loss = sk.log_loss(targets, softmax(logits, axis=1), labels=range(logits.shape[1]))
    return {
        "log_loss": loss,
        "perplexity": np.exp(loss),
        "accuracy": sk.accuracy_score(targets, logits.argmax(1)),
    }


_PRF = ("precision", "recall", "f1")
_ORACLES = {
    "binary": _binary,
    "multiclass": _multiclass,
    "multilabel": _multilabel,
    "regression": _regression,
    "tokens": _tokens,
}
TASKS = tuple(_ORACLES)
