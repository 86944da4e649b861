"""Tells from a series' name whether lower or higher is better."""

import re
from functools import lru_cache
from typing import Literal

from .names import DIAGNOSTIC_SECTIONS, spaced, word_set

_LOWER = word_set(
    "loss losses logloss error err mae mse rmse msle mape nll perplexity ppl crossentropy wer cer fid ece"
    " bpc bpb lpips brier"
)
_HIGHER = word_set(
    "accuracy acc precision recall f1 fbeta mcc auroc auc iou miou dice r2 map ap top bleu rouge rougel"
    " psnr ssim ndcg mrr reward rew return returns success kappa"
)
# These describe a metric, and are no result themselves: loss_scale, reward_std.
_NEUTRAL = word_set("scale weight std var coef count bound")


@lru_cache(maxsize=16384)
def goal_of(name: str) -> Literal["min", "max"] | None:
    """None where the name does not say. "precision_loss" and "top1_error" are to be lowered."""
    if name.startswith(DIAGNOSTIC_SECTIONS):
        return None
    for segment in reversed(spaced(name).split("/")):
        words = {*re.findall(r"[a-z]+\d*", segment), *re.findall(r"[a-z]+", segment)}
        if words & _NEUTRAL:
            return None
        if words & _LOWER:
            return "min"
        if words & _HIGHER:
            return "max"
    return None
