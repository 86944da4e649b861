import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradwatch.db.series import reducing
from gradwatch.db.series.codec import Columns, CorruptDataError, pack, unpack
from gradwatch.db.series.summaries import merge, summarise

seeded = settings(derandomize=True, max_examples=150, deadline=None)
any_bits = st.integers(-(2**63), 2**63 - 1)


def columns_of(values, steps=None):
    values = np.asarray(values, np.float64)
    steps = np.arange(len(values)) if steps is None else np.asarray(steps, np.int64)
    zeros = np.zeros(len(values), np.int64)
    return Columns(zeros, steps, 1.7e9 + np.arange(len(values)) / 20, values, zeros.astype(np.uint8))


@seeded
@given(st.lists(st.tuples(any_bits, st.integers(-(2**53), 2**53)), min_size=1, max_size=300))
def test_every_bit_pattern_and_step_survives(points):
    bits, steps = np.array(points, np.int64).T
    back = unpack(pack(columns_of(bits.copy().view(np.float64), steps)))
    assert back.values.view(np.int64).tolist() == bits.tolist()
    assert back.steps.tolist() == steps.tolist()


@seeded
@given(st.lists(st.floats(width=32), min_size=1, max_size=300))
def test_float32_values_survive_their_narrow_form(values):
    columns = columns_of(values)
    back = unpack(pack(columns))
    assert back.values.tobytes() == columns.values.tobytes()
    np.testing.assert_allclose(back.times, columns.times, rtol=0, atol=1e-6)


def test_a_float32_random_walk_takes_under_four_bytes_a_point():
    walk = np.random.default_rng(0).normal(size=4096).cumsum().astype(np.float32)
    assert len(pack(columns_of(walk))) < 4 * 4096


def test_any_damage_is_noticed():
    columns = columns_of(np.random.default_rng(0).normal(size=300))
    data = pack(columns)
    for at in range(0, len(data), 7):
        with pytest.raises(CorruptDataError):
            unpack(data[:at])
        try:
            back = unpack(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        except CorruptDataError:
            continue
        assert back.values.tobytes() == columns.values.tobytes()  # the bit was one that zstd does not use


@seeded
@given(
    st.lists(st.floats(-1e9, 1e9) | st.sampled_from([np.nan, np.inf, -np.inf]), min_size=1),
    st.integers(7, 40),
)
def test_a_reduced_series_keeps_its_ends_extremes_non_finite_kinds_and_mean(values, limit):
    values = np.array(values * 5)
    keep, kept = reducing.reduce(reducing.weigh(columns_of(values)), limit)
    assert len(kept) <= limit
    assert kept["value"].tobytes() == values[keep].tobytes()
    assert {0, len(values) - 1} <= set(keep)
    finite = values[np.isfinite(values)]
    assert {str(v) for v in values[~np.isfinite(values)]} <= {str(v) for v in kept["value"]}
    assert kept["count"].sum() == len(finite)
    if len(finite):
        assert {finite.min(), finite.max()} <= set(kept["value"])
        weighted = kept[kept["count"] > 0]
        assert np.average(weighted["mean"], weights=weighted["count"]) == pytest.approx(
            finite.mean(), abs=1e-3
        )


@seeded
@given(
    st.lists(st.tuples(st.integers(-5, 5), st.sampled_from([-1.0, 0.0, 2.0, np.inf])), min_size=2), st.data()
)
def test_merged_summaries_equal_the_summary_of_the_whole(points, data):
    steps, values = zip(*points, strict=True)
    columns = columns_of(values, steps)
    cut = data.draw(st.integers(1, len(points) - 1))
    whole = summarise(columns)
    assert merge([summarise(columns[:cut]), summarise(columns[cut:])]) == whole
    assert (whole.last_step, whole.last) == sorted(points, key=lambda point: point[0])[-1]
