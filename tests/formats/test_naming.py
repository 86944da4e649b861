import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwatch.core.limits import check_name
from gradwatch.formats.naming import Origin, assign_names

NAMES = {
    "train/loss": [
        "Loss/train",
        "train_loss",
        "loss",
        "Train Loss",
        "training/loss",
        "train_loss_step",
        "epoch_loss",
    ],
    "val/loss": [
        "eval/loss",
        "valid_loss",
        "Loss/Validation",
        "epoch_val_loss",
        "losses/val_loss",
        "ValLoss",
    ],
    "val/accuracy": ["val_acc", "Accuracy/val", "val_sparse_categorical_accuracy", "metrics/accuracy_top1"],
    "test/accuracy": ["test_acc", "Accuracy (test)"],
    "train/loss_epoch": ["train_loss_epoch"],
    "optim/lr": ["lr", "train/learning_rate", "lr-AdamW", "epoch_learning_rate", "charts/learning_rate"],
    "grad_norm/total": ["grad_norm", "train/grad_norm"],
}


@pytest.mark.parametrize(("name", "tag"), [(name, tag) for name, tags in NAMES.items() for tag in tags])
def test_common_tags_map_to_scopes(name, tag):
    assert assign_names([tag], Origin(), ()) == {tag: name}


@pytest.mark.parametrize(
    "tag",
    ["value_loss", "device", "evaluate", "rollout/ep_rew_mean", "train/train_loss", "Loss/D", "accuracy",
     "grad_norm/test/weight", "train_eval/loss", "epoch_time", "val/mAP"],
)  # fmt: skip
def test_other_tags_stay_as_they_are(tag):
    assert assign_names([tag], Origin(), ()) == {tag: tag}


def test_a_bare_metric_is_training_only_where_its_twin_is_validation():
    assert assign_names(["mae", "val_mae"], Origin(), ()) == {"mae": "train/mae", "val_mae": "val/mae"}


def test_the_tag_that_is_already_the_name_keeps_it():
    names = assign_names(["Loss/train", "train_loss", "train/loss"], Origin(), ())
    assert names == {"train/loss": "train/loss", "Loss/train": "Loss/train", "train_loss": "train_loss"}


PIECES = st.sampled_from(["train", "val", "Loss", "loss", "/", "_", "lr", "epoch_", "\0", "x" * 499, " (2)"])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.lists(PIECES, max_size=4).map("".join), unique=True), st.sampled_from([None, "val"]))
def test_two_tags_never_share_a_name_and_each_name_can_be_stored(tags, scope):
    names = assign_names(tags, Origin(scope, scope or ""), ["val/loss"])
    assert len({"val/loss", *(check_name(names[tag], "name") for tag in tags)}) == len(tags) + 1
