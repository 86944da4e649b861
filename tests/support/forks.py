"""Runs programs in forks of one process that has done the slow imports. That process runs this file.

It is for tests that do not care how a program starts.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path


@contextmanager
def forks(*modules):
    """Gives a function that runs code in a folder, with the present environment, to its normal exit."""
    command = [sys.executable, "-P", __file__, *modules]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, **pipes) as parent:
        outputs = [f"{folder}/stdout", f"{folder}/stderr"]

        def run(code, *arguments, cwd):
            job = [textwrap.dedent(code), [*map(str, arguments)], str(cwd), dict(os.environ), outputs]
            print(json.dumps(job), file=parent.stdin, flush=True)
            status = int(parent.stdout.readline())
            out, errors = (Path(each).read_text() for each in outputs)
            return subprocess.CompletedProcess(command, status, out, errors)

        try:
            yield run
        finally:
            parent.kill()


if __name__ == "__main__":
    for module in sys.argv[1:]:
        import_module(module)
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        code, sys.argv[1:], folder, environment, outputs = json.loads(line)
        signal.alarm(300)
        os.chdir(folder)
        os.environ.update(environment)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number, name in enumerate(outputs, 1):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
        exec(code, {"__name__": "__main__"})
        break
