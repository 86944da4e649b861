import numpy as np
import pytest
from support.histories import alarms, every, falling, flat, kinds, report, table

from gradwatch.analysis.findings.history import Start


@pytest.mark.parametrize("status", ["finished", "running"])
@pytest.mark.parametrize("noise", [0, 0.05, 0.3, 0.8, 2])
def test_a_falling_loss_raises_nothing_at_any_noise_length_or_offset(noise, status):
    for seed, count in enumerate([3, 8, 20, 50, 100, 300, 1000, 5000] * 3):
        loss = falling(count, noise, seed)
        for offset in (0, -1, -50):
            assert kinds({"loss": loss + offset}, status=status) == [], (seed, count, offset)


def test_the_first_series_to_be_hit_is_named():
    loss, part = falling(), falling()
    loss[51:], part[50:] = np.nan, np.inf
    (finding,) = alarms({"loss": loss, "kl_loss": part})
    assert (finding.kind, finding.severity, finding.step, finding.subject) == (
        "non_finite",
        "error",
        50,
        "kl_loss",
    )
    assert "is infinity at step 50" in finding.message


def test_passing_overflows_and_undefined_metrics_are_no_fault():
    norm = flat()
    norm[:12] = norm[200] = norm[-1] = np.inf
    assert report({"loss": falling(), "grad_norm/total": norm, "val/auroc": [np.nan]}).findings == ()
    norm[300:] = np.nan
    assert [(f.kind, f.step) for f in alarms({"loss": falling(), "grad_norm/total": norm})] == [
        ("non_finite", 300)
    ]


@pytest.mark.parametrize("offset", [0, -5])
@pytest.mark.parametrize("after", [flat(100, 60), flat(100, 2.3), 2 * 1.2 ** np.arange(100)])
def test_a_loss_that_leaves_has_diverged_where_it_left(after, offset):
    (finding,) = alarms({"loss": np.r_[falling(200), after] + offset})
    assert (finding.kind, finding.severity) == ("diverged", "error")
    assert 200 <= finding.step <= 205


def test_a_language_model_that_falls_back_to_word_frequencies_has_diverged():
    loss = np.r_[4 * falling(noise=0.01) + 1.7, flat(200, 7.2)]
    assert [(f.kind, f.severity, f.step) for f in alarms({"loss": loss})] == [("diverged", "warning", 400)]


def test_a_few_epochs_are_enough_to_diverge():
    loss = {"loss": [0.9, 0.6, 0.5, 0.45, 3, 9, 8, 11, 10]}
    assert [(f.kind, f.step) for f in alarms(loss, meta={"loss": {"axis": "epoch"}})] == [("diverged", 4)]


def test_a_loss_that_starts_a_new_task_and_falls_again_has_not_diverged():
    assert "diverged" not in kinds({"loss": np.r_[falling(300), falling(300, seed=1)[:60]]})


def test_a_value_loss_may_grow_but_not_without_bound():
    reward = {"reward": flat()}
    assert kinds({"loss": np.geomspace(0.5, 200, 400), **reward}) == []
    assert kinds({"loss": np.geomspace(0.5, 1e9, 400), **reward}) == ["diverged"]


def test_one_part_of_a_loss_may_rise():
    assert kinds({"kl_loss": np.linspace(0.1, 20, 400), "reconstruction_loss": 100 * falling()}) == []


def test_a_spike_is_found_with_its_step_and_height():
    loss = falling()
    loss[[250, 330]] = 9
    (finding,) = alarms({"loss": loss})
    assert (finding.kind, finding.severity, finding.step) == ("loss_spike", "warning", 250)
    assert (
        "to 9 at step 250, and was back by step 251. It did so 1 more time, as at step 330" in finding.message
    )


def test_a_spike_in_a_smooth_loss_need_not_reach_its_start():
    loss = 8.5 * falling(noise=0.01) / 2.3 + 2
    loss[300:304] = [6, 5, 4, 3]
    assert kinds({"loss": loss}) == ["loss_spike"]


def test_spikes_near_zero_and_at_planned_changes_are_no_fault():
    converged = falling(floor=1e-7, count=2000) ** 3
    converged[1800] = 1e-2
    assert kinds({"loss": converged}) == []
    loss = falling()
    loss[252] = 9
    assert kinds({"loss": loss, "optim/lr": 1 - np.arange(400) % 250 / 250}) == []
    assert kinds({"loss": loss}, [table("a"), table("a", "b", step=250)]) == []


def test_a_flat_loss_is_given_longer_while_it_runs():
    assert kinds({"loss": flat()}) == ["not_learning"]
    assert "not_learning" in report({"loss": flat()}, status="running").not_checked
    assert kinds({"loss": flat(600)}, status="running") == ["not_learning"]
    assert kinds({"loss": flat(10)}, meta={"loss": {"axis": "epoch"}}) == ["not_learning"]


