import pytest

import gradwatch


@pytest.fixture
def db():
    with gradwatch.start(name="a", config={"name": "x"}) as run:
        run.log({"loss": 1.0})
    return gradwatch.open()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda db: db.run("a").annotate(["x"]), TypeError, "must be a string, but got list"),
        (lambda db: db.run("a").series("loss", steps=(1,)), ValueError, "a first and a last step"),
        (lambda db: db.run("\udc80"), gradwatch.RunLookupError, "has the id or name"),
        (lambda db: db.compare(db.runs()), TypeError, "Unpack a list"),
        (lambda db: db.restore(db.runs()), TypeError, "Unpack a list"),
        (lambda db: db.restore("a"), gradwatch.RunLookupError, "No deleted run has"),
        (lambda db: db.runs(where="nam = 1"), ValueError, r"Did you mean name\?"),
        (
            lambda db: gradwatch.export_runs(["a"], "csv", f"{db.location}.csv"),
            TypeError,
            "but one is 'a'",
        ),
    ],
)
def test_a_mistaken_argument_is_explained(db, call, error, words):
    with pytest.raises(error, match=words):
        call(db)


def test_one_name_is_not_taken_for_its_letters(db):
    (summaries,) = db.summaries(db.runs(), "loss").values()
    assert list(summaries) == ["loss"]


def test_a_run_deleted_since_it_was_listed_says_so(db):
    run = db.run("a")
    comparison = db.compare(run)
    db.delete(run)
    assert comparison.environment == {}
    with pytest.raises(gradwatch.RunLookupError, match="has been deleted"):
        run.series("loss")
