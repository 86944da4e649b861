"""One real training of each kind, and some healthy ones, through the zoo's own command.

A stall is in `tests/api/test_health.py`. `gpu_idle` has only drawn readings, since it needs a GPU.
"""

import subprocess
import sys
from pathlib import Path

import pytest

import gradwatch
from gradwatch.api.runs.health import KINDS

ROOT = Path(__file__).parents[3]
CASES = {
    "torch": {
        "nan_in_one_batch": "non_finite",
        "root_of_zero_in_a_layer": "non_finite",
        "rate_far_too_high": "diverged",
        "one_unscaled_batch": "loss_spike",
        "tanh_rnn_without_clipping": "exploding_gradients",
        "deep_sigmoid_stack": "vanishing_gradients",
        "detached_features": "no_gradient",
        "head_replaced_after_the_optimizer": "not_updated",
        "step_never_called": "not_updated",
        "no_zero_grad": "gradients_not_cleared",
        "initializer_each_epoch": "weights_reset",
        "most_relus_dead": "dead_units",
        "labels_shuffled_apart_from_inputs": "not_learning",
        "raw_features_in_the_thousands": "unscaled_inputs",
        "few_noisy_examples": "overfitting",
        "rare_class_never_predicted": "one_class",
        "validation_iterator_not_reset": "validation_count",
        "eval_never_called": "validation_in_train_mode",
        "weights_not_restored": "resume_jump",
        "losses_kept_with_their_graphs": "memory_leak",
        "slow_loader": "input_bound",
        "killed": "crashed",
        "backbone_left_out_of_the_optimizer": None,
        "loss_scaling_overflows": None,
        "correct_resume": None,
        "gan": None,
    },
    "keras": {
        "traced_again_for_each_step": "slowdown",
        "threshold_only_in_a_condition": "no_gradient",
        "variables_listed_before_the_head_was_added": "not_updated",
        "twenty_steps": None,
    },
}
# A loaded test machine really does slow a training down.
OF_THE_MACHINE = {"slowdown", "input_bound"}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    db = tmp_path_factory.mktemp("zoo") / "zoo.db"
    for framework, cases in CASES.items():
        command("train", framework, "--db", db, "--jobs", 2, "--only", f"^({'|'.join(cases)})$")
    return db


def command(*arguments):
    line = [sys.executable, "-m", "benchmarks.zoo", *map(str, arguments), "--seeds", "0"]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("framework", "case"), [(name, case) for name in CASES for case in CASES[name]])
def test_a_real_training_gets_its_one_finding_in_the_right_place(zoo, framework, case):
    run, kind = gradwatch.open(zoo).run(f"{framework}-{case}-0"), CASES[framework][case]
    alarms = [f for f in run.findings(mute=OF_THE_MACHINE - {kind}) if f.severity != "info"]
    assert [finding.kind for finding in alarms] == ([kind] if kind else [])
    if kind is None:
        assert run.status == "finished"
    elif subject := run.config["truth.subject"]:
        assert alarms[0].subject.startswith(subject)
    else:
        assert run.config["truth.steps"][0] <= alarms[0].step <= run.config["truth.steps"][1]


def test_the_table_counts_each_run(zoo):
    table = command("score", "--db", zoo, "--only", "^(detached_features|threshold_only.*|gan)$")
    assert "| `no_gradient` | 1 | 1 | 2 | 2 |" in table
    assert "Of 1 healthy runs" in table


def test_every_kind_has_a_case_and_a_row_in_the_docs():
    made = {kind for cases in CASES.values() for kind in cases.values()}
    assert set(KINDS) - made == {"stalled", "gpu_idle"}
    page = (ROOT / "docs" / "findings.md").read_text()
    assert [kind for kind in KINDS if f"| `{kind}` |" not in page] == []
