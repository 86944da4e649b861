"""Starts the dashboard: Streamlit and the data routes, behind the guard."""

import errno
import os
import secrets
import socket
import threading
import webbrowser
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from functools import partial
from urllib.parse import quote

import uvicorn

from ...core.errors import GradwatchError
from ..cached_reader import CachedReader
from .assets import asset_routes
from .guard import Access, Guard, host_name, is_loopback

DEFAULT_PORT = 8501
_FIRST_IMPORT_SECONDS = 3.0


def serve(
    db: str | None = None,
    *,
    host: str = "127.0.0.1",
    port: int | None = None,
    logdir: str | os.PathLike[str] | None = None,
    read_only: bool = False,
    open_browser: bool = True,
    token: str | None = None,
    allow_hosts: Sequence[str] = (),
) -> None:
    """Serve the dashboard until Ctrl-C.

    Args:
        db: A path or a URL, which must exist. The default database may also appear later.
        host: The address to listen on. Any but loopback turns the token on.
        port: By default 8501, or the next free one. 0 takes any.
        logdir: A folder of event files or text logs, to import and follow.
        read_only: Refuse every edit.
        open_browser: Open the address once it answers.
        token: What every visitor must present. An empty one is replaced by a generated one. By default one
            is generated too, but this user's own connections need none.
        allow_hosts: The names of proxies in front of the dashboard.
    """
    owner_needs_token = token is not None or not is_loopback(host)
    allowed = tuple(host_name(name) for name in allow_hosts)
    if "" in allowed or ("*" in allowed and not owner_needs_token):
        raise GradwatchError(
            "--allow-host takes a host's name, as in hub.example.org, or '*' together with --token."
        )
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        imported = None if logdir is None else _follow(logdir, db, stack)
        reader = CachedReader(db, read_only=read_only, must_exist=db is not None)
        if imported:
            _open_on(imported, reader)
        access = Access(
            host.lower(),
            listener.getsockname()[1],
            token or secrets.token_hex(24),
            owner_needs_token,
            allowed,
        )
        address = _address(access, with_token=owner_needs_token)
        others = (
            ""
            if owner_needs_token
            else f"Other users of this machine need {_address(access, with_token=True)}\n"
        )
        print(f"The dashboard is at {address}\n{others}Press Ctrl-C to stop it.", flush=True)
        if open_browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        _run(listener, reader, access)


def _run(listener: socket.socket, reader: CachedReader, access: Access) -> None:
    # Imported last, so that a wrong flag is refused at once and the browser starts while Streamlit loads.
    import streamlit as st

    from ..pages.site import render
    from .routes import data_routes
    from .streamlit_options import configure

    configure(access.host, access.port)
    app = st.App(partial(render, reader), routes=[*data_routes(reader), *asset_routes()])
    config = uvicorn.Config(
        Guard(app, access), log_level="error", proxy_headers=False, timeout_graceful_shutdown=2
    )
    uvicorn.Server(config).run([listener])


def _follow(logdir: str | os.PathLike[str], db: str | None, stack: ExitStack) -> Future[str]:
    """Import the logs in the background. The future gets the project of the first imported run."""
    # Imported here because it loads TensorBoard's readers, which takes a while.
    from ...api.transfer.logs import ImportReport, LogFollower

    follower = LogFollower(logdir, db=db)
    announced: set[str] = set()
    project: Future[str] = Future()

    def announce(report: ImportReport) -> None:
        """A live run grows every second. Only a new run or a new remark is worth a line."""
        if report.runs and not project.done():
            project.set_result(report.runs[0].project)
        news = {run.id for run in report.runs} | {f"{note.path}{note.message}" for note in report.notes}
        if not news <= announced:
            announced.update(news)
            print("\n".join(report.lines()), flush=True)

    follower.start(announce)
    stack.callback(follower.stop)
    return project


def _open_on(imported: Future[str], reader: CachedReader) -> None:
    """Have the pages open on the logs, and not on another project of the database that is more recent."""
    reader.first_project = "default"  # where logs go, unless they name their project
    imported.add_done_callback(lambda done: setattr(reader, "first_project", done.result()))
    if reader.projects()[:1] not in ([], ["default"]):
        wait([imported], _FIRST_IMPORT_SECONDS)


def _listen(host: str, port: int | None) -> socket.socket:
    if port is not None and not 0 <= port <= 65535:
        raise GradwatchError(f"--port must be from 0 to 65535, but is {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in range(DEFAULT_PORT, DEFAULT_PORT + 100) if port is None else [port]:
        try:
            listener = socket.create_server((host, candidate), family=family)
        except (OSError, TypeError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise GradwatchError(
                    f"Cannot listen on {host}:{candidate}: {error}. Check --host and --port."
                ) from None
        else:
            # Small answers would otherwise wait 40 ms for the browser's delayed acknowledgement.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise GradwatchError(f"Port {port or DEFAULT_PORT} is already in use. Choose another with --port.")


def _address(access: Access, *, with_token: bool) -> str:
    host = socket.gethostname() if access.host in ("", "0.0.0.0", "::") else access.host
    query = f"?token={quote(access.token, safe='')}" if with_token else ""
    return f"http://{f'[{host}]' if ':' in host else host}:{access.port}/{query}"
