import pytest

from gradwatch.analysis.goals import goal_of

LOWER = [
    "val/loss",
    "Loss/train",
    "epoch_loss",
    "trainLoss",
    "val/calibration_error",
    "top1_error",
    "val/rmse",
    "losses/value_loss",
    "losses/total",
    "loss/box",
    "val/cross_entropy",
    "val/cross_entropy_loss",
    "loss_3d",
    "kl_loss",
]
HIGHER = ["val/accuracy", "val/f1", "val/r2", "metrics/mAP50(B)", "MAP@10", "rollout/ep_rew_mean", "loss/acc"]
UNKNOWN = ["val/count", "grad_norm/loss_head/weight", "loss_scale", "reward_std", "glossary", "time/step"]
UNKNOWN += ["losses/entropy", "losses/approx_kl", "losses/explained_variance", "losses/qf1_values", "top_k"]
UNKNOWN += ["losses/policy_loss", "train/entropy_loss", "loss/generator", "d_loss", "reward/length"]


@pytest.mark.parametrize(("names", "goal"), [(LOWER, "min"), (HIGHER, "max"), (UNKNOWN, None)])
def test_names_say_which_direction_is_better(names, goal):
    assert {name: goal_of(name) for name in names} == dict.fromkeys(names, goal)
