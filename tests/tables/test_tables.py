import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

from metricfit.estimators._encoder import TableEncoder
from metricfit.files import _text
from metricfit.files._costs import read_costs
from metricfit.files._header import Expected
from metricfit.files._read import ReadOptions, read_table
from metricfit.metrics import CostMatrix
from metricfit.model.schema._columns import NumberColumn
from metricfit.model.schema._numbers import as_quantities
from metricfit.model.schema._spelling import Spelling

CLEAN = "size,town,y\n1200.5,Malmö,a\n-3.25,New York,b\n?,Malmö,a\n"
CELLS = {"town": ["Malmö", "New York", "Malmö"], "y": ["a", "b", "a"]}


def numbers(cells):
    return NumberColumn(cells.name).read(cells, Spelling.of(cells))


def read(path, *text, **options):
    """Read a table as a fit does, with floats wherever they are safe."""
    return read_table(path, ReadOptions(**options), Expected(text))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "   ").replace("New York", '"New York"'),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "Towns of 2020\n\n# made up\n" + CLEAN + ",,\n\n",
        "Towns,,\n,,\n" + CLEAN,
        CLEAN.replace("?", "size,town,y\n?"),
        CLEAN.replace("-3.25", "# a note, with, more, commas, than, any, row\n\n-3.25").replace("b\n", "b,,\n"),
        "facts,facts,outcome\n" + CLEAN,
        ",facts,y\n" + CLEAN.replace(",y", ","),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "cp1252")),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_common_forms_read_as_the_clean_file(write, content):
    table = read(write(content), "town", "y", "size" * ("facts" in str(content)))
    assert_equal(numbers(table.pop("size")), [1200.5, -3.25, np.nan])
    assert table.to_dict("list") == CELLS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_any_encoding_but_utf_8_gets_a_note_however_late_it_shows(write, notes, monkeypatch, encoding):
    monkeypatch.setattr(_text, "BLOCK", 256)
    table = read(write(("a,b\n" + "1,x\n" * 127 + "2,£ and é\n" * 90).encode(encoding)))
    assert table["b"].iloc[-1] == "£ and é"
    assert ["--encoding" in note for note in notes] == ([] if "utf-8" in encoding else [True])


def test_the_encoding_can_be_named(write):
    path = write("a,b\n1,Łódź\n2,x\n".encode("cp1250"))
    assert read(path, encoding="cp1250")["b"].tolist() == ["Łódź", "x"]
    with pytest.raises(ValueError, match="not text in utf-8.*--encoding"):
        read(path, encoding="utf-8")


@pytest.mark.parametrize("block", [40, 97, 10_000])
def test_a_file_reads_the_same_in_pieces_of_any_size(write, monkeypatch, block):
    monkeypatch.setattr(_text, "BLOCK", block)
    odd = {17: '"two\nlines"', 40: '5" disk', 41: '3" disk', 60: '"a,b"'}
    rows = [f"{n}.5,{odd.get(n, 'x')}\n" + "# a note\n\n" * (n == 70) for n in range(90)]
    table = read(write("a,b\n" + "".join(rows)))
    assert table["a"].tolist() == [n + 0.5 for n in range(90)]
    assert table["b"].iloc[list(odd)].tolist() == ["two\nlines", '5" disk', '3" disk', "a,b"]
    assert table.index[-1] == 94


def test_a_row_of_units_is_part_of_the_header_but_a_faulty_first_row_is_data(write, notes):
    rows = "1,2,a\n3,4,b\n5,6,a\n"
    table = read_table(write(f"w,h,y\nkg,cm,\n{rows}"), ReadOptions())
    assert table.to_dict("list") == {"w": list("135"), "h": list("246"), "y": list("aba")}
    assert "the header has 2 rows" in notes[0]
    for first in ("lost,lost,a", "lost,?,c", "lost,8,c", "unknown,unknown,c", "-,-,c"):
        assert len(read_table(write(f"w,h,y\n{first}\n{rows}"), ReadOptions())) == 4


