"""TensorBoard's own server, on loopback, shows the export and the mirror."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from support.event_files import write_events
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary

import gradwatch

# TensorBoard's own switch for starting without TensorFlow, which takes seconds to load.
SERVER = (
    "import sys; sys.modules['tensorboard.compat.notf'] = sys; import tensorboard.main as m; m.run_main()"
)
NAMES = ("train/loss", "val/accuracy", "grad_norm/total", "gpu/0/utilization")


@contextmanager
def tensorboard(logdir, fast):
    flags = [f"--logdir={logdir}", "--host=127.0.0.1", "--port=0", f"--load_fast={fast}"]
    with subprocess.Popen(
        [sys.executable, "-c", SERVER, *flags], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            address = next(
                found[0] for line in server.stderr if (found := re.search(r"http://127\S+/", line))
            )

            def get(route):
                with build_opener(ProxyHandler({})).open(
                    f"{address}data/plugin/{route}", timeout=60
                ) as reply:
                    return json.load(reply)

            yield get
        finally:
            server.terminate()


def eventually(read, expected):
    """The server loads in the background, and refuses what it has not reached yet."""
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        try:
            if read() == expected:
                return
        except (OSError, LookupError):
            pass
        time.sleep(0.2)
    assert read() == expected


@pytest.mark.parametrize("fast", ["false", "auto"], ids=["python loader", "rust loader where it runs"])
def test_the_server_shows_sections_histograms_and_hyperparameters(tmp_path, fast):
    logs = tmp_path / "logs"
    for first, value in ((0, 1), (3, 2)):
        with gradwatch.start(name="a", config={"lr": 0.5}, resume=True, tensorboard=logs / "mirror") as run:
            run.step = first
            for _ in range(first, 6):
                run.log(dict.fromkeys(NAMES, value))
            run.log_text("note", "hello")
            run.log_image("picture", np.eye(3))
            watched = {"edges": [0, 1], "counts": [5], "nonfinite": 1, "elements": 6}
            run._recorder.record("histogram", "watched", watched, step=5)
    bins = HistogramProto(min=0, max=2, bucket_limit=[1, 2], bucket=[3, 4])
    write_events(
        tmp_path / "b", Event(step=7, summary=Summary(value=[Summary.Value(tag="weights/w", histo=bins)]))
    )
    (tmp_path / "b/hparams.yaml").write_text("optimizer: sgd")
    gradwatch.import_logs(tmp_path / "b")
    gradwatch.export_runs(gradwatch.open().runs(), "tensorboard", logs)

    with tensorboard(logs, fast) as get:
        for run in ("a", "mirror"):
            for name in NAMES:
                route = f"scalars/scalars?run={run}&tag={name}"
                eventually(lambda r=route: [row[1:] for row in get(r)], [[s, 1 + (s >= 3)] for s in range(6)])
        eventually(
            lambda: get("histograms/histograms?run=b&tag=weights/w")[0][1:], [7, [[0, 1, 3], [1, 2, 4]]]
        )
        eventually(lambda: get("histograms/histograms?run=a&tag=watched")[0][1:], [5, [[0, 1, 5]]])
        eventually(lambda: list(get("images/tags")["a"]), ["picture"])
        eventually(lambda: get("text/tags")["a"], ["note"])
        request = '{"sliceSize":9,"allowedStatuses":["STATUS_UNKNOWN"]}'
        groups = get(f"hparams/session_groups?request={request}")["sessionGroups"]
        assert {group["name"]: group["hparams"] for group in groups} == {
            "a": {"lr": 0.5},
            "mirror": {"lr": 0.5},
            "b": {"optimizer": "sgd"},
        }
