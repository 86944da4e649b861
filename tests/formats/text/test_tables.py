"""CSV and its relatives, as people and spreadsheets save them."""

import math

import pytest
from support.event_files import imported, stored

import gradwatch
from gradwatch.formats.limits import MAX_COLUMNS

CLEAN = "step,loss,val_loss,my_score\n0,2.5,,-1\n1000,1.25,1.5,1234.5\n2000,0.125,0.75,0.001\n"
EXPECTED = {
    "train/loss": [(0, 2.5), (1000, 1.25), (2000, 0.125)],
    "val/loss": [(1000, 1.5), (2000, 0.75)],
    "my_score": [(0, -1), (1000, 1234.5), (2000, 0.001)],
}
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("000;", ".000;").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1000", '"1,000"').replace("1234.5", '"1,234.5"'),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "aligned with blanks": "# " + CLEAN.replace(",,", ",-,").replace(",", "   "),
    "markdown": "".join(
        f"| {row.strip().replace(',', ' | ')} |\n" for row in (HEADER, "---,---,---,---", *ROWS)
    ),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": GERMAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": ("Résultats\n" + CLEAN).encode("cp1252"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "padded and re-cased": "  Step , LOSS,  Val Loss ,My Score\n" + "".join(ROWS).replace(",", " ,  "),
    "quoted": "".join('"' + row.strip().replace(",", '","') + '"\n' for row in (HEADER, *ROWS)),
    "title": "Training results, run 3,,\nlr,0.01,,\n\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "comments": f"# made by hand\n{HEADER}{ROWS[0]}# restarted, at 10\n{ROWS[1]}{ROWS[2]}",
    "blank rows": f"\n{HEADER}\n{ROWS[0]},,,\n  \n{ROWS[1]}{ROWS[2]}\n\n",
    "repeated header": HEADER + ROWS[0] + HEADER.upper() + ROWS[1] + ROWS[2],
    "header in another order": HEADER
    + ROWS[0]
    + ROWS[1]
    + "loss,my_score,step,val_loss\n0.125,0.001,2000,0.75\n",
    "words for nothing": CLEAN.replace(",,", ",NA,"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN.rstrip(),
    "pandas index": "".join(f"{n or ''},{row}" for n, row in enumerate((HEADER, *ROWS))),
    "printed tensors": CLEAN.replace("2.5", "\"tensor(2.5000, device='cuda:0')\"").replace(
        "1.25", "np.float32(1.25)"
    ),
    "percent and a true minus": CLEAN.replace("0.75", "75%").replace("-1", "−1"),
    "total row": CLEAN + "Total,3.875,2.25,1\n",
}


def write(tmp_path, content):
    (path := tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_resaved_file_gives_the_same_result(tmp_path, variant):
    write(tmp_path, VARIANTS[variant])
    assert imported(tmp_path) == {"a": EXPECTED}


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_a_doubtful_comma_is_refused_until_a_flag_settles_it(tmp_path, decimal, value):
    path = write(tmp_path, "step\tloss\n1\t1,234\n")
    (note,) = gradwatch.import_logs(path).notes
    assert all(part in note.message for part in ("'1,234'", "line 2", "--decimal"))
    assert stored() == {}
    assert imported(path, decimal=decimal) == {"a": {"train/loss": [(1, value)]}}


@pytest.mark.parametrize(
    "text", ["step;loss\n1,000;0,500\n2,000;0,250\n", 'step,loss,note\n1.000,0.500,"a, b"\n2.000,0.250,\n']
)
def test_steps_written_with_three_decimals_are_not_thousands(tmp_path, text):
    assert imported(write(tmp_path, text))["a"]["train/loss"] == [(1, 0.5), (2, 0.25)]


def test_two_counters_are_noted_and_a_flag_chooses(tmp_path):
    path = write(tmp_path, "iter,step,loss\n1,10,5\n")
    assert "--step 'iter'" in gradwatch.import_logs(path).notes[0].message
    assert imported(path, step="ITER", db=tmp_path / "other.db")["a"]["train/loss"] == [(1, 5)]
    assert "it has these: 'iter', 'step'" in gradwatch.import_logs(path, step="epoch").notes[0].message


@pytest.mark.parametrize(
    ("text", "expected", "note"),
    [
        ("step,loss\n1,5\n2,oops\n3,4\n", [(1, 5), (3, 4)], "'oops' at line 3"),
        ("step,loss\n1,5\n2,4,5\n3,4\n", [(1, 5), (3, 4)], "more cells than the header"),
        ("step,loss\n1,5\n2,4\n,9\n", [(1, 5), (2, 4)], "were skipped, from line 4"),
        ("step,loss,x\n1,5,1\n2,4", [(1, 5)], "truncated inside line 3"),
        ("epoch,loss\n0.5,5\n1.0,4\n", [(0, 5), (1, 4)], "fractions"),
        ("t,loss\n10,5\n20,4\n30,3\n", [(10, 5), (20, 4), (30, 3)], "first column"),
        ("epoch,batch,loss\n0,0,5\n0,1,4\n1,0,3\n1,1,2\n", [(0, 5), (1, 4), (2, 3), (3, 2)], "each epoch"),
    ],
)
def test_whatever_is_skipped_or_assumed_is_said(tmp_path, text, expected, note):
    (said,) = gradwatch.import_logs(write(tmp_path, text)).notes
    assert note in said.message
    assert stored()["a"]["train/loss"] == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3,4\n", "Add a header"),
        ("step,loss\n", "no rows"),
        (",".join(f"c{n}" for n in range(MAX_COLUMNS + 1)) + "\n1,2\n", f"{MAX_COLUMNS:,} columns"),
        ('step,loss\n1,2\n2,"' + "x" * 200_000, "broken CSV"),
    ],
    ids=["no header", "no rows", "too wide", "open quote"],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, cause):
    assert cause in gradwatch.import_logs(write(tmp_path, text)).notes[0].message