def test_a_first_row_of_missing_cells_is_no_header(write):
    assert len(read_table(write("?,?\n1,2\n?,?\n"), ReadOptions())) == 3


@pytest.mark.parametrize("delimiter", [",", " ", "§"])
def test_numbers_are_parsed_once_and_labels_keep_their_text(write, delimiter):
    text = "x,code\n" + "".join(f"{n}.5,00{n}\n" for n in range(300)) + '\nNA,"0\n7"\n8,9\n'
    table = read(write(text.replace(",", delimiter)), "CODE", delimiter=delimiter)
    assert_equal(table["x"].to_numpy(), [*np.arange(300) + 0.5, np.nan, 8])
    assert table["code"].iloc[-3:].to_dict() == {301: "00299", 303: "0\n7", 305: "9"}


@pytest.mark.parametrize(
    ("last", "expected"), [("1.200;2,5", [1200, 2.5]), ("1.200;2.5", [1.2, 2.5]), ("# end", [299, 1])]
)
def test_what_follows_the_sniffed_rows_still_counts(write, last, expected):
    table = read(write("a;b\n" + "".join(f"{n};1\n" for n in range(300)) + last))
    encoder = TableEncoder(keep=("a",)).fit(table)
    assert [values[-1] for values in encoder.read(table)] == expected


@pytest.mark.parametrize("last", ["7,1", "7,1,2,3", "7"])
def test_a_late_line_of_another_width_is_not_padded_or_cut(write, last):
    with pytest.raises(ValueError, match=f"line 302, has {last.count(',') + 1} cell"):
        read(write("a,b,c\n" + "1,2,3\n" * 300 + last))


@pytest.mark.parametrize(
    ("cells", "expected", "unit"),
    [
        (["$1,200.50", "-$3", "($4.25)", "0"], [1200.5, -3, -4.25, 0], "$"),
        (["1.200,50 €", "-3 €", "?"], [1200.5, -3, np.nan], "€"),
        (["CHF 1'200", "CHF 7.5"], [1200, 7.5], "CHF"),
        (["45%", "2.5 %", "0"], [0.45, 0.025, 0], "%"),
        (["36 months", "60 months"], [36, 60], "months"),
        ([f"{n}km/h" for n in range(11)], list(range(11)), "km/h"),
    ],
)
def test_numbers_with_one_unit_are_numbers(write, cells, expected, unit):
    table = read(write("a\tb\n" + "".join(f"{cell}\tx\n" for cell in cells)))
    encoder = TableEncoder().fit(table)
    assert encoder.columns_[0].unit == unit
    assert_equal(encoder.read(table)[0], expected)


@pytest.mark.parametrize(
    "cells",
    [["A11", "A12"], ["4G", "5G"], ["2 kg", "500 g"], ["45%", "45"], ["$5", "£5"], [*"123456789", "10", "11", "2k"]],
)
def test_codes_and_mixed_units_are_not(cells):
    assert as_quantities(pd.Series(cells, dtype=object)).wrong.any()


def test_without_a_header_columns_are_numbered_and_no_row_is_lost(write, notes):
    table = read_table(write(CLEAN.split("\n", 1)[1]), ReadOptions())
    assert table.to_dict("list") == {"1": ["1200.5", "-3.25", "?"], "2": CELLS["town"], "3": CELLS["y"]}
    assert "no header" in notes[0]


def test_rows_are_numbered_by_their_line_in_the_file(write):
    assert read_table(write('a,b\n\n1,"x\ny"\n2,z\n'), ReadOptions()).index.tolist() == [3, 5]


