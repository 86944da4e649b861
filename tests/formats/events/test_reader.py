import random
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.event_files import append, curve, framed, scalar, write_events
from tensorboard.compat.proto import types_pb2 as types
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

import gradwatch
from gradwatch.formats.events.reader import EventReader
from gradwatch.formats.limits import MAX_RECORD_BYTES


def read(path, block_bytes=4096):
    reader = EventReader(path)
    found = [
        (part.points.names[series], step, value)
        for part in reader.read(block_bytes)
        for series, step, value in zip(part.points.series, part.points.steps, part.points.values, strict=True)
    ]
    return found, reader


def summary(step=0, **value):
    return Event(wall_time=1, step=step, summary=Summary(value=[Summary.Value(**value)]))


ENCODINGS = {
    "float_val": (TensorProto(dtype=types.DT_FLOAT, float_val=[1.5]), 1.5),
    "double_val": (TensorProto(dtype=types.DT_DOUBLE, double_val=[0.1]), 0.1),
    "float32 content": (TensorProto(dtype=types.DT_FLOAT, tensor_content=struct.pack("<f", -2.5)), -2.5),
    "float64 content": (TensorProto(dtype=types.DT_DOUBLE, tensor_content=struct.pack("<d", 0.1)), 0.1),
    "float16 bits": (TensorProto(dtype=types.DT_HALF, half_val=[0x3E00]), 1.5),
    "float16 content": (TensorProto(dtype=types.DT_HALF, tensor_content=b"\x00\x3e"), 1.5),
    "bfloat16 bits": (TensorProto(dtype=types.DT_BFLOAT16, half_val=[0xBFC0]), -1.5),
    "float32 bits as half": (TensorProto(dtype=types.DT_HALF, half_val=[-0x40400000]), -1.5),
    "int64_val": (TensorProto(dtype=types.DT_INT64, int64_val=[-7]), -7),
    "int32 content": (TensorProto(dtype=types.DT_INT32, tensor_content=struct.pack("<i", 9)), 9),
    "bool_val": (TensorProto(dtype=types.DT_BOOL, bool_val=[True]), 1),
}


