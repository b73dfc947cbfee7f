"""Workbooks, Parquet, and the limits on what is read."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from metricfit.files import _layout, _text, _workbooks
from metricfit.files._read import ReadOptions, ends_with_totals, read_table
from metricfit.model.schema._schema import Schema


@pytest.fixture
def book(tmp_path):
    def book(rows, edit=None, **cells):
        """Read a workbook of these rows and single cells, after an edit of its XML."""
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        for place, cell in cells.items():
            workbook.active[place] = cell
        workbook.save(tmp_path / "first")
        with zipfile.ZipFile(tmp_path / "first") as old, zipfile.ZipFile(tmp_path / "t", "w") as new:
            for name in old.namelist():
                new.writestr(name, edit(old.read(name)) if edit else old.read(name))
        return read_table(str(tmp_path / "t"), ReadOptions())

    return book


ROWS = [["a", "b"], [1, 2], [3, 4]]


def with_value(value):
    return lambda xml: (
        xml.replace(b"<v></v>", b"<v/>").replace(b"<v />", b"<v/>").replace(b"<v/>", b"<v>%d</v>" % value)
    )


def test_a_formula_needs_a_value_that_was_calculated(book):
    assert book(ROWS, with_value(6), B3="=A3*2")["b"].tolist() == [2, 6]
    calculated = book(ROWS, lambda xml: with_value(0)(xml).replace(b'fullCalcOnLoad="1"', b""), B3="=A3*0")
    assert calculated["b"].tolist() == [2, 0]
    for edit in (None, with_value(0)):
        with pytest.raises(ValueError, match="cell B3 of .* a formula with no stored value"):
            book(ROWS, edit, B3="=A3*2")


def test_an_error_cell_is_not_taken_for_a_gap(book):
    with pytest.raises(ValueError, match="'b', line 3 has '#DIV/0!'"):
        Schema.fit(book(ROWS, B3="#DIV/0!"))


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    table = pd.DataFrame({"year": [2020, 2020, 2020, 2021, 2021], "x": range(5), "y": list("abcde")})
    table.set_index(["year", "x"]).to_excel(tmp_path / "t", engine="openpyxl")
    assert read_table(str(tmp_path / "t"), ReadOptions()).to_dict("list") == table.to_dict("list")


def test_a_far_cell_is_passed_over_if_it_is_blank_and_refused_if_not(book):
    assert book(ROWS, XFD9999=" ").shape == (2, 2)
    with pytest.raises(ValueError, match="row 9,999 and column 16,384, past the limit"):
        book(ROWS, XFD9999="x")


def test_the_other_limits_are_named(book, write, monkeypatch):
    monkeypatch.setattr(_workbooks, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(ValueError, match="past the limit of 1,000; save it as CSV"):
        book(ROWS)
    with pytest.raises(ValueError, match="a line of over 10,000,000 characters"):
        read_table(write(gzip.compress(b"a,b\n" + b"1" * 2 * _text.MAX_LINE, 1)), ReadOptions())
    with pytest.raises(ValueError, match="100,001 columns, past the limit"):
        read_table(write(("1," * _layout.MAX_COLUMNS + "1\n") * 2), ReadOptions())


def test_parquet_keeps_its_index_and_categories_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(_workbooks, "_BATCH_CELLS", 7)
    table = pd.DataFrame({"zip": pd.Categorical(["10001", "90210"] * 10)}, pd.RangeIndex(1000, 1040, 2, name="id"))
    table.to_parquet(tmp_path / "t")
    read = read_table(str(tmp_path / "t"), ReadOptions())
    assert read["id"].tolist() == table.index.tolist()
    assert Schema.fit(read).columns[0].kind == "category"


@pytest.mark.parametrize(
    ("last", "expected"),
    [(["Total", 7, 7], True), (["", 21, 12], True), (["a", 21, 5], False), (["a", 6, 2], False), (["", 21, ""], False)],
)
def test_a_last_row_of_totals_is_known_by_its_name_or_its_sums(last, expected):
    rows = np.column_stack([list("ababab"), np.arange(1, 7), np.full(6, 2)]).tolist()
    assert ends_with_totals(pd.DataFrame([*rows, list(map(str, last))])) == expected