def test_values_that_are_not_finite_are_points(tmp_path):
    found = imported(write(tmp_path, "epoch,loss\n0,inf\n1,-Infinity\n2,NaN\n"))["a"]["train/loss"]
    assert found[:2] == [(0, math.inf), (1, -math.inf)]
    assert math.isnan(found[2][1])


def test_columns_with_one_name_stay_apart(tmp_path):
    assert sorted(imported(write(tmp_path, "step,loss,loss,Loss\n0,1,2,3\n"))["a"].values()) == [
        [(0, value)] for value in (1, 2, 3)
    ]


def test_a_long_table_with_scopes_runs_and_times(tmp_path):
    rows = [f"2024-01-02T00:00:0{n}Z,{m},{p},1,loss,{n}\n" for n, (m, p) in enumerate(
        (model, phase) for model in ("mlp", "cnn") for phase in ("train", "valid", "ood")
    )]  # fmt: skip
    assert imported(write(tmp_path, "timestamp,model,phase,step,metric,value\n" + "".join(rows))) == {
        "mlp": {"train/loss": [(1, 0)], "val/loss": [(1, 1)], "ood/loss": [(1, 2)]},
        "cnn": {"train/loss": [(1, 3)], "val/loss": [(1, 4)], "ood/loss": [(1, 5)]},
    }
    assert gradwatch.open().run("cnn").series("val/loss").times.tolist() == [1_704_153_604]


def test_a_setting_that_explains_repeated_steps_splits_the_runs(tmp_path):
    runs = imported(write(tmp_path, "lr,note,epoch,loss\n0.1,x,0,1\n0.1,x,1,2\n0.2,y,0,3\n0.2,y,1,4\n"))
    assert runs == {"lr 0.1": {"train/loss": [(0, 1), (1, 2)]}, "lr 0.2": {"train/loss": [(0, 3), (1, 4)]}}
    assert gradwatch.open().run("lr 0.2").config == {"lr": 0.2, "note": "y"}
