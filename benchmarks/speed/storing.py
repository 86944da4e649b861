"""Logging, starting, size on disk, reading and the tracker's memory."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import psycopg

from .peers import GRADWATCH, new_folder, on_postgres, peers
from .report import print_table

REPEATS = 3
TURNS = 7


def medians(results):
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def written(tracker, scratch, **work):
    """Write, and check by reading back."""
    folder = new_folder(scratch)
    result = tracker.run("write", folder, **work)
    tracker.run("read", folder, steps=work["steps"], series=work["series"])
    return result | {"folder": folder}


def log_costs(tracker, scratch, sizes):
    empty = tracker.run("write", new_folder(scratch), steps=0, series=10)
    costs = {"start": empty["start"], "added": empty["added"] / 1e6}
    for steps in sizes:
        result = written(tracker, scratch, steps=steps, series=10)
        # W&B's service is counted when it ends, start-up included, which is taken off again.
        cpu = result["cpu"] - (empty["cpu"] if tracker.driver == "wandb" else 0)
        costs |= {("call", steps): result["call"] * 1e6, ("cpu", steps): cpu / steps * 1e6}
    return costs


def log(scratch, server):
    trackers, sizes = (GRADWATCH, on_postgres(server), *peers()), (5_000, 50_000)
    found = {tracker.label: [] for tracker in trackers}
    for turn in range(TURNS):  # turns spread the machine's drift evenly
        for tracker in trackers:
            if tracker.driver in ("gradwatch", "trackio"):
                found[tracker.label].append(log_costs(tracker, scratch, sizes))
            elif turn == 0:  # the slow ones would take many minutes, and cannot be the best
                found[tracker.label].append(log_costs(tracker, scratch, sizes[:1]))
    columns = [*((cost, steps) for steps in sizes for cost in ("call", "cpu")), "start", "added"]
    rows = [[label, *map(medians(costs).get, columns)] for label, costs in found.items()]
    header = ["", "µs in the caller", "µs of CPU", "the caller, 50,000 steps", "CPU, 50,000 steps"]
    print_table("Logging ten floats a step, 5,000 steps", [*header, "import and start, s", "MB added"], rows)


def paced(scratch, server):
    rows = []
    for tracker in (GRADWATCH, on_postgres(server)):
        widths = (10, 2_000, 20_000)
        results = [written(tracker, scratch, steps=2_000, series=series, pace=20) for series in widths]
        rows.append([tracker.label, *(result["background"] * 100 for result in results)])
    header = ["", "10 series", "2,000 series", "20,000 series"]
    print_table("Background work at 20 steps a second, % of a core", header, rows)


def size(scratch, server):
    def stored_bytes(tracker, folder):
        if url := tracker.environment.get("BENCHMARK_URL"):
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("VACUUM FULL")
                return connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]
        # Diagnostic logs (W&B's, RocksDB's) are not counted against a tracker.
        files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
        return sum(path.stat().st_size for path in files if not path.name.startswith(("debug", "LOG")))

    def measure(tracker, series):
        folder = new_folder(scratch)
        tracker.run("write", folder, steps=0, series=10)
        empty = stored_bytes(tracker, folder)
        folder = written(tracker, scratch, steps=4_000, series=series, pace=20)["folder"]
        return [tracker.label, series, (stored_bytes(tracker, folder) - empty) / 4_000 / series, empty / 1e3]

    cases = [(GRADWATCH, 100), *((each, 10) for each in (GRADWATCH, on_postgres(server), *peers()[1:]))]
    with ThreadPoolExecutor(len(cases)) as pool:  # they mostly sleep
        rows = list(pool.map(lambda case: measure(*case), cases))
    header = ["", "series", "bytes a point", "kB when empty"]
    print_table("Size: float32 random walks at 20 steps a second", header, rows)


def read(scratch, server):
    rows = []
    for tracker in (GRADWATCH, on_postgres(server), *peers()):
        if tracker.driver == "wandb":
            continue  # it cannot be read offline
        row = [tracker.label, None, None]
        for column, steps in enumerate(
            (100_000, 1_000_000) if tracker.driver == "gradwatch" else (100_000,), 1
        ):
            folder = new_folder(scratch)
            tracker.run("fill", folder, steps=steps, series=1)
            row[column] = (
                medians([tracker.run("read", folder, steps=steps, series=1) for _ in range(REPEATS)])["read"]
                * 1e3
            )
        rows.append(row)
    print_table("Reading one series in a new process, ms", ["", "100,000 points", "1,000,000 points"], rows)


def memory(scratch, server):
    rows = []
    for points in (10**7, 10**8):
        sizes = GRADWATCH.run("memory", new_folder(scratch), points=points)["sizes"]
        rows.append([f"{points:,} points", *(sizes[at] / 1e6 for at in (0, 4, 9)), max(sizes) / 1e6])
    print_table(
        "The tracker's process, logging flat out, MB", ["", "at 10%", "at 50%", "at the end", "most"], rows
    )
