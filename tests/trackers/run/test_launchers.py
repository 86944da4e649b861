"""Launchers that move, import again or restart a program give one database and the right runs."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest
import torch.distributed as dist

import gradwatch
from gradwatch.trackers.distributed.job_store import JobStore

HYDRA = """
import hydra
import gradwatch

@hydra.main(config_path=".", config_name="config", version_base=None)
def main(config):
    gradwatch.start(config=config).finish()
    gradwatch.start(config=config, db="named.db").finish()

main()
"""

WORKERS = """
import multiprocessing
import gradwatch

run = gradwatch.start(name="outer", config={"lr": 1})

def work(step):
    run.log({"from_worker": step}, step=step)
    gradwatch.start(name="outer", config={"lr": step}).finish()

if __name__ == "__main__":
    for step, method in enumerate(["spawn", "forkserver"], 2):
        worker = multiprocessing.get_context(method).Process(target=work, args=(step,))
        worker.start()
        worker.join()
"""

RANKS = """
import torch
import torch.distributed as dist
import gradwatch

run = gradwatch.start()

def train(rank, meeting):
    dist.init_process_group("gloo", meeting, rank=rank, world_size=2)
    run.log({"train/loss": rank + 1})
    with run.validation("regression") as val:
        val.update(torch.zeros(3 + rank), torch.ones(3 + rank))
    dist.destroy_process_group()

if __name__ == "__main__":
    from pathlib import Path
    torch.multiprocessing.spawn(train, (Path("meeting").absolute().as_uri(),), 2)
"""


def launch(folder, program, *arguments):
    (folder / "train.py").write_text(program)
    environment = {name: value for name, value in os.environ.items() if name != "GRADWATCH_DB"}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    subprocess.run(
        [sys.executable, "train.py", *arguments], cwd=folder, env=environment, check=True, timeout=300
    )
    return gradwatch.open(folder / "gradwatch.db").runs()


def test_a_hydra_sweep_that_changes_folder_writes_where_it_was_launched(tmp_path):
    (tmp_path / "config.yaml").write_text("lr: 0.5\n")
    runs = launch(tmp_path, HYDRA, "--multirun", "lr=1,2", "hydra.job.chdir=True")
    assert [run.config["lr"] for run in runs] == [1, 2]
    assert sorted(tmp_path.rglob("*.db")) == [tmp_path / "gradwatch.db", tmp_path / "named.db"]


def test_a_worker_that_imports_the_program_again_logs_to_its_run_and_may_start_others(tmp_path):
    runs = launch(tmp_path, WORKERS)
    assert [(run.config["lr"], run.status) for run in runs] == [(lr, "finished") for lr in (1, 2, 3)]
    assert runs[0].series("from_worker").values.tolist() == [2, 3]


def test_spawned_ranks_share_a_run_that_was_started_at_import(tmp_path):
    (run,) = launch(tmp_path, RANKS)
    assert [run.series(name).values.tolist() for name in ("train/loss", "val/count")] == [[1], [7]]


@pytest.mark.parametrize("started_before", [(0, 1), (0,), (1,)])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_restarted_jobs_ranks_meet_on_fresh_keys_in_the_launchers_store(monkeypatch, started_before, order):
    server = dist.TCPStore(
        "127.0.0.1", 0, is_master=True, timeout=timedelta(seconds=60), wait_for_workers=False
    )
    where = {
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(server.port),
    }
    for name, value in where.items():
        monkeypatch.setenv(name, value)
    for rank in started_before:
        (store := JobStore("job/")).join_latest_try(rank)
        store.put("old", b"1")

    stores = {rank: JobStore("job/") for rank in order}
    for rank in order * 2:
        stores[rank].join_latest_try(rank)
    stores[0].put("new", b"1")
    assert [(store.has("old"), store.has("new")) for store in stores.values()] == [(False, True)] * 2
