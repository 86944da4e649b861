import json
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics as sk
from support.validating import open_pass, validate

from gradwatch.trackers.validation import SparseMatrix
from gradwatch.trackers.validation.tallies import confusion


def peak_bytes(task, shape, batches):
    rng = np.random.default_rng(0)
    tracemalloc.start()
    try:
        with open_pass(task) as val:
            for _ in range(batches):
                targets = rng.integers(0, shape[-1] if len(shape) > 1 else 2, shape[0])
                val.update(rng.standard_normal(shape, np.float32), targets, loss=0.5)
        assert val.result["count"] == batches * shape[0]
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("task", "shape"), [("binary", (8192,)), ("multiclass", (8192, 3)), ("regression", (8192,))]
)
def test_memory_does_not_grow_with_the_set(task, shape):
    small, large = peak_bytes(task, shape, 25), peak_bytes(task, shape, 200)
    assert large - small < 1_500_000  # the further examples alone are at least 17 MB


def test_fifty_thousand_classes_make_no_dense_matrix():
    assert peak_bytes("multiclass", (16, 50_000), 10) < 30_000_000


def many_classes(count, width):
    rng = np.random.default_rng(0)
    targets = rng.integers(0, width, count)
    predicted = np.where(rng.random(count) < 0.4, targets, rng.integers(0, width, count))
    outputs = np.zeros((count, width), np.float32)
    outputs[np.arange(count), predicted] = 3
    return outputs, targets, predicted


def assert_exact(result, targets, predicted):
    assert result["accuracy"] == np.mean(targets == predicted)
    assert result["f1"] == pytest.approx(sk.f1_score(targets, predicted, average="macro"))
    assert result["mcc"] == pytest.approx(sk.matthews_corrcoef(targets, predicted))


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_sparse_matrix_holds_what_a_dense_one_would():
    outputs, targets, predicted = many_classes(9000, 2100)
    val = validate(
        "multiclass", outputs, targets, batch=500, confusion_metrics={"right": lambda m: m.diagonal().sum()}
    )
    matrix, dense = val.confusion, sk.confusion_matrix(targets, predicted, labels=range(2100))
    assert isinstance(matrix, SparseMatrix) and matrix.complete
    assert np.array_equal(matrix.toarray(), dense)
    assert np.array_equal(matrix.sum(axis=1), dense.sum(axis=1))
    assert matrix[targets[0], predicted[0]] == dense[targets[0], predicted[0]]
    assert val.result["right"] == np.trace(dense)
    assert "auroc" not in val.result
    assert_exact(val.result, targets, predicted)
    (record,) = val.records
    assert not record["confusion"]["complete"] and len(json.dumps(record)) < 300_000


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_metrics_stay_exact_when_the_rarest_mistakes_are_dropped(monkeypatch):
    monkeypatch.setattr(confusion, "_MOST_CELLS", 100)
    monkeypatch.setattr(confusion, "_MOST_WAITING", 1000)
    outputs, targets, predicted = many_classes(9000, 2100)
    val = validate("multiclass", outputs, targets, batch=500, confusion_metrics={"all": lambda m: m.sum()})
    assert not val.confusion.complete and len(val.confusion.counts) <= 2200
    assert_exact(val.result, targets, predicted)
    assert np.isnan(val.result["all"]) and "confusion_metrics are NaN" in val.said[0]
