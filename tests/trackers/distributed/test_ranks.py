import io
import json
import math
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix
from support.nvml import stub_environment
from support.validating import assert_matches, make_set, oracle

import gradwatch

PROGRAM = Path(__file__).with_name("ranks_program.py")
EXAMPLE = Path(__file__).parents[3] / "examples" / "pytorch_distributed.py"
SCENES = """before_the_group uneven_shards padded_shards collective_in_flight disabled_rank late_rank_zero
rank_zero_alone local_pass missing_rank slow_rank finished_rank failing_rank disagreeing_ranks
nan_on_one_rank trained_alone trained_together samples mixed_signs worst_examples"""
OUTPUTS, TARGETS = make_set("multiclass", count=40_000, width=3)


@pytest.fixture
def port():
    """Stays bound, so that no other test is given it. A server that reuses addresses can still listen."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def torchrun(*arguments):
    where = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *where, *arguments]


def prepare(folder):
    np.savez(folder / "data.npz", outputs=OUTPUTS, targets=TARGETS)
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return os.environ | loopback | {"GRADWATCH_DB": str(folder / "runs.db"), "OMP_NUM_THREADS": "1"}


def seen_in(folder):
    """For each scene, a list of what the two ranks saw."""
    ranks = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]
    return SimpleNamespace(
        db=gradwatch.open(folder / "runs.db"), **{key: [each[key] for each in ranks] for key in ranks[0]}
    )


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    environment = prepare(folder) | stub_environment(folder)
    subprocess.run(torchrun(PROGRAM, folder, *SCENES.split()), env=environment, check=True, timeout=500)
    return seen_in(folder)


def assert_one_merged_run(db, seen):
    assert seen[0] == seen[1]
    run_id, name, whole, lopsided, matrix, fit = seen[0]
    (run,) = db.runs("uneven_shards")
    assert (run.id, run.name, run.status, run.config["rank"]) == (run_id, name, "finished", 0)
    assert run.series("train/loss").values.tolist() == [1]
    assert run.series("val/accuracy").values.tolist() == [whole["accuracy"]]
    assert run.records("validation", "val")[0].data["ranks"] == 2
    assert_matches(whole, oracle("multiclass", OUTPUTS, TARGETS))
    assert matrix == confusion_matrix(TARGETS[:50], OUTPUTS[:50].argmax(1)).tolist()
    assert_matches(lopsided, oracle("multiclass", OUTPUTS[:50], TARGETS[:50]) | {"right": np.trace(matrix)})
    assert_matches(fit, oracle("regression", OUTPUTS[:100, 0], TARGETS[:100]))


def test_ranks_make_one_run_and_all_get_the_result_of_the_whole_set(job):
    assert_one_merged_run(job.db, job.uneven_shards)


def test_a_run_may_start_before_the_process_group(job):
    assert len(job.db.runs("before_the_group")) == 1
    for result in job.before_the_group:
        assert_matches(result, oracle("multiclass", OUTPUTS[:100], TARGETS[:100]))


def test_the_samplers_padding_is_left_out(job):
    expected = oracle("multiclass", OUTPUTS[:101], TARGETS[:101])
    for result in job.padded_shards:
        assert_matches(result, expected | {"loss": expected["log_loss"]}, 1e-6)


def test_the_worst_examples_are_those_of_all_ranks_and_come_with_their_pictures(job):
    outputs, targets = torch.from_numpy(OUTPUTS[:101]), torch.from_numpy(TARGETS[:101])
    order = (
        torch.nn.functional.cross_entropy(outputs, targets, reduction="none")
        .argsort(descending=True)
        .tolist()
    )
    by_hand = [f"{at // 2} on rank {at % 2}" for at in order if at < 100][:32]
    assert job.worst_examples == [[order, by_hand]] * 2
    (record,) = job.db.runs("worst_examples")[0].records("validation", "val")
    files = (io.BytesIO(record.blob[slice(*each["picture"])]) for each in record.data["worst"])
    assert [Image.open(file).getpixel((0, 0)) for file in files] == order


@pytest.fixture(scope="module")
def loaders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loaders")
    program = PROGRAM.with_name("loaders_program.py")
    subprocess.run(torchrun(program, folder), env=prepare(folder), check=True, timeout=500)
    return seen_in(folder)


def test_each_example_counts_once_however_a_loader_fills_the_ranks(loaders):
    expected = oracle("multiclass", OUTPUTS[:21], TARGETS[:21])
    expected["loss"] = expected["log_loss"]
    names = list(loaders.whole[0])
    assert len(names) == 18
    assert loaders.whole == [dict.fromkeys(names, pytest.approx(expected))] * 2
    assert (loaders.warnings, loaders.unpatched) == ([[], []], [True, True])


def test_repeats_are_taken_out_of_a_class_weighted_mean(loaders):
    criterion = torch.nn.CrossEntropyLoss(weight=torch.tensor([0.2, 1, 5]), label_smoothing=0.1)
    loss = criterion(torch.from_numpy(OUTPUTS[:21]), torch.from_numpy(TARGETS[:21])).item()
    assert [(each["loss"], each["count"]) for rank in loaders.weighted for each in rank] == [
        (pytest.approx(loss), 21)
    ] * 8


def test_what_may_hold_repeats_is_stored_under_names_that_say_so(loaders):
    summary = loaders.db.runs("unknown")[0].summary()
    assert "val/loss" not in summary and summary["val/loss_by_batch"].goal == "min"
    assert [summary[f"{scope}/count"].max for scope in ("val", "val_padded")] == [21, 32]


def test_a_shard_that_no_other_rank_adds_to_is_not_stored_as_the_whole_set(loaders):
    # This warning also shows that the program hears those which the test above expects none of.
    assert [len(said) for said in loaders.later_warnings] == [1, 0]
    assert "covers one of the loader's 2 shards" in loaders.later_warnings[0][0]
    summary = loaders.db.runs("lone_shard")[0].summary()
    assert summary["val_rank0/count"].last == 11 and "val/accuracy" not in summary


def test_the_ranks_agree_on_how_to_read_their_outputs_and_add_their_weights(job):
    outputs = np.concatenate([torch.from_numpy(OUTPUTS[:12]).softmax(1), OUTPUTS[12:21], OUTPUTS[12:21]])
    expected = oracle("multiclass", outputs, np.concatenate([TARGETS[:21], TARGETS[12:21]])) | {"count": 21}
    for result in job.mixed_signs:
        assert {name: result[name] for name in expected} == pytest.approx(expected)


def test_samples_seen_are_the_whole_jobs(job):
    seen = [
        job.db.runs(f"{kind}_samples")[0].summary()["time/samples_seen"].last
        for kind in ("even", "shared", "uneven")
    ]
    assert seen == [42, 42, sum(2 + 5 * rank + step for rank in (0, 1) for step in range(6))]


def test_a_batch_counts_once_under_tensor_parallelism_and_for_each_rank_under_fsdp(job):
    runs = [job.db.runs(f"{kind}_samples")[0] for kind in ("parallel", "named", "sharded", "part")]
    assert [run.summary()["time/samples_seen"].last for run in runs] == [42, 42, 84, 84]


def test_each_rank_shows_its_own_gpu(job):
    summary = job.db.runs("uneven_shards")[0].summary()
    temperatures = {name: each.last for name, each in summary.items() if name.endswith("temperature")}
    assert temperatures == {"gpu/rank0/0/temperature": 61, "gpu/rank1/1/temperature": 62}


def test_the_exchange_stays_off_the_trainings_process_group(job):
    assert job.collective_in_flight == [[10, 3], [10, 3]]


def test_a_disabled_rank_still_takes_part(job):
    assert job.disabled_rank == [10, 10]


def test_start_does_not_wait_for_rank_zero(job):
    assert job.late_rank_zero == [job.db.runs("late_rank_zero")[0].id] * 2


def test_rank_zero_may_track_alone(job):
    assert job.rank_zero_alone == [[100, 100], None]
    assert len(job.db.runs("rank_zero_alone")[0].series("val/accuracy")) == 2


def test_after_training_rank_zero_knows_without_waiting_whether_it_tracks_alone(job):
    assert job.trained_alone == [[100, 2], None]  # it looked once
    assert job.trained_together == [10, 10]


def test_a_local_pass_needs_no_other_rank_and_upsets_no_later_one(job):
    assert job.local_pass == [[100, 10], [None, 10]]


def test_a_missing_rank_is_an_error_that_names_the_argument(job):
    assert "rank 1 did not begin it within 0.5 s" in job.missing_rank[0]
    assert "rank 1 finished the run without it" in job.finished_rank[0]
    assert all('ranks="local"' in said[0] for said in (job.missing_rank, job.finished_rank))
    assert "val/accuracy" not in job.db.runs("missing_rank")[0].names()


def test_a_rank_that_has_begun_the_pass_is_awaited_past_the_timeout(job):
    assert job.slow_rank == [10, 10]


def test_an_exception_on_one_rank_releases_the_others_and_the_next_pass_works(job):
    (said, count), other = job.failing_rank
    assert "rank 1 left it: ZeroDivisionError" in said
    assert (count, other) == (10, ["raised here", 10])


def test_different_passes_are_not_merged(job):
    assert ["The ranks disagree" in said for said in job.disagreeing_ranks] == [True, True]


def test_nan_outputs_on_one_rank_give_nan_on_all(job):
    assert [math.isnan(accuracy) for accuracy in job.nan_on_one_rank] == [True, True]


def test_the_job_leaves_no_thread_and_only_the_expected_warning(job):
    assert job.threads == [["MainThread"]] * 2
    for said in job.warnings:
        # Rank 0 also announces findings on what the scenes log, if one comes while its run is open.
        (warning,) = [
            line for line in said if not line.startswith(("gradwatch: warning,", "gradwatch: error,"))
        ]
        assert "NaN or infinite outputs for 5 examples" in warning


@pytest.mark.parametrize("rendezvous", ["tcp", "file"])
def test_ranks_started_by_hand_talk_through_their_process_groups_store(tmp_path, port, rendezvous):
    where = {"tcp": f"tcp://127.0.0.1:{port}", "file": (tmp_path / "rendezvous").as_uri()}[rendezvous]
    environment = prepare(tmp_path) | {"TEST_RENDEZVOUS": where}
    command = [sys.executable, PROGRAM, tmp_path, "before_the_group", "uneven_shards"]
    # As under Lightning's own launcher, rank 0 knows nothing of the job until the group is up.
    places = [{"TEST_RANK": "0"}, {"TEST_RANK": "1", "NODE_RANK": "0", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}]
    processes = [subprocess.Popen(command, env=environment | place) for place in places]
    try:
        assert [process.wait(500) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    seen = seen_in(tmp_path)
    assert_one_merged_run(seen.db, seen.uneven_shards)
    assert [result["count"] for result in seen.before_the_group] == [100, 100]
    assert len(seen.db.runs("before_the_group")) == 1
    assert seen.warnings == [[], []]


def test_the_example_trains_and_counts_each_example_once(tmp_path):
    subprocess.run(torchrun(EXAMPLE, "--epochs=2"), env=prepare(tmp_path), check=True, timeout=500)
    (run,) = gradwatch.open(tmp_path / "runs.db").runs()
    assert run.series("val/count").values.tolist() == [359, 359]
    assert run.summary()["val/accuracy"].last > 0.7
    assert len(run.series("grad_norm/total")) == len(run.series("train/loss"))
