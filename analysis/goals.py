"""Tells from a series' name whether lower or higher is better."""

import re
from functools import lru_cache
from typing import Literal

_LOWER = frozenset(
    {
        "loss",
        "losses",
        "logloss",
        "error",
        "err",
        "mae",
        "mse",
        "rmse",
        "msle",
        "mape",
        "nll",
        "perplexity",
        "ppl",
    }
    | {"crossentropy", "wer", "cer", "fid", "ece", "bpc", "bpb", "lpips", "brier"}
)
_HIGHER = frozenset(
    {
        "accuracy",
        "acc",
        "precision",
        "recall",
        "f1",
        "fbeta",
        "mcc",
        "auroc",
        "auc",
        "iou",
        "miou",
        "dice",
        "r2",
    }
    | {
        "map",
        "ap",
        "top",
        "bleu",
        "rouge",
        "rougel",
        "psnr",
        "ssim",
        "ndcg",
        "mrr",
        "reward",
        "rew",
        "return",
    }
    | {"returns", "success", "kappa"}
)
# These describe a metric, and are no result themselves: loss_scale, reward_std.
_NEUTRAL = frozenset({"scale", "weight", "std", "var", "coef", "count", "bound"})
_DIAGNOSTIC_SCOPES = (
    "grad_norm/",
    "weight_norm/",
    "update_ratio/",
    "dead_units/",
    "optim/",
    "gpu/",
    "system/",
)


@lru_cache(maxsize=16384)
def goal_of(name: str) -> Literal["min", "max"] | None:
    """None where the name does not say. "precision_loss" and "top1_error" are to be lowered."""
    if name.startswith(_DIAGNOSTIC_SCOPES):
        return None
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower()
    for segment in reversed(spaced.split("/")):
        words = {*re.findall(r"[a-z]+\d*", segment), *re.findall(r"[a-z]+", segment)}
        if words & _NEUTRAL:
            return None
        if words & _LOWER:
            return "min"
        if words & _HIGHER:
            return "max"
    return None
