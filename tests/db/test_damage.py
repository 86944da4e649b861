"""One damaged value is named, costs only itself, and its run can be deleted."""

import numpy as np
import pytest

import gradwatch
from gradwatch.cli import main
from gradwatch.db.runs import records as record_queries

PAGE = 4096
DAMAGE = {"part of a page": 512, "a whole page": 0}  # a page begins with the number of the next


def zero_the_page_with(path, needle, start):
    content = bytearray(path.read_bytes())
    at = content.rindex(needle) // PAGE * PAGE
    content[at + start : at + PAGE] = bytes(PAGE - start)
    path.write_bytes(content)


def check_the_commands(tmp_path):
    for command in ("runs", "show bad", "check bad", f"export --all --format json --out {tmp_path}/all.json"):
        assert main(command.split()) == 0
    assert main(["delete", "bad", "--yes"]) == 0
    with gradwatch.start(name="later") as run:
        run.log({"x": 1})
    assert {run.name: run.series("x").values.tolist() for run in gradwatch.open().runs()} == {
        "sound": [1],
        "later": [1],
    }


@pytest.fixture(autouse=True)
def sound_run():
    with gradwatch.start(name="sound", config={"lr": 0.1}) as run:
        run.log({"x": 1})


@pytest.mark.parametrize("start", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("key", [b'"key200"', b'"key399"'], ids=["in the middle", "at the end"])
def test_a_damaged_config(db_path, tmp_path, caplog, start, key):
    with gradwatch.start(name="bad", config={f"key{i}": "v" * 40 for i in range(400)}) as run:
        run.log({"x": 2})
    zero_the_page_with(db_path, key, start)
    runs = {each.name: (each.config, each.series("x").values[0]) for each in gradwatch.open().runs()}
    assert runs == {"sound": ({"lr": 0.1}, 1), "bad": ({}, 2)}
    assert f"the config of run 'bad' ({run.id}) is damaged" in caplog.text
    check_the_commands(tmp_path)


@pytest.mark.parametrize("start", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("checksum", [True, False], ids=["with a checksum", "of the first release"])
def test_a_damaged_image(db_path, tmp_path, caplog, monkeypatch, start, checksum):
    with monkeypatch.context() as patch, gradwatch.start(name="bad") as run:
        if not checksum:
            patch.setattr("gradwatch.db.runs.writer.pack_record", lambda r: record_queries.pack_json(r.data))
        for seed in range(3):
            run.log_image("picture", np.random.default_rng(seed).integers(0, 255, (96, 96, 3), "u1"))
        run.flush()
    first, second, third = gradwatch.open().run("bad").records("image")
    pieces = (second.blob[at : at + 32] for at in (14_000, 14_040))
    zero_the_page_with(db_path, next(piece for piece in pieces if piece in db_path.read_bytes()), start)
    assert gradwatch.open().run("bad").records("image") == [first, third]
    assert f"the image 'picture' at step 1 of run {run.id} is damaged" in caplog.text
    check_the_commands(tmp_path)