def test_an_ambiguous_number_asks_for_the_flag_that_settles_it(write):
    path = write("a;y\n1,234;0\n5,678;1\n")
    with pytest.raises(ValueError, match=r"line 2, in column 'a'.*1234 or 1.234.*--decimal"):
        numbers(read(path)["a"])
    assert numbers(read(path, decimal=",")["a"]).tolist() == [1.234, 5.678]
    assert numbers(read(path, decimal=".")["a"]).tolist() == [1234, 5678]
    with pytest.raises(ValueError, match=r"line 2, in column 'a'.*1.234 or 1234.*--decimal"):
        numbers(read(write("a;y\n1.234;0\n987;1\n"))["a"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (CLEAN + "1,x\n", "line 5, has 2 cell"),
        (CLEAN + "1,x,y,z\n", "line 5, has 4 cell"),
        (CLEAN + '1,x,"a\n2,x,b\n', "quotation mark"),
        ('"\na,b\n1,"x"\n2,y\n3,z\n', "quotation mark"),
        ('a,b\n1,"x\n2,"y"\n3,z\n', "quotation mark that is not closed, near line 2"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1, has 2 cell"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        (b"PK\x03\x04\x00\x00", "zip archive"),
        (CLEAN * 99 + "\0", "not text"),
        (np.arange(100.0).tobytes(), "not text"),
    ],
)
def test_bad_files_are_named(write, content, message):
    with pytest.raises(ValueError, match=f"t.csv.*{message}"):
        read_table(write(content), ReadOptions())


@pytest.mark.parametrize(
    "content",
    [
        ",0,1\n0,0,1.5\n1,5,0\n",
        "truth;1;0\n0;1,5;0\n1;0;5\n",
        "0,1.5\n5,0\n",
        "truth,0.0,1.0\n0,0,1.5\n1,5,0\n",
        ",0,1,\n0,0,$1.50,\n1,$5,0,\n",
        ",,predicted,\n,,0,1\nactual,0,0,1.5\n,1,5,0\n",
    ],
)
def test_cost_files_with_and_without_labels(write, content):
    assert read_costs(write(content), [0, 1]) == CostMatrix([[0, 1.5], [5, 0]], [0, 1])


def test_cost_files_take_extra_actions_and_the_datas_spelling(write):
    found = read_costs(write(",refer,BAD,good\ngood,0.5,1,0\nbad,0.5,0,5\n"), ["Bad", "Good"])
    assert found == CostMatrix([[0, 1, 0.5], [5, 0, 0.5]], ["Good", "Bad", "refer"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",0,1\n0,0,x\n1,5,0\n", "line 2, column 3: 'x'"),
        (",0,2\n0,0,1\n2,5,0\n", "label 1 is missing"),
        (",0,1\n0,0,$1\n1,£5,0\n", "mixes the currencies"),
        (";0;1\n0;0;1.000\n1;500;0\n", "may mean 1 or 1000"),
        ("1\n2\n", "no table of costs"),
    ],
)
def test_bad_cost_files_are_named(write, content, message):
    with pytest.raises(ValueError, match=f"t.csv.*{message}"):
        read_costs(write(content), [0, 1])


def test_accountants_negatives_are_numbers(write):
    table = read_table(write("a,b\n(1.5),2-\n3,4.25-\n(20),7\n"), ReadOptions())
    assert [numbers(table[name]).tolist() for name in "ab"] == [[-1.5, 3, -20], [-2, -4.25, 7]]


def test_a_last_row_of_missing_marks_is_a_row_but_bare_separators_are_padding(write):
    assert read(write("a,b\n1,2\n,\n?,NA\n,\n"), "b").index.tolist() == [2, 4]


def test_a_bare_grid_takes_signed_labels_in_the_order_of_their_numbers(write):
    assert read_costs(write("0,1\n5,0\n"), ["+1", "-1"])(["+1"], ["-1"]) == 5


def test_the_terms_of_a_cost_take_the_files_decimal_mark(write):
    costs = read_costs(write(";0;1\n0;0;2 + 0,5*x\n1;1.000;0\n"), [0, 1], columns=["x"])
    assert costs.row_costs({"x": np.array([10.0])}).tolist() == [[[0, 7], [1000, 0]]]
