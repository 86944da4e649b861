"""A real PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from .programs import wait_until

PASSWORD = "s3cret-pa55"


def find_programs():
    """Debian keeps the server off PATH, and `make test` may have put conda-forge's in the environment."""
    on_path = shutil.which("initdb")
    candidates = [
        *([Path(on_path).resolve().parent] if on_path else []),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        Path(sys.prefix) / "tools" / "bin",
    ]
    for folder in candidates:
        if (folder / "initdb").exists():
            return folder
    raise RuntimeError("PostgreSQL's server is not installed. `make test` installs it.")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, durable=False):
        self.durable = durable
        self.programs = find_programs()
        self.folder = Path(tempfile.mkdtemp(prefix="gradwatch-postgres-"))
        self.user = {}
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # the server refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        self.port = free_port()
        self._numbers = itertools.count()
        self._run(
            "initdb",
            "-Ddata",
            "-Utester",
            "--pwfile=password",
            "-Ascram-sha-256",
            "-EUTF8",
            "--no-locale",
            "-N",
        )
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={self.durable} -c max_connections=200"
        self._run("pg_ctl", "-Ddata", "-llog", "-w", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-Ddata", "-w", "-mfast", "stop")

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, database, password=PASSWORD):
        return f"postgresql://tester:{password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def pooled(self, url):
        """The same database through PgBouncer, which gives each transaction the one server connection."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if program is None:
            pytest.skip("PgBouncer is not installed, and only root can have `make test` install it")
        port = free_port()
        (self.folder / "pool.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=tester password={PASSWORD}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with subprocess.Popen([program, "-q", "pool.ini"], cwd=self.folder, **self.user) as pooler:
            try:
                wait_until(listens)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def _run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.user)
