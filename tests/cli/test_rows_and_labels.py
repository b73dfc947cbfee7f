"""``predict`` answers every row, and labels and identifiers come back as they were written."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run

from metricfit import load
from metricfit.files import _text


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch, unvalidated):
    monkeypatch.chdir(tmp_path)


def fit(text, options="", code=0):
    Path("train.csv").write_text(text)
    return run(f"fit train.csv --target y --no-search -o m {options}", code)


def answers(text, options=""):
    return run(f"predict m - {options}", input=text).stdout.splitlines()[1:]


def labelled(labels, delimiter=","):
    """A table whose x tells the label: 0, 10, 20 and so on."""
    rows = (f"{10 * (n % len(labels))}{delimiter}{labels[n % len(labels)]}\n" for n in range(30))
    return f"x{delimiter}y\n" + "".join(rows)


ORDERS = "order,x,z,y\n" + "".join(f"#{n},{n % 2}.5,{n % 3},{'ab'[n % 2]}\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("order,x,z\n#1,0.5,1\n#2,,\n#3,1.5,1\n", ["#1", "#2", "#3"]),
        ("order,x,z\n#2,,\n", ["#2"]),
        ("order,x,z\n1,0.5,1\n# checked by hand,,\n# again\n\n2,1.5,1\n", ["1", "2"]),
        ("order,x,z\n,,\n007,0.5,1\n,,\n", ["", "007", ""]),
        ("order,x,z\n,kg,cm\n1.10,0.5,1\nNA,1.5,1\n", ["1.10", "NA"]),
        ("order,x,z\nx,,\n4000123412341230001,0.5,1\n(2),1.5,1\n", ["x", "4000123412341230001", "(2)"]),
    ],
)
def test_every_row_is_answered_under_its_identifier(text, ids):
    fit(ORDERS)
    assert [line.split(",")[0] for line in answers(text, "--id order")] == ids


@pytest.mark.parametrize("first", ["Bob,unknown,unknown", "Bob,lost,gone"])
def test_a_first_row_of_words_is_refused_and_not_taken_for_a_header(first):
    fit(ORDERS)
    assert "line 2 has" in run("predict m -", 2, input=f"order,x,z\n{first}\n" + "1,0.5,1\n" * 4).stderr


def test_a_model_without_a_header_takes_no_first_row_for_one():
    Path("bare.csv").write_text("".join(f"{n % 2},{n % 3},{n % 5},{'ab'[n % 2]}\n" for n in range(30)))
    run("fit bare.csv --target 4 --no-search -o m")
    assert answers("1,2,3\n0,1,2\n") == ["b", "a"]
    assert answers("1,,\n0,1,2\n") == ["b", "a"]


@pytest.mark.parametrize(
    ("cells", "later"), [(["New York", "San Jose"], "New York\n\nSan Jose\n"), (["0,5", "1.200,5"], "0,5\n\n1.200\n")]
)
def test_a_file_of_the_models_only_column(cells, later):
    fit("the x;y\n" + f"{cells[0]};a\n{cells[1]};b\n" * 10)
    first, _, last = answers(f"the x\n{later}\n")
    assert (first, last) == ("a", "b")


def test_pieces_give_the_answers_and_the_notes_of_the_whole(monkeypatch):
    fit("x,k,y\n" + "".join(f"{n % 2},{'pq'[n % 2]},{'ab'[n % 2]}\n" for n in range(30)))
    Path("new.csv").write_text("n,x,k\n" + "".join(f"{n},{n % 2},{'pqr'[n % 3]}\n" for n in range(90)))
    whole = run("predict m new.csv --id n")
    monkeypatch.setattr(_text, "BLOCK", 100)
    assert run("predict m new.csv --id n").output == whole.output
    assert "30 value(s) of 'k'" in whole.stderr


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["(1)", "(2)"], ""),
        (["1.1", "1.10", "1.2"], ""),
        (["1.1", "1.2"], ""),
        (["250", "250.0", "250.00"], ""),
        (["-1", "+1"], "--metric f1"),
        (["0.0", "1.0"], ""),
        (["0,5", "1", "2,50"], "--metric absolute"),
        (["a", "A", "NA"], "--exact-labels"),
        (["1E3", "1000", "2"], "--exact-labels"),
    ],
)
def test_labels_come_back_as_written(labels, options):
    fit(labelled(labels, ";"), f"-C 100 {options}")
    assert [line.strip('"') for line in answers("x\n" + "0\n10\n20\n")][: len(labels)] == labels
    assert json.loads(run("evaluate m train.csv --json").stdout)["value"] == (0 if "absolute" in options else 1)


@pytest.mark.parametrize(
    ("labels", "classes", "told"),
    [
        (["a", "A", "b"], ["A", "b"], "'a' = 'A'"),
        (["1", "1.0", "0"], [0, 1], "'1' = '1.0'"),
        (["EU", "NA", "US"], ["EU", "US"], "'NA' in 'y'"),
    ],
)
def test_merged_and_missing_labels_get_a_note_that_names_the_way_out(labels, classes, told):
    [line] = [line for line in fit(labelled(labels)).stderr.splitlines() if told in line]
    assert "--exact-labels" in line
    assert load("m").classes_.tolist() == classes


def test_a_saved_model_keeps_its_codes_marks_and_gaps():
    rows = (f"{'0' * (n % 2)}7;{n}.{n:03},5;{n if n % 4 else '-'};{'ab'[n % 2]}\n" for n in range(1, 41))
    fit("zip;sum;age;y\n" + "".join(rows), "--category zip")
    later = pd.DataFrame({"zip": ["07", "7"], "sum": "2.400", "age": ["-", "3"]})
    np.testing.assert_equal(load("m")[0].read(later), [["07", "7"], [2400, 2400], [np.nan, 3]])
    later.assign(age=3).to_csv("new.csv", index=False)
    assert output_table("predict m new.csv")["prediction"].tolist() == ["b", "a"]


def test_the_encoding_reaches_sentences_too():
    Path("s.conll").write_bytes("Łódź B-LOC\nśpi O\n\n".encode("cp1250") * 3)
    assert "--encoding" in run("fit s.conll -o m").stderr
    run("fit s.conll -o m --encoding cp1250")
    assert output_table("predict m s.conll --encoding cp1250")["word"][0] == "Łódź"
