import pytest
from support.programs import run_program


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.freeze()"])
def test_the_first_use_leaves_the_collector_as_it_was(setting):
    result = run_program(
        f"""
        import gc
        {setting}
        before = gc.isenabled(), gc.get_freeze_count() > 0
        gradwatch.start
        assert (gc.isenabled(), gc.get_freeze_count() > 0) == before
        """
    )
    assert result.returncode == 0, result.stderr
