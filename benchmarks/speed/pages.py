"""The dashboard in Chromium, against TensorBoard's."""

import statistics
import time
from functools import partial

import psutil
from support.dashboard import Chart, chromium

from . import synthetic
from .peers import new_folder
from .report import print_table
from .servers import gradwatch_ui, tensorboard_ui

RUNS, NAMES = 10, synthetic.names_of(12)
LAUNCHES, RELOADS = 5, 4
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


def visit(browser, start, path, condition, inspect):
    """Seconds from the launch to the first sight, with an empty cache, and for the loads after that."""
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        page = context.new_page()
        with start() as (address, process, launched):
            load(page, address + path, condition)
            first, warm = time.perf_counter() - launched, []
            for _ in range(RELOADS):
                time.sleep(1)  # the last load's leftovers
                warm.append(load(page, address + path, condition))
            return first, warm, inspect(page, address, process) if inspect else []


def in_turns(dashboards):
    """The median times of each (start, path, condition, inspect). Turns spread the machine's drift evenly."""
    with chromium() as browser:
        turns = [
            [visit(browser, *rest, inspect if turn == 0 else None) for *rest, inspect in dashboards]
            for turn in range(LAUNCHES)
        ]
    return [
        [
            statistics.median(first for first, _, _ in visits),
            statistics.median(seconds for _, warm, _ in visits for seconds in warm),
            *visits[0][2],
        ]
        for visits in zip(*turns, strict=True)
    ]


def spikes(steps):
    """For each run's name, the step of each series' spike."""
    return [
        dict(zip(NAMES, synthetic.curves(run, len(NAMES), steps)[1].tolist(), strict=True))
        for run in range(RUNS)
    ]


def our_spikes(steps, page, address, process):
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
    events = new_folder(scratch)
    synthetic.write_events(events, RUNS, NAMES, 10_000)
    labels = [["TensorBoard", 10_000]]
    dashboards = [(partial(tensorboard_ui, events), "", THEIR_CHART, their_spikes)]
    for steps in (10_000, 100_000, 1_000_000):
        db = new_folder(scratch) / "runs.db"
        synthetic.store_runs(db, RUNS, NAMES, steps)
        labels.append(["gradwatch", steps])
        dashboards.append((partial(gradwatch_ui, db), "", OUR_CHART, partial(our_spikes, steps)))
    rows = [label + found for label, found in zip(labels, in_turns(dashboards), strict=True)]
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
    sizes, dashboards = (50, 5_000, 50_000), []
    for runs in sizes:
        db = new_folder(scratch) / "runs.db"
        synthetic.store_runs(db, runs, ["train/loss", "val/loss", "val/accuracy"], 200)
        dashboards.append((partial(gradwatch_ui, db), "runs", OUR_TABLE, None))
    rows = [[runs, *found] for runs, found in zip(sizes, in_turns(dashboards), strict=True)]
    print_table(
        "The run table, with its first page's health", ["runs", "launch to table, s", "warm load, s"], rows
    )
