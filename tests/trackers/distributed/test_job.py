import json

import numpy as np
import pytest

import gradwatch
from gradwatch.trackers.distributed.collective_pass import rank_timeout
from gradwatch.trackers.distributed.job import Job, find_job

CLUSTER = {"chief": ["a:1"], "worker": ["b:1", "c:1"], "evaluator": ["d:1"]}
SLURM = {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8", "SLURM_LOCALID": "1"}


def tf_config(kind, index):
    return {"TF_CONFIG": json.dumps({"cluster": CLUSTER, "task": {"type": kind, "index": index}})}


@pytest.fixture
def launch(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ({}, None),
        ({"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1"}, Job(3, 4, 1)),
        ({"RANK": "0", "WORLD_SIZE": "1"}, None),
        ({"RANK": "-1", "WORLD_SIZE": "2"}, None),
        ({"RANK": "16"}, None),  # a LoRA rank, say
        ({"RANK": "1", "WORLD_SIZE": "2", "GRADWATCH_RANKS": "separate"}, None),
        (SLURM, None),  # may be a sweep, each of whose tasks needs its run
        (SLURM | {"MASTER_ADDR": "127.0.0.1"}, Job(5, 8, 1)),
        (tf_config("chief", 0), Job(0, 3, None)),
        (tf_config("worker", 1), Job(2, 3, None)),
        (tf_config("evaluator", 0), None),
        ({"TF_CONFIG": "{broken"}, None),
    ],
)
def test_a_launchers_variables_give_the_rank(launch, variables, job):
    launch(variables)
    assert find_job() == job


def test_a_rank_with_no_way_to_the_others_stores_nothing_and_says_what_it_covers(launch, db_path, caplog):
    launch(tf_config("worker", 0))
    with gradwatch.start() as run:
        run.log({"train/loss": 1})
        with run.validation("regression") as val:
            val.update(np.zeros(3), np.ones(3))
        assert run.id
    assert val.result["mae"] == 1 and not db_path.exists()
    assert "covers the examples of one of 3 ranks" in caplog.text and "not the stored run's" in caplog.text


def test_separate_ranks_each_store_a_run(launch):
    launch({"RANK": "1", "WORLD_SIZE": "2", "GRADWATCH_RANKS": "separate"})
    with gradwatch.start() as run:
        run.log({"train/loss": 2})
    assert gradwatch.open().run(run.id).series("train/loss").values.tolist() == [2]


@pytest.mark.parametrize("text", ["soon", "0", "nan"])
def test_a_wrong_timeout_is_named(launch, text):
    launch({"GRADWATCH_RANK_TIMEOUT": text})
    with pytest.raises(ValueError, match="GRADWATCH_RANK_TIMEOUT must be a positive number"):
        rank_timeout()
