"""Shows the dashboard inline in a notebook."""

import atexit
import html
import os
import secrets
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ..core.errors import GradwatchError

# Colab frames its outputs, and serves a kernel's ports, from hosts under these names.
COLAB_HOSTS = ("*.googleusercontent.com", "*.colab.dev", "colab.research.google.com")

# The pipe on stdin closes when the kernel ends, however it ends, and takes the server with it.
_SERVER = """\
import os, sys, threading
from gradwatch.cli import main
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
sys.exit(main(sys.argv[1:]))
"""


@dataclass(frozen=True)
class _Server:
    process: subprocess.Popen[bytes]
    port: int
    token: str | None


_servers: dict[tuple[str | None, ...], _Server] = {}


def show(
    db: str | os.PathLike[str] | None = None,
    *,
    height: int = 760,
    proxy: str | None = None,
    read_only: bool = False,
) -> None:
    """Show the dashboard under the notebook's cell. It is live, and stops with the kernel.

    It runs in a process of its own, so it takes no time from a training in the kernel.

    Args:
        db: A path or a URL. By default `$GRADWATCH_DB`, or else `./gradwatch.db`.
        height: Of the frame, in pixels.
        proxy: Where the browser reaches a port of the kernel's machine, as in "/proxy/{port}/". On
            JupyterHub it is the user's jupyter-server-proxy by default.
        read_only: Refuse every edit.

    Raises:
        GradwatchError: This is not a notebook, `proxy` lacks "{port}", or the dashboard cannot start, as
            when `db` does not exist.

    Example:
        >>> gradwatch.show(height=600)
    """
    try:
        from IPython import get_ipython
        from IPython.display import HTML, display

        in_notebook = get_ipython() is not None
    except ImportError:
        in_notebook = False
    if not in_notebook:
        raise GradwatchError("gradwatch.show() needs a notebook. From a terminal, run `gradwatch ui`.")
    if proxy is not None and "{port}" not in proxy:
        raise GradwatchError(f"proxy must hold '{{port}}', as in '/proxy/{{port}}/', but is {proxy!r}.")
    if proxy is None and (prefix := os.environ.get("JUPYTERHUB_SERVICE_PREFIX")):
        proxy = f"{prefix.rstrip('/')}/proxy/{{port}}/"
    colab = proxy is None and "google.colab" in sys.modules
    # The kernel cannot know by which name the browser reaches a proxy, so a token guards it instead.
    hosts = COLAB_HOSTS if colab else () if proxy is None else (urlsplit(proxy).hostname or "*",)
    flags = [f"--allow-host={host.replace('{port}', '*')}" for host in hosts] + ["--read-only"] * read_only
    server = _running(None if db is None else os.fspath(db), flags, guarded=proxy is not None)
    if colab:
        sys.modules["google.colab"].output.serve_kernel_port_as_iframe(server.port, height=height)
    else:
        display(HTML(_frame(server, proxy, height)))


def _running(db: str | None, flags: list[str], *, guarded: bool) -> _Server:
    """Start a server, or reuse the one that an earlier cell started with the same arguments."""
    key = (db, os.environ.get("GRADWATCH_DB"), str(Path.cwd()), *flags)
    if key not in _servers or _servers[key].process.poll() is not None:
        _servers[key] = _start(db, flags, secrets.token_hex(24) if guarded else None)
    return _servers[key]


def _start(db: str | None, flags: list[str], token: str | None) -> _Server:
    # Other users can read a command line, so the token, and a URL with its password, go by environment.
    environment = {**os.environ, "GRADWATCH_TOKEN": token or ""}
    if db is not None and "://" in db:
        environment["GRADWATCH_DB"] = db
    elif db is not None:
        flags = [*flags, f"--db={db}"]
    command = [sys.executable, "-P", "-c", _SERVER, "ui", "--no-browser", "--port=0", *flags]
    with tempfile.TemporaryFile() as errors:
        # In its own session, so that interrupting a cell does not stop it.
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
            start_new_session=True,
        )
        line = process.stdout.readline().decode() if process.stdout else ""
        if not line:
            process.communicate()
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise GradwatchError(reason.removeprefix("gradwatch: ") or "The dashboard did not start.")
    atexit.register(process.terminate)
    return _Server(process, urlsplit(line.split()[-1]).port or 0, token)


def _frame(server: _Server, proxy: str | None, height: int) -> str:
    base = (proxy or "http://127.0.0.1:{port}/").replace("{port}", str(server.port))
    address = html.escape(base + (f"?token={server.token}" if server.token else ""))
    return (
        f'<iframe src="{address}" title="gradwatch" style="width:100%;height:{int(height)}px;border:0">'
        f'</iframe><a href="{address}" target="_blank" rel="noreferrer">Open in a new tab</a>'
    )
