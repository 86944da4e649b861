import logging

import pytest

_FINDINGS = tuple(f"gradwatch: {severity}, " for severity in ("error", "warning", "info"))


@pytest.fixture(autouse=True)
def said(caplog):
    """The tracker's warnings, findings aside. A test must take out all that it causes, with `said()`."""
    caplog.set_level(logging.DEBUG, "gradwatch")
    taken = 0

    def take():
        nonlocal taken
        own = [each for each in caplog.get_records("call") if each.name == "gradwatch"]
        records = [each for each in own if not each.getMessage().startswith(_FINDINGS)]
        new, taken = records[taken:], len(records)
        return [each.getMessage() for each in new if each.levelno >= logging.WARNING]

    yield take
    assert take() == []
