"""How real processes end, and what is left of their runs."""

import signal
import sys
import time
import weakref

import pytest
from support.programs import launch, run_program, wait_until

import gradwatch
from gradwatch.db.journal import recovery
from gradwatch.db.runs import catalog

ELSEWHERE = """
from gradwatch.db import liveness
liveness._machine = lambda: {"boot": "another", "namespace": "machine"}
"""


def only_run():
    (run,) = gradwatch.open().runs()
    return run


@pytest.mark.parametrize("opening", ["with gradwatch.start() as run:", "run = gradwatch.start()\nif True:"])
@pytest.mark.parametrize(
    ("ending", "status", "code"),
    [
        ("pass", "finished", 0),
        ("sys.exit(0)", "finished", 0),
        ("1 / 0", "failed", 1),
        ("signal.raise_signal(signal.SIGINT)", "interrupted", -signal.SIGINT),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", "interrupted", -signal.SIGTERM),
    ],
)
def test_each_ending_gives_its_status_and_keeps_the_exit_code(opening, ending, status, code, db_path):
    result = run_program(f"{opening}\n    run.log({{'x': 1}})\n    {ending}")
    assert result.returncode == code, result.stderr
    said = [line[:25] for line in result.stderr.splitlines() if "gradwatch:" in line]
    assert said == (["gradwatch: error, crashed"] if status == "failed" else [])  # the finding, and no more
    assert list(db_path.parent.glob("*-journals/*")) == []
    run = only_run()
    assert (run.status, run.series("x").values.tolist()) == (status, [1])
    assert "ZeroDivisionError" in run.error if status == "failed" else run.error is None


def test_finish_in_a_finally_block_knows_of_the_exception():
    run = gradwatch.start()
    with pytest.raises(KeyError):
        try:
            raise KeyError("batch")
        finally:
            run.finish()
    assert (only_run().status, "KeyError: 'batch'" in only_run().error) == ("failed", True)


def test_finish_ignores_an_exception_that_is_not_the_runs():
    try:
        raise FileNotFoundError("no checkpoint, so train from scratch")
    except FileNotFoundError:
        gradwatch.start().finish()
    run = gradwatch.start()
    try:
        next(iter([]))
    except StopIteration:
        run.finish()
    assert [run.status for run in gradwatch.open().runs()] == ["finished"] * 2


@pytest.mark.parametrize("program", ["with gradwatch.start(): sys.exit(3)", "gradwatch.start(); sys.exit(3)"])
def test_a_failing_exit_status_fails_the_run(program):
    result = run_program(program)
    assert (result.returncode, only_run().status) == (3, "failed")


@pytest.mark.parametrize(
    ("attempt", "answer", "status", "code"),
    [
        ("1 / 0", "sys.exit(1)", "failed", 1),  # as Hydra does
        ("raise KeyboardInterrupt", "sys.exit(1)", "interrupted", 1),
        ("sys.exit(2)", "pass", "finished", 0),
    ],
)
def test_only_the_exit_that_ends_the_program_decides_the_status(attempt, answer, status, code):
    result = run_program(f"gradwatch.start()\ntry: {attempt}\nexcept BaseException: {answer}")
    assert (result.returncode, only_run().status) == (code, status)
    assert status != "failed" or "ZeroDivisionError" in only_run().error


@pytest.mark.parametrize("action", ["sys.exit(0)", "run.finish()"])
def test_a_handler_that_replaces_ours_still_interrupts_the_run(action):
    result = run_program(
        f"""
        run = gradwatch.start()
        signal.signal(signal.SIGTERM, lambda *_: {action})
        signal.raise_signal(signal.SIGTERM)
        """
    )
    assert (result.returncode, only_run().status) == (0, "interrupted")


def test_sigterm_inside_log_while_the_hardware_is_sampled_ends_the_process():
    result = run_program(
        """
        import threading
        run = gradwatch.start()
        recorder, sampling = run._recorder, threading.Event()
        sample = recorder.sample
        with recorder._lock:  # as `log` holds it
            recorder.sample = lambda values: (sampling.set(), sample(values))
            sampling.wait(6)  # unless the sampler is waiting for the lock already
            signal.raise_signal(signal.SIGTERM)
        """
    )
    assert (result.returncode, only_run().status) == (-signal.SIGTERM, "interrupted")


@pytest.mark.parametrize("action", ["run.flush(3)", "run.finish(3)", None])
def test_a_signal_inside_log_loses_no_value_that_the_background_is_bringing_from_a_device(action):
    handler = f"signal.signal(signal.SIGTERM, lambda *_: os._exit(0 if {action} else 1))" if action else ""
    result = run_program(
        f"""
        import threading, types
        run, meeting = gradwatch.start(), threading.Barrier(2, timeout=30)
        {handler}

        def arrives(step):
            if step == 0:
                meeting.wait(), meeting.wait()
            return {{"loss": 1.0}}

        for step in range(3):
            value = types.SimpleNamespace(ready=lambda: True, result=lambda step=step: arrives(step))
            run._recorder.write_later(value, step)
        meeting.wait()
        with run._recorder._lock, run._recorder._lock:  # as `log` holds it
            meeting.wait()
            signal.raise_signal(signal.SIGTERM)
        """
    )
    assert result.returncode == (0 if action else -signal.SIGTERM), result.stderr
    assert only_run().series("loss").steps.tolist() == [0, 1, 2]


