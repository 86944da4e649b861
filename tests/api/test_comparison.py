import doctest
import math

import numpy as np
import pytest
from support.dashboard_data import Writer

import gradwatch
from gradwatch.api.runs.timeline import elapsed, time_split, values_at
from gradwatch.core import wording
from gradwatch.db.model import Attempt


@pytest.fixture
def add(db_path):
    writer = Writer(db_path)
    yield lambda name, series=None, **options: writer.add("p", name, series, **options)
    writer.close()


def compare():
    db = gradwatch.open()
    return db.compare(*db.runs())


def members(groups):
    return {each.group.label: [run.name for run in each.group.runs] for each in groups}


def test_only_what_differs_is_listed_and_types_count(add):
    same = {"nan": math.nan, "one": 1}
    a = add("a", config={**same, "flag": 1, "text": "1", "only": None}, environment={"git": {"commit": "x"}})
    b = add("b", config={**same, "one": 1.0, "flag": True, "text": 1}, environment={"git": {"commit": "y"}})
    assert compare().config == {"flag": {a: 1, b: True}, "text": {a: "1", b: 1}, "only": {a: None}}
    assert compare().environment == {"git.commit": {a: "x", b: "y"}}


def test_repeats_share_a_group_or_differ_only_in_seed_and_output_paths(add):
    loss = {"val/loss": [1.0]}
    add("a0", loss, config={"data_dir": "a", "train.seed": 0, "output_dir": "x"})
    add("a1", loss, config={"data_dir": "a", "train.seed": 1, "output_dir": "y"})
    add("b", loss, config={"data_dir": "b", "train.seed": 0})
    add("c0", loss, config={"data_dir": "b"}, group="named")
    add("c1", loss, config={"data_dir": "b"}, group="named")
    add("bare0", loss)
    add("bare1", loss)
    expected = {
        "data_dir=a": ["a0", "a1"],
        "b": ["b"],
        "named": ["c0", "c1"],
        "bare0": ["bare0"],
        "bare1": ["bare1"],
    }
    assert members(compare().groups()) == expected
    assert members(compare().groups(by=["data_dir"]))["data_dir=b"] == ["b", "c0", "c1"]
    assert len(compare().groups(by="run")) == 7


def test_a_run_given_twice_is_no_second_seed(add):
    add("a", {"val/loss": [1.0]}, group="g")
    assert gradwatch.open().compare("a", "a").groups()[0].estimate.n == 1


def test_with_no_known_direction_nothing_is_called_best_or_better(add):
    a = add("a", {"temperature": [9.0, 1.0]})
    add("b", {"temperature": [9.0, 2.0]})
    assert compare().results()[a].value == 1.0
    assert compare().verdicts()[0].better is None
    with pytest.raises(gradwatch.GradwatchError, match=r"run\.define"):
        compare().time_to(5)


def test_time_to_a_target_is_its_first_finite_arrival(add):
    a = add("a", {"val/loss": [3.0, -math.inf, 2.0, 0.9, 1.5, 0.5]})
    b = add("b", {"val/loss": [3.0, 2.0]})
    arrivals = compare().time_to(1.0)
    assert (arrivals[a].step, arrivals[a].seconds, arrivals[b]) == (3, pytest.approx(0.03, abs=1e-5), None)


def test_elapsed_time_leaves_out_the_wait_between_attempts():
    attempts = [
        Attempt(n, "finished", *span, None, None, None, None, 0)
        for n, span in enumerate([(100, 110), (500, None)])
    ]
    assert elapsed(attempts, np.array([105.0, 502.0])).tolist() == [5, 12]


def test_mean_step_time_counts_each_point_for_the_steps_it_covers(add):
    add("a", {"time/step": ([1, 10], [1.0, 0.001])})
    assert time_split(gradwatch.open().run("a")).step == pytest.approx((1 + 9 * 0.001) / 10)


def test_a_long_series_that_is_read_in_windows_gives_what_the_whole_would(add):
    steps, values = 2 * np.arange(350_000), np.random.default_rng(0).uniform(1, 2, 350_000)
    values[300_001] = 0.5
    a = add(
        "a",
        {"time/step": (steps, values), "time/data_wait": (steps, values / 4), "val/loss": (steps, values)},
    )
    run, wanted = gradwatch.open().run(a), np.arange(-1, 700_001)
    expected = np.interp(wanted, steps, values, left=np.nan, right=np.nan)
    np.testing.assert_allclose(values_at(run, "time/step", wanted), expected)
    split = time_split(run)
    assert (split.step, 4 * split.input_wait) == pytest.approx([values.mean()] * 2, rel=1e-5)
    assert split.all_steps == 699_999
    assert compare().time_to(0.6)[a].step == 600_002


