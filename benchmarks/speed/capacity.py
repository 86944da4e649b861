"""What each live run costs a PostgreSQL server."""

import time
from contextlib import ExitStack

import psutil
import psycopg

import gradwatch

from .drivers import walks
from .report import print_table

RUNS, SECONDS, PACE = 20, 30, 20
_TOTALS = """SELECT pg_current_wal_lsn() - '0/0', xact_commit, numbackends
    FROM pg_stat_database WHERE datname = current_database()"""


def capacity(scratch, server):
    url, rows = server.new_database(), list(walks(SECONDS * PACE, 10))
    with ExitStack() as stack, psycopg.connect(url, autocommit=True) as connection:
        runs = [stack.enter_context(gradwatch.start("bench", db=url)) for _ in range(RUNS)]
        postmaster = psutil.Process(connection.info.backend_pid).parent()

        def totals():
            cpu = sum(sum(each.cpu_times()[:2]) for each in (postmaster, *postmaster.children()))
            return [cpu, *map(float, connection.execute(_TOTALS).fetchone())]

        before, began = totals(), time.perf_counter()
        for step, row in enumerate(rows):
            time.sleep(max(0, began + step / PACE - time.perf_counter()))
            for run in runs:
                run.log(row, step)
        after = totals()
    cpu, wal, commits = ((after[at] - before[at]) / RUNS / SECONDS for at in range(3))
    header = ["% of a core", "kB of WAL a second", "transactions a second", "connections"]
    row = [cpu * 100, wal / 1e3, commits, (after[3] - 1) / RUNS]
    print_table(
        f"The server's work for each of {RUNS} runs, of ten series at {PACE} steps a second", header, [row]
    )