def test_sigterm_inside_finish_does_not_make_the_run_a_killed_one():
    result = run_program(
        """
        with gradwatch.start() as run:
            run._recorder.life.on_finish(lambda: signal.raise_signal(signal.SIGTERM))
        """
    )
    assert (result.returncode, only_run().status) == (-signal.SIGTERM, "finished")


def test_a_deleted_run_does_not_come_back_from_a_journal_that_was_kept(monkeypatch):
    run_program(ELSEWHERE + "gradwatch.start().flush(); os.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.setattr(recovery, "STALE_AFTER", 0)  # as after a reboot
    with gradwatch.start() as late:
        pass
    late.log({"x": 1})
    db = gradwatch.open()
    assert len(db.runs()) == 2
    db.delete(*db.runs())
    assert gradwatch.open().runs() == []


@pytest.mark.parametrize("installed", ["before", "after, chaining to ours"])
def test_a_handler_of_the_users_decides_what_sigterm_does(installed):
    install = "found = signal.signal(signal.SIGTERM, handler)"
    result = run_program(
        f"""
        def handler(*arguments):
            if callable(found):
                found(*arguments)
        {install if installed == "before" else ""}
        run = gradwatch.start()
        {"" if installed == "before" else install}
        signal.raise_signal(signal.SIGTERM)
        run.log({{"checkpoint saved": 1}})
        run.finish()
        assert signal.getsignal(signal.SIGTERM) is handler
        sys.exit(7)
        """
    )
    assert result.returncode == 7, result.stderr
    assert (only_run().status, only_run().series("checkpoint saved").values.tolist()) == ("interrupted", [1])


def test_an_open_run_keeps_no_earlier_error_alive(monkeypatch):
    class OutOfMemoryError(Exception):
        pass

    monkeypatch.setattr(sys, "last_value", OutOfMemoryError(), raising=False)  # as a notebook leaves it
    error = weakref.ref(sys.last_value)
    with gradwatch.start():
        sys.last_value = None
        assert error() is None


def test_a_run_that_stores_nothing_leaves_sigterm_alone():
    result = run_program("gradwatch.start(enabled=False); assert not callable(signal.getsignal(15))")
    assert result.returncode == 0, result.stderr


def test_no_handler_is_left_behind():
    result = run_program(
        """
        import faulthandler
        exit = sys.exit
        gradwatch.start().finish()
        assert sys.exit is exit
        print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL, faulthandler.is_enabled())
        """
    )
    assert result.stdout == "True False\n"


LOG_FOREVER = """
run = gradwatch.start()
for step in range(10**9):
    run.log({"a": step, "b": -step})
    if step % 5000 == 4999:
        print(step)
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_every_value_logged_before_a_signal_arrives_exactly_once(any_db, number):
    process = launch(LOG_FOREVER)
    while int(process.stdout.readline()) < 150_000:  # long enough for the kill to meet a fold
        pass
    process.send_signal(number)
    confirmed = int(["150000", *process.stdout.read().split()][-1])
    wait_until(lambda: only_run().status != "running")
    run = only_run()  # the process may have died between that look's recovery and its reading of the status
    assert run.status == ("killed" if number == signal.SIGKILL else "interrupted")  # a zombie counts as dead
    assert process.wait() == -number
    a, b = run.series("a"), run.series("b")
    assert len(a) > confirmed
    assert a.values.tolist() == (-b.values).tolist() == list(range(len(a)))


def test_a_segfault_keeps_its_python_stack_for_each_open_run():
    result = run_program(
        """
        import ctypes
        def forward_pass():
            ctypes.string_at(0)
        closed, one, other = gradwatch.start("closed"), gradwatch.start("open"), gradwatch.start("open")
        closed.finish()
        one.log({"x": 1}); other.log({"x": 1})
        forward_pass()
        """
    )
    assert result.returncode == -signal.SIGSEGV
    runs = gradwatch.open().runs("open")
    assert [run.status for run in runs] == ["killed", "killed"]
    for run in runs:
        assert "Segmentation fault" in run.error
        assert "forward_pass" in run.error
        assert run.series("x").values.tolist() == [1]


def test_a_torn_last_entry_costs_only_itself(db_path):
    run_program(
        """
        from gradwatch.trackers.recording import delivery
        delivery._INTERVAL = 600
        run = gradwatch.start()
        run.log({"x": 1})
        os.kill(os.getpid(), signal.SIGKILL)
        """
    )
    (journal,) = db_path.parent.glob("*-journals/*.journal")
    journal.write_bytes(journal.read_bytes() + b"\x20\0\0\0\x01\0\0\0half")
    assert only_run().series("x").values.tolist() == [1]
    assert list(journal.parent.iterdir()) == []


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_suspended_run_is_not_called_dead_for_good(elsewhere, monkeypatch, db_path):
    process = launch(
        (ELSEWHERE if elsewhere else "") + "run = gradwatch.start(); run.flush(); print(); input()"
    )
    process.stdout.readline()
    db = gradwatch.open()
    process.send_signal(signal.SIGSTOP)
    try:
        assert db.runs()[0].status == "running"
        with monkeypatch.context() as patch:
            patch.setattr(catalog, "STALE_AFTER", 0.01)
            time.sleep(0.02)
            assert db.runs()[0].status == ("killed" if elsewhere else "running")
        assert list(db_path.parent.glob("*-journals/*.journal"))
    finally:
        process.send_signal(signal.SIGCONT)
    assert db.runs()[0].status == "running"
    process.communicate("\n")
    assert db.runs()[0].status == "finished"