def test_the_input_wait_is_set_against_the_steps_that_were_timed_whatever_step_a_resume_starts_at():
    for start, steps, wait in ((0, 400, None), (20_000, 40, 0.01)):
        with gradwatch.start(name="a", resume=True) as run:
            for step in range(start, start + steps):
                timings = {"time/step": 0.04, "time/data_wait": wait} if wait else {"time/step": 0.002}
                run.log(timings, step=step)
    split = time_split(gradwatch.open().run("a"))
    assert split.input_wait / split.step == pytest.approx(0.25, abs=0.03)
    assert split.all_steps < 500


def test_runs_not_measured_alike_are_warned_of(add):
    add(
        "a",
        {"val/loss": [1.0], "val/count": [100]},
        facts={"gradients": {"clipping": "after", "accumulation": 1}},
    )
    add(
        "b",
        {"val/loss": [1.0], "val/count": [100]},
        facts={"gradients": {"clipping": "after", "accumulation": 1}},
    )
    assert compare().warnings == []
    facts = {"gradients": {"clipping": "before", "accumulation": 4}}
    add("c", {"val/loss": [1.0], "val/count": [96]}, facts=facts, status="failed")
    broke, count, clipping, accumulation, status = compare().warnings
    assert broke == "Some runs broke: c crashed at step 0."
    assert count.endswith("100 in a and 1 more; 96 in c.")
    assert ("before clipping in c" in clipping, "4 batches a step in c" in accumulation) == (True, True)
    assert status.endswith("failed in c.")


def test_the_frame_has_a_row_for_each_run(add):
    a = add("a", {"val/accuracy": [0.5, 0.9, 0.8]}, config={"lr": 1})
    b = add("b", config={"lr": 2})
    frame = compare().to_pandas()
    assert frame.loc[a].tolist() == ["a", 1, 0.9, 1, 0.8]
    assert frame.loc[b].isna().tolist() == [False, False, True, True, True]


def test_the_examples_of_wording_hold():
    outcome = doctest.testmod(wording)
    assert (outcome.failed, outcome.attempted > 0) == (0, True)


def test_a_goal_that_one_run_defines_goes_for_the_others():
    for name in ("defined", "plain"):
        with gradwatch.start(name=name) as run:
            if name == "defined":
                run.define("score", goal="max")
            for score in (1, 9, 2):
                run.log({"score": score})
    assert [found.value for found in compare().results("score").values()] == [9, 9]


@pytest.mark.parametrize("key", ["drop_out", "model.d_out", "n_output", "data.root_dir", "num_seeds"])
def test_a_setting_that_ends_like_a_seed_or_an_output_path_makes_no_repeats(add, key):
    for value in (1, 2):
        add("a", {"val/loss": [1.0]}, config={key: value})
    assert len(compare().groups()) == 2


def test_seeds_and_output_paths_are_known_by_their_usual_names(add):
    keys = "seed data_seed random_state out io.output log-dir run_name trainer.default_root_dir ckpt_dir"
    for value in (1, 2):
        add("a", {"val/loss": [1.0]}, config=dict.fromkeys(keys.split(), value))
    assert len(compare().groups()) == 1


def test_each_watched_model_is_set_against_its_namesake(add):
    for name, batches in (("a", 5), ("b", 5), ("c", 2)):
        facts = {"gradients/maker": {"accumulation": 1}, "gradients/critic": {"accumulation": batches}}
        add(name, {"val/loss": [1.0]}, facts=facts)
    assert gradwatch.open().compare("a", "b").warnings == []
    assert compare().warnings == [
        "Gradient accumulation of critic differs, and with it the norms: "
        "5 batches a step in a and 1 more; 2 batches a step in c."
    ]


def test_a_trainers_timings_are_no_results_but_can_be_asked_for(add):
    pace = (
        "val/runtime",
        "val/samples_per_second",
        "summary/train_runtime",
        "summary/total_flos",
        "train/epoch",
    )
    a = add("a", {name: [2.0] for name in ("val/loss", "val/reward_per_second", *pace)})
    assert compare().metrics == ["val/loss", "val/reward_per_second"]
    assert compare().results("val/runtime")[a].value == 2


def test_a_config_value_in_brief_keeps_the_digits_that_were_typed():
    shown = [wording.setting_in_brief({"decay": value}, "decay") for value in (0.99995, 0.99999, math.nan)]
    assert shown == ["0.99995", "0.99999", "NaN"]
