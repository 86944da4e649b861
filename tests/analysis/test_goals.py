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
]
HIGHER = ["val/accuracy", "val/f1", "val/r2", "metrics/mAP50(B)", "MAP@10", "rollout/ep_rew_mean", "loss/acc"]
UNKNOWN = ["val/count", "grad_norm/loss_head/weight", "loss_scale", "reward_std", "glossary", "time/step"]


@pytest.mark.parametrize(("names", "goal"), [(LOWER, "min"), (HIGHER, "max"), (UNKNOWN, None)])
def test_names_say_which_direction_is_better(names, goal):
    assert {name: goal_of(name) for name in names} == dict.fromkeys(names, goal)
