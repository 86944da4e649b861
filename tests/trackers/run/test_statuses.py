"""A run's status agrees with how its task or its process really ended."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from support.programs import launch, run_program, wait_until

import gradwatch
from gradwatch.cli import main
from gradwatch.db.journal import recovery


def statuses():
    return {run.name: run.status for run in gradwatch.open().runs()}


def only_run():
    (run,) = gradwatch.open().runs()
    return run


def run_script(folder, text):
    (folder / "train.py").write_text(f"import gradwatch, os, signal, sys, time\n{text}")
    return run_program("os.execv(sys.executable, [sys.executable, 'train.py'])", cwd=folder)


@pytest.mark.parametrize("code", [0, 3])
@pytest.mark.parametrize(
    "program",
    [
        "gradwatch.start(); quit(CODE)",
        "from sys import exit as leave\ngradwatch.start(); leave(CODE)",
        "def main():\n gradwatch.start(); return CODE\nsys.exit(main())",
        "def main():\n gradwatch.start()\n try: sys.exit(3 - CODE)\n except SystemExit: return CODE\n"
        "raise SystemExit(main())",
    ],
)
def test_the_status_agrees_with_the_exit_status_however_that_is_given(program, code, db_path):
    assert run_program(program.replace("CODE", str(code))).returncode == code
    assert only_run().status == ("failed" if code else "finished")
    assert list(db_path.parent.glob("*-journals/*")) == []


def test_an_exit_status_that_cannot_be_learnt_is_unknown_and_blames_nothing(db_path):
    run_program("gradwatch.start(); raise SystemExit(1)")
    for file in db_path.parent.glob("*-journals/*"):
        file.unlink()  # as for a reader on another machine
    assert (only_run().status, only_run().findings(), main(["check", only_run().id])) == ("unknown", [], 0)


def train(name, fails):
    run = gradwatch.start(name=name)
    run.log({"x": 1})
    if fails:
        raise MemoryError("the batch is too large")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("runner", ["thread", "executor", "pool", "asyncio"])
def test_a_run_ends_with_the_task_that_started_it(runner):
    async def as_coroutine(*arguments):
        train(*arguments)

    async def gather(*arguments):
        await asyncio.gather(as_coroutine(*arguments), return_exceptions=True)

    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        for arguments in (("good", False), ("bad", True)):
            match runner:
                case "thread":
                    (thread := threading.Thread(target=train, args=arguments)).start()
                    thread.join()
                case "executor":
                    executor.submit(train, *arguments).exception()
                case "pool":
                    pool.apply_async(train, arguments).wait()
                case "asyncio":
                    asyncio.run(gather(*arguments))
        wait_until(lambda: "running" not in statuses().values())
    assert statuses() == {"good": "finished", "bad": "failed"}
    error = gradwatch.open().run("bad").error
    assert "test_statuses.py" in error and (runner in ("pool", "asyncio") or "too large" in error)


def test_a_run_that_a_task_hands_on_stays_open():
    with ThreadPoolExecutor(1) as executor:
        run = executor.submit(gradwatch.start).result()
    time.sleep(0.4)
    run.log({"x": 1})
    assert (run.flush(), only_run().status) == (True, "running")
    run.finish()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_runs_in_worker_processes_end_as_their_tasks_did(tmp_path, method):
    result = run_script(
        tmp_path,
        f"""
import concurrent.futures, multiprocessing
def train(name, started=None):
    global run
    run = gradwatch.start(name=name)
    if started:
        started.set(); time.sleep(60)
    assert "bad" not in name
if __name__ == "__main__":
    context = multiprocessing.get_context({method!r})
    with context.Manager() as manager, context.Pool(1) as pool:
        pool.apply_async(train, ["bad in a pool"]).wait()
        pool.apply(train, ["good in a pool"])
        pool.apply_async(train, ["cut off", started := manager.Event()]); started.wait()
    with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        for name in ("bad in an executor", "good in an executor"):
            executor.submit(train, name).exception()
    (process := context.Process(target=train, args=["bad in a process"])).start(); process.join()
