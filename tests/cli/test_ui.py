import json
import signal
import socket
import sys
from pathlib import Path

import pytest
from support.dashboard import PATIENCE, Server, eventually

import gradwatch
from gradwatch.cli import main

LAUNCHER = Path(__file__).parents[2] / "run_dashboard.py"


def refusal(capsys, *flags):
    assert main(["ui", "--no-browser", *flags]) == 2
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert printed.out == ""
    return line


def test_a_taken_port_is_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is already in use" in refusal(capsys, f"--port={port}")


def test_a_wrong_database_is_one_line_and_is_left_alone(capsys, tmp_path):
    path = tmp_path / "wrong.db"
    assert f"no database at {path}" in refusal(capsys, "--port=0", f"--db={path}")
    assert not path.exists()
    path.write_text("not a database " * 100)
    assert str(path) in refusal(capsys, "--port=0", f"--db={path}")
    assert path.read_text() == "not a database " * 100


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--port=70000", "--port must be"),
        ("--allow-host=*", "together with --token"),
        ("--logdir=nowhere", "nowhere"),
    ],
)
def test_a_wrong_flag_is_one_line(capsys, flag, words):
    assert words in refusal(capsys, "--port=0", flag)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_launcher_follows_a_log_folder_and_stops_on_ctrl_c(tmp_path, db_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    with Server(db_path, f"--logdir={logs}", launcher=[LAUNCHER]) as server:
        with gradwatch.start(db=tmp_path / "other.db", tensorboard=logs) as run:
            run.log({"train/loss": 1.0})

        def charts():
            return json.loads(server.request("/api/state", {"list": True}).body)["parts"]["charts"]

        # A reading of the hardware may be imported a pass before the loss.
        eventually(lambda: [chart["series"] for chart in charts()[:1]] == [["train/loss"]])
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
