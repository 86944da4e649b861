"""Runs small programs as real processes."""

import subprocess
import sys
import textwrap
import time


def launch(code, *arguments, inside=(), **options):
    """Start `code` under the command `inside`, with `gradwatch`, `os`, `signal`, `sys` and `time` there."""
    source = "import gradwatch, os, signal, sys, time\n" + textwrap.dedent(code)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [*inside, sys.executable, "-u", "-c", source, *map(str, arguments)], **pipes | options
    )


def run_program(code, *arguments, **options):
    process = launch(code, *arguments, **options)
    try:
        out, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, errors)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result