@pytest.mark.parametrize("count", [1, 200], ids=["one by one", "in bulk"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_of_a_scalar(tmp_path, encoding, count):
    tensor, value = ENCODINGS[encoding]
    path = write_events(tmp_path, *(summary(step, tag="x", tensor=tensor) for step in range(count)))
    assert read(path)[0] == [("x", step, value) for step in range(count)]


@pytest.mark.parametrize("seed", range(4))
def test_bulk_decoding_agrees_with_protobuf(tmp_path, seed):
    """Tags, step sizes and encodings are mixed so that many different events have the same length."""
    rng = random.Random(seed)
    tags = ["a", "b", "ab", "é", "abc", "long/name/one", "long/name/two", "lung/name/one", "long/name/one_"]
    events, expected = [], []
    for _ in range(2500):
        step = rng.choice([0, 1, 127, 128, 20_000, 2**40, -3]) + rng.randrange(2)
        event = Event(wall_time=rng.choice([0, 5.5]), step=step)
        for tag in rng.sample(tags, rng.choice([1, 1, 1, 2])):
            number = float(np.float32(rng.choice([0, np.inf, rng.gauss(0, 1)])))
            tensor = TensorProto(dtype=types.DT_DOUBLE, double_val=[number])
            event.summary.value.add(tag=tag, **rng.choice([{"simple_value": number}, {"tensor": tensor}]))
            expected.append((tag, step, number))
        events.append(event)
    assert read(write_events(tmp_path, *events), 2**16)[0] == expected


def test_a_classic_histogram_spans_its_data_and_no_more(tmp_path):
    bins = HistogramProto(min=0.5, max=2.5, bucket_limit=[0, 1, 2, 3, 1.7e308], bucket=[0, 2, 0, 3, 0])
    (part,) = EventReader(write_events(tmp_path, summary(tag="w", histo=bins))).read()
    assert part.records[0].data == {"edges": [0.5, 1, 2, 2.5], "counts": [2, 0, 3]}


def test_an_image_that_could_hold_a_script_is_left_out(tmp_path):
    image = Summary.Image(encoded_image_string=b"<svg onload='alert(1)'/>")
    reader = EventReader(write_events(tmp_path, summary(tag="x", image=image)))
    assert not any(reader.read())
    assert reader.skipped == {"unreadable image": 1}


def test_a_cut_anywhere_gives_exactly_the_whole_records(tmp_path):
    path = write_events(tmp_path, *curve("x", range(1, 4)))
    data, size = path.read_bytes(), len(framed(scalar("x", 1, 1)))
    for length in range(40, len(data) + 1):
        path.write_bytes(data[:length])
        found, reader = read(path)
        whole, rest = divmod(length - 40, size)
        assert (len(found), reader.position.offset) == (whole, length - rest)
        assert [("truncated" in d.message, d.offset) for d in reader.damage] == [(True, length - rest)][:rest]


def test_any_flipped_byte_costs_its_own_record_and_is_reported_with_its_offset(tmp_path):
    path = write_events(tmp_path, *curve("x", range(1, 41)))
    data, size = path.read_bytes(), len(framed(scalar("x", 1, 1)))
    start = 40 + 20 * size
    for position in range(start, start + size):
        path.write_bytes(data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :])
        found, reader = read(path)
        assert [step for _, step, _ in found] == [step for step in range(1, 41) if step != 21]
        assert [f"corrupt record at byte {start} " in damage.message for damage in reader.damage] == [True]


def test_a_file_damaged_all_over_gives_every_sound_record(tmp_path):
    path = write_events(tmp_path)
    append(path, b"".join(framed(event) + b"junk" for event in curve("x", range(500))))
    found, reader = read(path)
    assert (found, reader.damage_count) == ([("x", step, step) for step in range(500)], 500)


def test_records_inside_a_payload_are_not_mistaken_for_the_files_own(tmp_path):
    graph = Event(graph_def=framed(*curve("inner", range(30))))
    found, reader = read(write_events(tmp_path, scalar("x", 1, 1), graph, scalar("x", 2, 2)))
    assert (found, reader.damage) == ([("x", 1, 1), ("x", 2, 2)], [])


def test_a_record_larger_than_a_block_is_read_and_checked(tmp_path):
    path = write_events(tmp_path, scalar("x" * 9000, 1, 1), scalar("y", 2, 2))
    assert read(path)[0] == [("x" * 9000, 1, 1), ("y", 2, 2)]
    path.write_bytes(path.read_bytes().replace(b"xx", b"xz", 1))
    assert read(path)[0] == [("y", 2, 2)]


def test_a_record_past_the_limit_is_refused_unread(tmp_path):
    path, length = write_events(tmp_path, scalar("x", 1, 1)), struct.pack("<Q", 2**60)
    append(path, length + struct.pack("<I", masked_crc32c(length)))
    found, reader = read(path)
    assert len(found) == 1
    assert f"the limit is {MAX_RECORD_BYTES:,}" in reader.damage[0].message


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(copies):
        path = write_events(tmp_path / str(copies))
        append(path, framed(*curve("x", range(1000))) * copies)
        tracemalloc.start()
        try:
            report = gradwatch.import_logs(path)
            assert report.runs[0].points == 1000 * copies
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # loads the modules
    assert peak(2400) < 1.3 * peak(600)


def sample_events():
    text = summary(
        tag="args/text_summary", tensor=TensorProto(dtype=types.DT_STRING, string_val=[b'{"a":1}'])
    )
    text.summary.value[0].metadata.plugin_data.plugin_name = "text"
    bins = summary(tag="w", histo=HistogramProto(min=0, max=2, bucket_limit=[1, 2], bucket=[1, 1]))
    tensors = [summary(3, tag="t", tensor=tensor) for tensor, _ in ENCODINGS.values()]
    return [text, bins, *tensors, *(scalar("x", step, step, 1) for step in range(1, 40))]


PAYLOADS = [event.SerializeToString() for event in sample_events()]
EDITS = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 3), st.binary(max_size=4)), min_size=1, max_size=8
)


def mutate(data, edits):
    for position, removed, inserted in edits:
        at = position % (len(data) + 1)
        data = data[:at] + inserted + data[at + removed :]
    return data


@settings(derandomize=True, max_examples=200, deadline=None)
@given(EDITS, st.integers(0, 500))
def test_damaged_bytes_never_give_a_point_that_was_not_written(tmp_path_factory, edits, cut):
    path = tmp_path_factory.getbasetemp() / "mutated"
    path.write_bytes(data := framed(*PAYLOADS))
    written = read(path)[0]
    path.write_bytes(mutate(data, edits)[: len(data) - cut])
    assert set(read(path)[0]) <= set(written)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(EDITS)
def test_malformed_events_with_sound_checksums_spare_their_neighbours(tmp_path_factory, edits):
    payloads = list(PAYLOADS)
    for edit in edits:
        which = edit[0] % len(payloads)
        payloads[which] = mutate(payloads[which], [(edit[0] // 100, *edit[1:])])
    path = tmp_path_factory.getbasetemp() / "mutated"
    path.write_bytes(framed(*payloads))
    spared = map(Event.FromString, set(payloads) & set(PAYLOADS))
    assert {("x", e.step, e.step) for e in spared if e.summary.value[0].tag == "x"} <= set(read(path)[0])
