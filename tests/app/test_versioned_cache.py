from gradwatch.app.versioned_cache import VersionedCache


def test_a_value_is_kept_until_its_version_changes():
    cache = VersionedCache(10)
    assert [cache.get("key", version, lambda v=value: v) for version, value in ("1a", "1b", "2c")] == list(
        "aac"
    )


def test_the_values_used_longest_ago_make_room():
    cache, computed = VersionedCache(6, len), []
    for key in ("aa", "bb", "cc", "aa", "dddd", "aa", "bb", "far too long", "far too long"):
        assert cache.get(key, 0, lambda key=key: computed.append(key) or key) == key
    assert computed == ["aa", "bb", "cc", "dddd", "bb", "far too long", "far too long"]


def test_a_costly_value_of_a_live_run_is_renewed_only_as_often_as_its_share_allows():
    cache = VersionedCache(10)
    assert cache.get("key", 1, lambda: sum(range(100_000)), share=1e-9) > 0
    assert cache.get("key", 2, lambda: 0, share=1e-9) > 0
    assert cache.get("key", 2, lambda: 0) == 0
