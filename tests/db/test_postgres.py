"""What only a server brings: dead nodes, poolers and encodings."""

import threading

import psycopg
import pytest
from support.programs import run_program

import gradwatch
from gradwatch.db.engine import postgres as engine
from gradwatch.db.store import Store


@pytest.mark.parametrize("dies", ["between statements", "inside a statement"])
def test_a_requeued_job_takes_over_from_a_node_that_died_inside_a_fold(postgres, monkeypatch, dies):
    monkeypatch.setattr(engine, "_FOLD_SECONDS", 1)
    url = postgres.new_database()
    gradwatch.start(name="job", db=url).finish()
    locked, released = threading.Event(), threading.Event()

    def dead_node():
        with (
            pytest.raises(gradwatch.DatabaseUnavailableError),
            Store(url).connector.writing(fold=True) as fold,
        ):
            fold.exec_driver_sql("SELECT * FROM runs FOR UPDATE")
            if dies == "inside a statement":  # where the server's own timeout does not run
                fold.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            locked.set()
            released.wait(100)

    (node := threading.Thread(target=dead_node)).start()
    locked.wait(100)
    try:
        run = gradwatch.start(name="job", resume=True, db=url)
        run.log({"x": 1})
        assert run.finish(timeout=60)
    finally:
        released.set()
        node.join()
    assert gradwatch.open(url).run("job").series("x").values.tolist() == [1]


def test_runs_share_one_server_connection_through_pgbouncer(postgres, caplog):
    with postgres.pooled(postgres.new_database()) as url:
        runs = [gradwatch.start(db=url) for _ in range(3)]
        for step in range(10):  # the driver would prepare a statement at its fifth use
            for run in runs:
                run.log({"x": step})
                assert run.flush()
        assert all(run.finish() for run in runs)
        assert [run.series("x").values.tolist() for run in gradwatch.open(url).runs()] == [
            list(range(10))
        ] * 3
    assert caplog.text == ""


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_that_is_not_utf8_is_refused_at_the_start(postgres, encoding):
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0")
    with pytest.raises(gradwatch.DatabaseError, match=f"has the encoding {encoding}") as caught:
        gradwatch.start(db=postgres.url(encoding.lower()))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("closing", ["os.closerange(0, 3)", "sys.stdout.close(); sys.stderr.close()"])
def test_closed_standard_streams_cost_nothing(any_db, closing):
    result = run_program(
        f"""
        from gradwatch.db.journal import writer
        writer.SEGMENT_BYTES = 1000
        {closing}
        with gradwatch.start(name="r") as run:
            {closing}
            for step in range(200):
                run.log({{"x": step, "train/loss": float("nan")}})
                for descriptor in (1, 2):
                    try: os.write(descriptor, b"a library's warning")
                    except OSError: pass
            assert run.findings() and run.flush()
        run.log({{"x": 200}})
        os._exit(0)
        """
    )
    run = gradwatch.open().run("r")
    assert (result.returncode, run.status, run.series("x").values.tolist()) == (
        0,
        "finished",
        list(range(201)),
    )