""",
    )
    expected = {f"bad in {where}": "failed" for where in ("a pool", "an executor", "a process")}
    expected |= {"good in a pool": "finished", "good in an executor": "finished", "cut off": "interrupted"}
    assert statuses() == expected, result.stderr


def test_a_daemon_thread_that_the_programs_end_cuts_off_is_interrupted():
    run_program(
        """
        import threading
        def train():
            with gradwatch.start():
                started.set(); time.sleep(60)
        started = threading.Event()
        threading.Thread(target=train, daemon=True).start(); started.wait()
        """
    )
    assert only_run().status == "interrupted"


class TrialPruned(Exception):
    pass


class PrunedByMedian(TrialPruned):
    pass


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (PrunedByMedian(), "interrupted"),
        (asyncio.CancelledError(), "interrupted"),
        (BaseExceptionGroup("", [KeyboardInterrupt()]), "interrupted"),
        (BaseExceptionGroup("", [KeyboardInterrupt(), KeyError()]), "failed"),
    ],
)
def test_being_stopped_is_no_crash(error, status):
    with pytest.raises(type(error)), gradwatch.start():
        raise error
    assert (only_run().status, bool(only_run().findings())) == (status, status == "failed")


def test_a_huge_message_keeps_its_type_and_its_frames():
    with pytest.raises(KeyError), gradwatch.start():
        raise KeyError("x" * 200_000)
    assert "test_statuses.py" in only_run().error and "KeyError: 'xxx" in only_run().error
    assert len(only_run().error) < 20_000


@pytest.mark.parametrize("where", ["train()", "threading.Thread(target=train).start()"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2])
def test_a_signal_ends_the_process_as_before_and_is_named(number, where):
    process = launch(
        f"""
        import threading
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # also under nohup
        def train():
            with gradwatch.start() as run:
                assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL  # or Lightning would not requeue
                run.log({{"x": 1}}); print(); time.sleep(60)
        {where}
        """
    )
    process.stdout.readline()
    process.send_signal(number)
    assert process.wait() == -number
    run = only_run()
    assert (run.status, run.facts()["stopped_by"], len(run.series("x"))) == ("interrupted", number.name, 1)


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_signal_that_the_program_survives_stays_harmless(when):
    install = "faulthandler.register(signal.SIGUSR1, all_threads=False); signal.signal(signal.SIGUSR2, slice)"
    result = run_program(
        f"""
        import faulthandler
        def send():
            signal.raise_signal(signal.SIGUSR1); signal.raise_signal(signal.SIGUSR2)
        {install * (when == "before")}
        with gradwatch.start():
            {install * (when == "during")}
            send()
        send()
        """
    )
    assert (result.returncode, result.stderr.count("most recent call"), only_run().status) == (
        0,
        2,
        "finished",
    )


def test_a_schedulers_warning_that_the_program_answers_by_leaving_interrupts_the_run():
    result = run_program(
        """
        class Requeue:
            def __call__(self, number, frame): sys.exit(-1)
        signal.signal(signal.SIGUSR2, Requeue())
        with gradwatch.start():
            signal.raise_signal(signal.SIGUSR2)
        """
    )
    assert (result.returncode, only_run().status) == (255, "interrupted")


def test_a_process_that_vanishes_blames_nothing():
    run_program("gradwatch.start(); os._exit(0)")
    (finding,) = only_run().findings()
    assert (
        "not known" in finding.message
        and "kill" not in f"{finding.title} {finding.message} {only_run().error}"
    )


@pytest.mark.parametrize(
    ("ending", "said"), [("ctypes.string_at(0)", "Segmentation fault"), ("os._exit(0)", None)]
)
def test_a_crash_in_a_container_is_delivered_once(monkeypatch, ending, said):
    run_program(
        f"""
        import ctypes
        from gradwatch.db import liveness
        liveness._machine = lambda: {{"boot": "another", "namespace": "container"}}
        gradwatch.start().log({{"x": 1}}); {ending}
        """
    )
    monkeypatch.setattr(recovery, "STALE_AFTER", 0)
    looks = [only_run() for _ in range(3)]
    assert {(run.revision, len(run.series("x"))) for run in looks} == {(looks[0].revision, 1)}
    assert said in looks[0].error if said else looks[0].error is None


def test_a_script_that_replaces_itself_resumes_its_run(tmp_path):
    result = run_script(
        tmp_path,
        """
run = gradwatch.start(name="r", resume=True)
run.log({"x": run.step})
if run.step < 2:
    os.execv(sys.executable, [sys.executable, *sys.argv])
""",
    )
    run = only_run()
    assert run.series("x").values.tolist() == [0, 1, 2], result.stderr
    assert [attempt.status for attempt in run.attempts()] == ["interrupted", "interrupted", "finished"]


def test_a_run_is_not_left_running_under_another_program():
    process = launch("gradwatch.start(); os.execvp('sh', ['sh', '-c', 'echo; read line'])")
    process.stdout.readline()
    assert (only_run().status, only_run().facts()["stopped_by"]) == ("interrupted", "os.exec")
    process.communicate("\n")


@pytest.mark.parametrize("answer", ["default", "finish and exit", "flush and go on", "Ctrl-C"])
def test_no_moment_of_flush_or_finish_hangs_on_a_signal(answer):
    """Each forked child gets the signal at another of the lines that the two calls run."""
    result = run_program(
        """
        import itertools, random
        answer = sys.argv[1]
        gradwatch.start("warm-up").finish()
        def child(moment):
            signal.alarm(100)
            run = gradwatch.start(name=str(moment))
            handlers = {
                "finish and exit": lambda *_: (run.finish(), sys.exit(143)),
                "flush and go on": lambda *_: run.flush(),
                "Ctrl-C": signal.default_int_handler,
            }
            if answer in handlers:
                signal.signal(signal.SIGTERM, handlers[answer])
            run.log({"x": 1})
            lines = itertools.count()
            def trace(frame, event, argument):
                name = frame.f_code.co_filename
                if ("trackers" in name or "threading" in name) and next(lines) == moment:
                    os.kill(os.getpid(), signal.SIGTERM)
                return trace
            try:
                sys.settrace(trace); run.flush(); run.finish()
            finally:
                sys.settrace(None); run.finish()
        for moment in random.Random(answer).sample(range(700), 20):
            if not (pid := os.fork()):
                try: child(moment)
                finally: os._exit(0)
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        """,
        answer,
    )
    assert set(result.stdout.split()) <= {"0", "-15"}, result.stderr
    runs = gradwatch.open().runs("default")
    assert [run.series("x").values.tolist() for run in runs] == [[1]] * 20
    assert {run.status for run in runs} <= {"finished", "interrupted"}
    assert answer != "default" or "-15" in result.stdout


def test_times_ignore_a_wall_clock_that_is_set(monkeypatch):
    wall = time.time
    with gradwatch.start() as run:
        for shift in (0, 0, 3600, 3600, -7200, -7200):
            monkeypatch.setattr(time, "time", lambda shift=shift: wall() + shift)
            time.sleep(0.02)
            run.log({"x": 1})
    monkeypatch.setattr(time, "time", wall)
    stored, times = only_run(), only_run().series("x").times
    assert (times[1:] > times[:-1]).all() and stored.attempts()[0].ended - stored.created < 600
    assert len(stored.series("time/step")) == 5 and stored.series("time/step").values.max() < 600
