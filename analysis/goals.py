"""Tells from a series' name whether lower or higher is better."""

import re
from functools import lru_cache
from typing import Literal

from ..core.names import DIAGNOSTIC_SCOPES, is_under, spaced, word_set

_LOWER = word_set(
    "loss losses logloss error err mae mse rmse msle mape nll perplexity ppl crossentropy wer cer fid ece"
    " bpc bpb lpips brier"
)
_HIGHER = word_set(
    "accuracy acc precision recall f1 fbeta mcc auroc auc iou miou dice r2 map ap top1 top3 top5 top10 bleu"
    " rouge rougel psnr ssim ndcg mrr reward rew return returns success kappa"
)
# These describe a metric, and are no result themselves: loss_scale, reward_std.
_NEUTRAL = word_set("scale weight std var variance coef count bound time lr lambda threshold")
# These losses chase a target that moves, so a lower one says nothing about the model.
_MOVING = word_set("policy pg actor alpha g gen generator d disc discriminator adv adversarial gan")
# `losses/` is a folder that holds anything, so only such a last part takes its direction from it.
_FOLDERS = word_set("losses returns")
_WHOLE = word_set("train training val valid validation eval test total mean avg")
_DIAGNOSTICS = word_set("entropy kl clipfrac ratio length len norm value values")


@lru_cache(maxsize=16384)
def goal_of(name: str) -> Literal["min", "max"] | None:
    """None where the name does not say. "precision_loss" and "top1_error" are to be lowered."""
    if is_under(name, DIAGNOSTIC_SCOPES) and not name.startswith("time/"):
        return None
    text = re.sub(r"cross[ _-]entropy", "crossentropy", spaced(name))
    text = re.sub(r"(?<=\d)d(?![a-z])", "", text)  # the d of `loss_3d` is no discriminator's
    below: set[str] = set()
    for segment in reversed(text.split("/")):
        words = {*re.findall(r"[a-z]+\d*", segment), *re.findall(r"[a-z]+", segment)}
        if words & _NEUTRAL or below & _DIAGNOSTICS or (words & _FOLDERS and not below <= _WHOLE):
            return None
        if words & _LOWER:
            is_loss = words & {"loss", "losses"}
            return None if is_loss and (words | below) & (_MOVING | {"entropy"}) else "min"
        if words & _HIGHER:
            return "max"
        below |= words
    return None
