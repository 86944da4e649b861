"""Gradient norms under torchrun, with two processes on this machine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gradwatch


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    script = [str(Path(__file__).with_name("distributed_job.py")), str(folder / "truth.json")]
    environment = {**os.environ, "GRADWATCH_DB": str(folder / "job.db"), "OMP_NUM_THREADS": "1"}
    if sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    done = subprocess.run(
        [*launch, *address, *script], env=environment, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    assert "Training goes on" not in done.stderr
    return gradwatch.open(folder / "job.db"), json.loads((folder / "truth.json").read_text()), done.stderr


@pytest.mark.parametrize(
    "name",
    [
        "ddp",
        "ddp by hand",
        "ddp on rank 0",
        "fsdp",
        "replicated",
        "fsdp clipped",
        "fsdp clipped by hand",
        "ddp clipped by hand",
    ],
)
def test_norms_are_those_of_the_whole_model_on_the_whole_batch(job, name):
    database, truths, _ = job
    (run,) = database.runs(name)
    for series in truths[name][0]:
        steps = [0, 1, 2, 3, 4] if series.endswith(("total", "unclipped")) else [0, 2, 4]
        assert run.series(series).steps.tolist() == steps
        expected = [truths[name][step][series] for step in steps]
        assert run.series(series).values == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "name", ["older", "older inner", "older unsharded", "older flat", "older flat inner"]
)
def test_the_older_fsdp_gives_the_whole_models_norms(job, name):
    database, truths, _ = job
    (run,) = database.runs(name)
    layers = [] if "flat" in name else ["grad_norm/0/weight", "grad_norm/2/weight", "update_ratio/0/weight"]
    for series in ("grad_norm/total", "grad_norm/unclipped", *layers):
        expected = [step[series] for step in truths[name][:: 2 if series in layers else 1]]
        assert run.series(series).values == pytest.approx(expected, rel=1e-4)
    assert [record.data["missing"] for record in run.records("gradient_state")] == [[]]
    assert sum(row["count"] for row in run.records("parameters")[0].data["parameters"]) == 71


def test_a_pipelines_stage_does_not_pass_for_the_whole_model(job):
    database, truths, _ = job
    (run,) = database.runs("pipeline")
    assert "grad_norm/total" not in run.names()
    assert run.series("grad_norm/stage_0/total").values == pytest.approx([truths["pipeline"]], rel=1e-4)


def test_weight_sharded_by_columns_has_its_norms_and_no_share_of_dead_units(job):
    database, truths, _ = job
    (run,) = database.runs("columns")
    expected = [step["grad_norm/0/weight"] for step in truths["columns"][::2]]
    assert run.series("grad_norm/0/weight").values == pytest.approx(expected, rel=1e-4)
    dead = {name: each.last for name, each in run.summary().items() if name.startswith("dead_units/")}
    assert dead == {"dead_units/2/weight": 0}


def test_one_ranks_share_of_a_value_is_not_logged_for_the_whole(job):
    database, truths, _ = job
    (run,) = database.runs("dtensors")
    assert run.series("whole").values.tolist() == [2]
    assert "'share' is a DTensor" in truths["dtensors"]


def test_sharded_model_tracked_on_rank_0_alone_gets_a_warning_and_no_wrong_norm(job):
    database, _, output = job
    (run,) = database.runs("fsdp on rank 0")
    assert not [name for name in run.names() if "norm" in name or "ratio" in name]
    assert run.series("optim/lr").values.tolist() == [0.1] * 5
    assert output.count("rank 1 does not watch it") == 1


def test_rank_that_stops_tracking_hangs_nothing(job):
    database, truths, output = job
    (run,) = database.runs("peer leaves")
    expected = [step["grad_norm/total"] for step in truths["peer leaves"][:2]]
    assert run.series("grad_norm/total").values == pytest.approx(expected, rel=1e-4)
    assert output.count("has stopped sending its part") == 1
