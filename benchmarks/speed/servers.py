"""Starts gradwatch's and TensorBoard's dashboards, on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from .peers import OFFLINE, python_of


@contextmanager
def serving(command):
    """Yields the address once it accepts connections, the process, and the time of the launch."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launched = time.perf_counter()
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen(
        [*command, "--host=127.0.0.1", f"--port={port}"], env=os.environ | OFFLINE, **silent
    )
    try:
        while True:
            assert process.poll() is None, f"{command} has ended"
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}/", process, launched
    finally:
        for each in (*process.children(recursive=True), process):
            each.terminate()
        process.wait()


def gradwatch_ui(db):
    return serving([sys.executable, "-m", "gradwatch", "ui", "--no-browser", f"--db={db}"])


def tensorboard_ui(folder):
    """Without TensorFlow, and so at its quickest to start, with its Rust loader."""
    return serving(
        [python_of("tensorboard"), "-m", "tensorboard.main", f"--logdir={folder}", "--load_fast=true"]
    )
