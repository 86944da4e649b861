import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))  # for `support`


@pytest.fixture(autouse=True)
def db_path(tmp_path, monkeypatch):
    """The default database, and the folder for other journals, are each test's own."""
    path = tmp_path / "gradwatch.db"
    monkeypatch.setenv("GRADWATCH_DB", str(path))
    monkeypatch.setenv("GRADWATCH_JOURNAL", str(tmp_path / "state"))
    return path


@pytest.fixture(scope="session")
def postgres():
    from support.postgres import Server

    server = Server()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def any_db(request, db_path, monkeypatch):
    """Runs a test once on each back end, as the default database."""
    if request.param == "sqlite":
        return str(db_path)
    url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("GRADWATCH_DB", url)
    return url
