from gradwatch.app.memos import Memos


def test_a_value_is_kept_until_its_version_changes():
    memos = Memos(10)
    assert [memos.get("key", version, lambda v=value: v) for version, value in ("1a", "1b", "2c")] == list(
        "aac"
    )


def test_the_values_used_longest_ago_make_room():
    memos, computed = Memos(6, len), []
    for key in ("aa", "bb", "cc", "aa", "dddd", "aa", "bb", "far too long", "far too long"):
        assert memos.get(key, 0, lambda key=key: computed.append(key) or key) == key
    assert computed == ["aa", "bb", "cc", "dddd", "bb", "far too long", "far too long"]


def test_a_costly_value_of_a_live_run_is_renewed_only_as_often_as_its_share_allows():
    memos = Memos(10)
    assert memos.get("key", 1, lambda: sum(range(100_000)), share=1e-9) > 0
    assert memos.get("key", 2, lambda: 0, share=1e-9) > 0
    assert memos.get("key", 2, lambda: 0) == 0
