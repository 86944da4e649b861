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
