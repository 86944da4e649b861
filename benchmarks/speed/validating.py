"""A validation pass, against torchmetrics computing the same metrics."""

import time

import gradwatch

from .report import print_table

# Name, classes, the shape of one batch's targets, batches.
PASSES = [
    ("10 classes", 10, (256,), 200),
    ("1,000 classes", 1000, (256,), 40),
    ("tokens, 8,192", 8192, (4, 256), 20),
]


def their_metrics(classes, tokens):
    from torchmetrics import MetricCollection
    from torchmetrics import classification as c
    from torchmetrics.text import Perplexity

    if tokens:
        return {
            "perplexity": Perplexity(),
            "accuracy": c.MulticlassAccuracy(classes, average="micro", validate_args=False),
        }
    options = {"num_classes": classes, "validate_args": False}
    metrics = {
        "accuracy": c.MulticlassAccuracy(average="micro", **options),
        "top5_accuracy": c.MulticlassAccuracy(average="micro", top_k=5, **options),
        "precision": c.MulticlassPrecision(**options),
        "recall": c.MulticlassRecall(**options),
        "f1": c.MulticlassF1Score(**options),
        "mcc": c.MulticlassMatthewsCorrCoef(**options),
        "auroc": c.MulticlassAUROC(**options),
        "average_precision": c.MulticlassAveragePrecision(**options),
        "calibration_error": c.MulticlassCalibrationError(**options),
    }
    return MetricCollection(metrics)  # shares work between metrics


def theirs(batches, classes, tokens):
    metrics = their_metrics(classes, tokens)
    for logits, targets in batches:
        if tokens:
            metrics["perplexity"].update(logits, targets)
            metrics["accuracy"].update(logits.flatten(0, 1), targets.flatten())
        else:
            metrics.update(logits, targets)
    results = {name: metric.compute() for name, metric in metrics.items()} if tokens else metrics.compute()
    return {name: float(value) for name, value in results.items()}


def ours(batches, run, tokens):
    with run.validation("tokens" if tokens else "multiclass") as val:
        for logits, targets in batches:
            val.update(logits, targets)
    return val.result


def best_of(repeats, work, *arguments):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work(*arguments)
        times.append(time.perf_counter() - began)
    return min(times), result


def validation(scratch, server):
    import torch

    torch.manual_seed(0)
    rows = []
    with gradwatch.start(db=scratch / "validation.db", mute=["validation_count"]) as run:
        for name, classes, shape, count in PASSES:
            tokens, row = len(shape) > 1, [name]
            for scale in (1, 10):
                batches = []
                for _ in range(count if tokens else count * scale):
                    targets = torch.randint(classes, shape)
                    batches.append(
                        (
                            torch.randn(*shape, classes) + 3 * torch.nn.functional.one_hot(targets, classes),
                            targets,
                        )
                    )
                batches *= scale if tokens else 1
                repeats = 3 if scale == 1 else 1
                our_time, found = best_of(repeats, ours, batches, run, tokens)
                their_time, expected = best_of(repeats, theirs, batches, classes, tokens)
                for key, value in expected.items():
                    assert abs(found[key] - value) < 2e-3 * max(1, value), (name, key, found[key], value)
                row += [f"{found['count']:,.0f}", our_time * 1e3, their_time * 1e3]
            rows.append(row)
    print_table("A validation pass, ms", ["", *["examples", "gradwatch", "torchmetrics"] * 2], rows)
