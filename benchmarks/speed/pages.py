"""The dashboard in Chromium, against TensorBoard's."""

import statistics
import time

import psutil
from support.dashboard import Chart, chromium

from . import synthetic
from .peers import new_folder
from .report import print_table
from .servers import gradwatch_ui, tensorboard_ui

RUNS, NAMES, REPEATS = 10, synthetic.names_of(12), 5
OUR_CHART = "document.querySelector('[data-chart] .scatterlayer .js-line')"
THEIR_CHART = """[...document.querySelectorAll('scalar-card')].some(
    (card) => card.querySelector('canvas') && !card.querySelector('mat-spinner'))"""
OUR_TABLE = """document.querySelectorAll('table[aria-label=Runs] tbody tr').length === 50
    && !document.querySelector('table[aria-label=Runs] .health.pending')"""


def load(page, address, condition):
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(address, wait_until="commit")
    page.wait_for_function(f"() => Boolean({condition})", polling=20, timeout=300_000)
    return time.perf_counter() - began


def visit(browser, start, path, condition, inspect=None):
    """Seconds from the launch to the first sight, with an empty cache, and for a load after that."""
    firsts, warm, seen = [], [], None
    for launch in range(3):
        with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
            page = context.new_page()
            with start() as (address, process, launched):
                load(page, address + path, condition)
                firsts.append(time.perf_counter() - launched)
                if launch == 2:
                    for _ in range(REPEATS):
                        time.sleep(1)  # the last load's leftovers
                        warm.append(load(page, address + path, condition))
                    seen = inspect and inspect(page, address, process)
    return [statistics.median(firsts), statistics.median(warm), *(seen or ())]


def spikes(steps):
    """For each run's name, the step of each series' spike."""
    return [
        dict(zip(NAMES, synthetic.curves(run, len(NAMES), steps)[1].tolist(), strict=True))
        for run in range(RUNS)
    ]


def our_spikes(page, process, steps):
    expected, shown = spikes(steps), 0
    for name in NAMES:
        chart = Chart(page, name.replace("train/", "*/"))
        drawn = {x for trace in chart.traces() for x, y in zip(trace["x"], trace["y"], strict=True) if y == 5}
        shown += sum(run[name] in drawn for run in expected)
    return [shown, memory_of(process)]


def their_spikes(page, address, process):
    shown = 0
    for name in NAMES:
        for run in range(RUNS):
            points = page.request.get(f"{address}data/plugin/scalars/scalars?run=run{run}&tag={name}").json()
            shown += any(value == 5 for _, _, value in points)
    return [shown, memory_of(process)]


def memory_of(process: psutil.Process):
    """The most that the server and its children have held, in MB."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        with open(f"/proc/{each.pid}/status") as status:  # noqa: PTH123
            total += next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return total * 1024 / 1e6


def workspace(scratch, server):
    rows = []
    with chromium() as browser:
        events = new_folder(scratch)
        synthetic.write_events(events, RUNS, NAMES, 10_000)
        found = visit(browser, lambda: tensorboard_ui(events), "", THEIR_CHART, their_spikes)
        rows.append(["TensorBoard", 10_000, *found])
        for steps in (10_000, 100_000, 1_000_000):
            db = new_folder(scratch) / "runs.db"
            synthetic.store_runs(db, RUNS, NAMES, steps)

            def inspect(page, address, process, steps=steps):
                return our_spikes(page, process, steps)

            rows.append(
                ["gradwatch", steps, *visit(browser, lambda db=db: gradwatch_ui(db), "", OUR_CHART, inspect)]
            )
    header = [
        "",
        "steps",
        "launch to first chart, s",
        "warm load, s",
        "spikes shown, of 120",
        "server's peak, MB",
    ]
    print_table("The first page, on 10 runs of 12 series", header, rows)


def run_table(scratch, server):
    rows = []
    with chromium() as browser:
        for runs in (50, 5_000, 50_000):
            db = new_folder(scratch) / "runs.db"
            synthetic.store_runs(db, runs, ["train/loss", "val/loss", "val/accuracy"], 200)
            rows.append([runs, *visit(browser, lambda db=db: gradwatch_ui(db), "runs", OUR_TABLE)])
    print_table(
        "The run table, with its first page's health", ["runs", "launch to table, s", "warm load, s"], rows
    )