@pytest.mark.parametrize(
    "series",
    [
        {"loss": flat(20)},
        {"loss": flat(level=0.003)},
        {"loss": flat(noise=0.001) * np.linspace(1, 0.97, 400)},
        {"loss": np.r_[9, flat(noise=0.01)]},
        {"loss": flat(), "optim/lr": np.linspace(0, 1e-3, 400)},
        {"loss": flat(), "val/accuracy": every(50, np.linspace(0.2, 0.7, 8))},
        {"d_loss": flat(), "g_loss": flat()},
        {"loss": (np.arange(400) + 50_000, flat())},
    ],
    ids=["short", "settled", "slow", "quick", "warm-up", "accuracy rises", "GAN", "late log"],
)
def test_a_flat_loss_can_be_healthy(series):
    assert kinds(series) == []


U_SHAPED = [1.2, 0.8, 0.6, 0.65, 0.72, 0.8, 0.9, 1.0]


def test_overfitting_names_the_best_step_on_either_axis():
    assert [(f.kind, f.step) for f in alarms({"loss": falling(), "val_loss": every(50, U_SHAPED)})] == [
        ("overfitting", 100)
    ]
    assert [f.step for f in alarms({"loss": falling(), "val_loss": U_SHAPED})] == [2]


@pytest.mark.parametrize(
    "held",
    [
        [0.9, 0.3, 0.08, 0.085, 0.09, 0.1, 0.11, 0.12],
        [1.2, 0.8, 0.8, 0.4, 0.8, 0.78, 0.8, 0.79],
        [1.2, 0.8, 0.6, 0.7, 0.9, 0.7, 0.6, 0.55],
    ],
    ids=["creeps near 0", "one lucky pass", "second descent"],
)
def test_a_rise_in_validation_loss_can_be_harmless(held):
    assert kinds({"loss": falling(), "val_loss": every(50, held)}) == []


def test_results_that_never_change_tell_on_a_log_with_no_model():
    assert kinds({"loss": flat(), "val_loss": every(50, [2.3017] * 8)}) == ["not_updated"]
    assert kinds({"loss": falling(), "val_acc": every(50, [0.91] * 8)}) == ["one_class"]
    assert kinds({"loss": falling(), "val_acc": every(50, [1.0] * 8)}) == []


RESUMED = {"attempts": [Start(0, 0), Start(29.95, 300)]}


def test_a_resume_is_judged_against_the_noise_before_it():
    for seed in range(50):
        assert kinds({"loss": falling(noise=0.5, seed=seed)}, **RESUMED) == []
    (finding,) = alarms({"loss": np.r_[falling(300), falling(100)]}, **RESUMED)
    assert (finding.kind, finding.severity, finding.step) == ("resume_jump", "error", 300)
    assert "weights were probably not restored" in finding.message


def test_gradients_that_outgrow_the_loss_have_exploded_unless_they_are_clipped():
    growing = np.r_[flat(100, 1), np.geomspace(1, 1e7, 50)]
    assert kinds({"loss": falling(150), "grad_norm/total": growing}) == ["exploding_gradients"]
    assert (
        kinds({"loss": falling(150), "grad_norm/unclipped": growing, "grad_norm/total": flat(150, 1)}) == []
    )
    assert kinds({"loss": 1e8 * falling(), "grad_norm/total": 1e8 * falling()}) == []


def test_a_generator_that_has_lost_is_told_from_one_that_lags_or_recovers():
    steps = np.arange(1500)
    sunk, climbing = 1.4 / (1 + steps / 10) ** 2, 0.7 + 1.8 * np.log1p(steps / 10)
    (finding,) = alarms({"Loss/D": sunk, "Loss/G": climbing})
    assert (finding.kind, finding.subject, finding.step) == ("not_learning", "Loss/G", 91)
    assert kinds({"Loss/D": sunk + 0.2, "Loss/G": climbing}) == []
    assert kinds({"Loss/D": sunk, "Loss/G": climbing * np.linspace(1, 0.4, 1500)}) == []
    assert kinds({"Loss/D": sunk - 1, "Loss/G": climbing}) == []  # a Wasserstein critic


def test_steps_that_count_tokens_do_not_use_up_a_rules_patience():
    def found(count, unit):
        series = {"loss": every(unit, flat(count)), "grad_norm/total": every(unit, flat(count))}
        return kinds(series, [table("layer")], status="running")

    assert found(40, 65536) == found(40, 1) == []
    assert found(700, 65536) == found(700, 1) == ["not_learning"]
