"""The server answers before Streamlit is imported."""

import re
import signal
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from support.dashboard import PATIENCE, Server

# Streamlit's import waits for a line on stdin, and fails if that is "fail".
HELD_BACK = """
import sys
from gradwatch.app import server
from gradwatch.cli import main
make = server._streamlit_app
def held_back(*arguments):
    if sys.stdin.readline() == "fail\\n":
        raise ImportError("Streamlit is broken")
    return make(*arguments)
server._streamlit_app = held_back
sys.exit(main(["ui", *sys.argv[1:]]))
"""


def held_back():
    return Server(None, launcher=("-c", HELD_BACK), stdin=subprocess.PIPE)


def tell(server, line):
    print(line, file=server.process.stdin, flush=True)


def get(url):
    with urllib.request.urlopen(url, timeout=PATIENCE) as response:
        return response.read().decode()


def test_the_page_loads_its_scripts_while_streamlit_is_awaited():
    with held_back() as server, ThreadPoolExecutor(1) as pool:
        health = pool.submit(get, f"{server.url}_stcore/health")
        scripts = re.findall(r'<script [^>]*src="\./([^"]+)"', get(server.url))
        assert {script.partition("/")[0] for script in scripts} == {"assets", "static"}
        early = [get(server.url + script) for script in scripts]
        assert not health.done()
        tell(server, "go")
        assert health.result() == "ok"
        assert [get(server.url + script) for script in scripts] == early
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0


def test_a_streamlit_that_cannot_be_imported_ends_the_server():
    server = held_back()
    server.process.communicate("fail\n", timeout=PATIENCE)
    assert server.process.returncode == 1
    assert "ImportError: Streamlit is broken" in server.errors()
