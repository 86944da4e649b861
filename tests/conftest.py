import gc
import os
import signal
import sys
from pathlib import Path

import pytest

from gradwatch.core import own_files
from gradwatch.trackers.program import source

SUITE = Path(__file__).parent
sys.path.insert(0, str(SUITE))  # for `support`
# A shell's background job ignores Ctrl-C, and so would every process that a test sends one.
signal.signal(signal.SIGINT, signal.default_int_handler)

# `--quick` leaves these out: they need a browser, train real models, or wait for other processes.
# Otherwise they go first, so that no worker is left alone with one at the end.
SLOW = """
    analysis/findings/test_zoo.py app cli/test_demo.py cli/test_ui.py db/test_file_safety.py test_docs.py
    formats/export/test_tensorboard_server.py formats/importer/test_*_writers.py test_public_surface.py
    trackers/adapters trackers/distributed trackers/tensorflow trackers/torch trackers/validation/test_t*.py
    trackers/run/test_crowds.py trackers/run/test_endings.py trackers/run/test_launchers.py
    trackers/run/test_statuses.py trackers/recording/test_outages.py db/test_opening.py
    formats/importer/test_long_texts.py cli/test_doctor.py
    trackers/launcher trackers/live/test_notices.py trackers/run/test_code.py test_tutorial.py
"""
# These test how a process starts and ends, so their processes go without support/startup/.
PLAIN_PYTHON = "trackers/run trackers/launcher/test_as_python.py trackers/launcher/test_console.py"


def is_among(patterns, path):
    return any(each.match(f"tests/{pattern}") for pattern in patterns.split() for each in (path, path.parent))


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="no browser, no PostgreSQL and no long training")


def pytest_ignore_collect(collection_path, config):
    return True if config.getoption("quick") and is_among(SLOW, collection_path) else None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if "postgres" not in (*item.fixturenames, *parameters(item))]
    slow = {path for path in {item.path for item in items} if is_among(SLOW, path)}
    items.sort(key=lambda item: item.path not in slow)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports every framework. The collector need not walk their objects, then or in each test."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


def parameters(item):
    return (
        [value for value in item.callspec.params.values() if isinstance(value, str)]
        if hasattr(item, "callspec")
        else []
    )


@pytest.fixture(autouse=True)
def db_path(tmp_path, monkeypatch):
    """The default database, and the folder for other journals, are each test's own."""
    path = tmp_path / "gradwatch.db"
    monkeypatch.setenv("GRADWATCH_DB", str(path))
    monkeypatch.setenv("GRADWATCH_JOURNAL", str(tmp_path / "state"))
    return path


@pytest.fixture(autouse=True, scope="session")
def suite_is_a_library():
    """A run in this process would otherwise store and search every test module as its user's source."""
    is_users, is_library, suite = own_files._is_outside_libraries, source._is_library, str(SUITE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(own_files, "_is_outside_libraries", lambda f: not f.startswith(suite) and is_users(f))
        patch.setattr(source, "_is_library", lambda m: source._file_of(m).startswith(suite) or is_library(m))
        yield


@pytest.fixture(autouse=True, scope="module")
def quick_processes(request):
    with pytest.MonkeyPatch.context() as patch:
        if not is_among(PLAIN_PYTHON, request.path):
            patch.setenv("PYTHONPATH", str(SUITE / "support" / "startup"), prepend=os.pathsep)
        yield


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
