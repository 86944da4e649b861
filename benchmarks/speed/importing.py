"""Importing event files, against TensorBoard's two loaders."""

import json
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import gradwatch

from . import synthetic
from .peers import new_folder
from .report import print_table
from .servers import tensorboard_ui

ACCUMULATE = """
import sys, time
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat import tf
tf.io  # its faster reader is TensorFlow's, whose import is not counted
began = time.perf_counter()
events = EventAccumulator(sys.argv[1], size_guidance={"scalars": 0}).Reload()
print(time.perf_counter() - began, sum(len(events.Scalars(tag)) for tag in events.Tags()["scalars"]))
"""


def ours(folder, db, points):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "gradwatch", "import", folder, "--db", db], check=True, capture_output=True
    )
    seconds = time.perf_counter() - began
    (run,) = gradwatch.open(db).runs()
    assert sum(summary.count for summary in run.summary().values()) == points
    return seconds


def accumulator(folder, points):
    done = subprocess.run(
        [sys.executable, "-c", ACCUMULATE, folder / "run0"], check=True, capture_output=True
    )
    seconds, count = done.stdout.split()
    assert int(count) == points
    return float(seconds)


def rust_loader(folder, tag, last_step):
    with tensorboard_ui(folder) as (address, _, launched):
        while True:
            url = f"{address}data/plugin/scalars/scalars?run=run0&tag={tag}"
            with suppress(OSError, IndexError), urllib.request.urlopen(url) as answer:
                if json.load(answer)[-1][1] == last_step:
                    return time.perf_counter() - launched
            time.sleep(0.05)


def importing(scratch, server):
    rows, names = [], synthetic.names_of(10)
    for points in (10**6, 10**7):
        folder = new_folder(scratch)
        synthetic.write_events(folder, 1, names, points // 10)
        repeats = range(3 if points == 10**6 else 1)
        rows.append(
            [
                f"{points:,} points",
                min(ours(folder, new_folder(scratch) / "runs.db", points) for _ in repeats),
                accumulator(folder, points) if points == 10**6 else None,
                min(rust_loader(folder, names[-1], points // 10 - 1) for _ in repeats),
            ]
        )
    header = [
        "",
        "`gradwatch import`, whole command",
        "`EventAccumulator`, loading alone",
        "Rust loader (a sample)",
    ]
    print_table("Importing event files, s", header, rows)
