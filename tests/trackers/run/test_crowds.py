"""Many processes and threads at once."""

import threading
import time

import pytest
from support.programs import launch, run_program

import gradwatch


def test_64_processes_start_on_no_database_and_log_while_it_is_read(any_db):
    crowd = launch(
        """
        import multiprocessing
        gradwatch.start  # imported once, before the fork
        context = multiprocessing.get_context("fork")
        gate = context.Barrier(64)
        def train(number):
            gate.wait()
            run = gradwatch.start(name=str(number), mute="slowdown")  # the crowd really does slow it
            for step in range(300):
                run.log({"x": number * 1000 + step})
                time.sleep(0.002)
        workers = [context.Process(target=train, args=(number,)) for number in range(64)]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
        print({worker.exitcode for worker in workers})
        """
    )
    db = None
    while crowd.poll() is None:
        time.sleep(0.1)
        try:
            db = db or gradwatch.open()
        except gradwatch.DatabaseNotFoundError:
            continue
        for run in db.runs()[-3:]:
            if "x" in run.names():
                series = run.series("x")
                assert series.steps.tolist() == list(range(len(series)))
    assert crowd.communicate() == ("{0}\n", "")
    runs = gradwatch.open().runs()
    assert sorted(int(run.name) for run in runs) == sorted(run.number for run in runs) == list(range(64))
    for run in runs:
        assert run.status == "finished"
        assert run.series("x").values.tolist() == [int(run.name) * 1000 + step for step in range(300)]


def test_threads_share_a_run():
    def log(number):
        for value in range(3000):
            run.log({f"own/{number}": value, "shared": number})

    with gradwatch.start() as run:
        threads = [threading.Thread(target=log, args=(number,)) for number in range(6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    stored = gradwatch.open().run(run.id)
    assert stored.series("shared").steps.tolist() == list(range(18_000))
    for number in range(6):
        assert stored.series(f"own/{number}").values.tolist() == list(range(3000))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_loader_workers_neither_hang_nor_repeat_points_nor_close_the_run(tmp_path, method):
    script = tmp_path / "train.py"
    script.write_text(
        f"""
import gradwatch, torch

class Data(torch.utils.data.Dataset):
    def __init__(self, run): self.run = run
    def __len__(self): return 8
    def __getitem__(self, index):
        self.run.log({{"from worker": index}}, step=index)
        return index

if __name__ == "__main__":
    with gradwatch.start(name="loaded") as run:
        run.log({{"x": -1}})
        loader = torch.utils.data.DataLoader(Data(run), num_workers=2, multiprocessing_context={method!r})
        for index in run.batches(loader):
            run.log({{"x": index}})
        assert run.flush()
        print(gradwatch.open().run("loaded").status)
"""
    )
    result = run_program("os.execv(sys.executable, [sys.executable, sys.argv[1]])", script)
    assert (result.stdout, "gradwatch:" in result.stderr) == ("running\n", False), result.stderr
    run = gradwatch.open().run("loaded")
    assert run.status == "finished"
    assert run.series("x").values.tolist() == list(range(-1, 8))
    assert run.series("from worker").values.tolist() == list(range(8))
    assert list(tmp_path.glob("*-journals/*")) == []


def test_a_forked_child_that_leaves_the_with_block_or_starts_its_own_run_harms_nothing(any_db):
    result = run_program(
        """
        with gradwatch.start(name="parent") as run:
            for child in range(5):
                run.log({"x": child})
                if os.fork() == 0:
                    gradwatch.start(name=f"child {child}").log({"x": child})
                    sys.exit(0)
                assert os.wait()[1] == 0
            print(gradwatch.open().run("parent").status)
        """
    )
    assert (result.stdout, result.stderr) == ("running\n", "")
    found = {run.name: (run.status, run.series("x").values.tolist()) for run in gradwatch.open().runs()}
    children = {f"child {child}": ("finished", [child]) for child in range(5)}
    assert found == {"parent": ("finished", [0, 1, 2, 3, 4]), **children}
