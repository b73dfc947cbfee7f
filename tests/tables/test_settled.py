"""What training settles of a column, and how later files are read by it."""

import datetime
import decimal
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

from metricfit.estimators._encoder import TableEncoder
from metricfit.files import _text
from metricfit.files._header import Expected
from metricfit.files._read import ReadOptions, read_pieces, read_table
from metricfit.model.schema._numbers import quantity
from metricfit.model.schema._schema import Reading

MEASURED = [f"{n}.5" for n in range(12)]


@pytest.fixture
def column(write):
    def column(cells, **options):
        return read_table(write("x;k\n" + "".join(f"{cell};a\n" for cell in cells)), ReadOptions(**options))

    return column


def days(*dates):
    return [(datetime.date.fromisoformat(date) - datetime.date(1970, 1, 1)).days for date in dates]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], derandomize=True)
@given(st.integers(-(10**11), 10**11), st.sampled_from([",.", ".,", " ,", "'."]), st.sampled_from(["{}", "{} €"]))
def test_any_amount_is_read_back_under_its_mark(cents, marks, form):
    text = form.format(f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks)))
    assert quantity(text, marks[1]).number == cents / 100


@pytest.mark.parametrize(
    ("training", "later", "expected", "told"),
    [
        (["506,96", "1.997,52"], ["2.400", "12"], [2400, 12], ""),
        (["2,442.73", "8.1"], ["2,400"], [2400], ""),
        (["506,96", "3,1"], ["2.400", "2.5"], [2.4, 2.5], "a decimal point, unlike in training, so '2.400' is 2.4"),
        (["506.96", "3.1"], ["2.400", "2,5"], [2400, 2.5], "a decimal comma, unlike in training"),
        (["5", "3"], ["2.400", "2,5"], [2400, 2.5], "a decimal comma, so '2.400' is 2400"),
        (["5.1", "3"], ["$2", "$3"], [2, 3], ""),
        ([*MEASURED, "-", "-", "-", "-"], ["-", "2"], [np.nan, 2], ""),
        ([*MEASURED, *["None"] * 30], ["None"], [np.nan], ""),
        (["01.13.2023", "01.02.2023"], ["11.02.2023"], days("2023-11-02"), ""),
        (["13/01/2023", "01/02/2023"], ["11/02/2023"], days("2023-02-11"), ""),
        (["01/13/2023"], ["11/02/2023", "25/02/2023"], days("2023-02-11", "2023-02-25"), "day first, unlike in"),
        (["01/13/2023"], ["11.02.2023"], days("2023-02-11"), "day first, unlike in training"),
        (["99-01-13", "98-02-03"], ["23-11-02"], days("2023-11-02"), ""),
        (["03/15/1940"], ["03/15/68", "15 Mar 69"], days("1968-03-15", "1969-03-15"), ""),
        (
            [f"25/03/{year % 100:02}" for year in range(1945, 2005, 3)],
            ["25/03/41", "25/03/06"],
            days("1941-03-25", "2006-03-25"),
            "",
        ),
        (["2024-01-30", "2024-03-01"], ["45321", "2024-02-01"], days("2024-01-30", "2024-02-01"), ""),
        (["0", "1"], ["TRUE", "no", "1"], [1, 0, 1], ""),
    ],
)
def test_a_later_file_is_read_as_training_was_unless_it_plainly_differs(column, notes, training, later, expected, told):
    encoder = TableEncoder().fit(column(training))
    notes.clear()
    assert_equal(encoder.read(column(later))[0], expected)
    assert (told in notes[0]) if told else not notes


@pytest.mark.parametrize(
    ("training", "later", "message"),
    [
        (["4.1", "7"], ["2k", "3k"], "holds numbers, but line 2 has '2k'"),
        (["4.1", "7"], ["2 kg"], "holds numbers, but line 2 has '2 kg'"),
        (["4.1", "7"], ["yes"], "holds numbers, but line 2 has 'yes'"),
        (["2024-01-30", "2024-03-01"], ["2024"], "holds dates, but line 2 has '2024'"),
        (["2024-01-30", "2024-03-01"], ["19752"], "holds dates, but line 2 has '19752'"),
        (["a", "b"] * 2, ["#REF!"], "line 2 has '#REF!', a spreadsheet's error"),
        (["4.1", "7"], ["x" * 10**6], r"^.{,150}\(1,000,000 characters\).{,150}$"),
        (["4.1", "7"], ["-"], "line 2 has '-'.*--missing"),
        (["4.1", "7"], ["1.5", "2.5", "3,5"], "with a decimal point, but line 4 has '3,5'"),
        (["2023-01-13"], ["01/02/2023"], "--dates dmy or --dates mdy"),
        (["23-01-01", "23-01-07", "23-01-13"], [], "--dates dmy or --dates ymd"),
        ([*MEASURED, *["lost"] * 9], [], "has 'lost'.*--missing"),
    ],
)
def test_what_cannot_be_told_is_refused(column, training, later, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit(column(training)).read(column(later))


def test_the_flags_of_training_are_kept(column):
    encoder = TableEncoder().fit(column(["01.02.2023"], dates="mdy"))
    assert encoder.read(column(["11.02.2023"]))[0] == days("2023-11-02")
    encoder = TableEncoder(missing=("-9",)).fit(column(["1.200", "-9"], decimal=","))
    assert_equal(encoder.read(column(["2.400", "-9"]))[0], [2400, np.nan])
    assert_equal(encoder.read(pd.DataFrame({"x": [2.4, -9], "k": "a"}))[0], [2.4, np.nan])


def test_one_column_that_differs_from_training_settles_the_others():
    encoder = TableEncoder().fit(pd.DataFrame({"a": ["1.5", "2"], "b": ["0.25", "3"]}))
    assert encoder.read(pd.DataFrame({"a": ["2.400"], "b": ["0,5"]})) == [2400, 0.5]


def test_a_late_row_never_changes_how_earlier_pieces_were_read(column, write, monkeypatch):
    encoder = TableEncoder().fit(column(["1,5", "2"]))
    monkeypatch.setattr(_text, "BLOCK", 60)
    pieces = read_pieces(write("x;k\n" + "2.400;a\n" * 40 + "2.5;a\n"), ReadOptions(), Expected())
    reading = Reading(encoder.schema_)
    assert set(reading.read(next(pieces)).values[0]) == {2400}
    with pytest.raises(ValueError, match="decimal comma, but line 42 has '2.5'"):
        list(map(reading.read, pieces))


@pytest.mark.parametrize(
    ("codes", "category"),
    [
        (["02134", "2134", "10001"], ("x",)),
        (["02134", "90210", "10001", "10002"], ()),
        (["4000123412341230001", "4000123412341230002"], ()),
        (["250.0", "250.00", "V58"], ()),
    ],
)
def test_codes_stay_apart(write, codes, category):
    path = write("x,k\n" + "".join(f"{code},a\n" for code in codes * 4))
    table = read_table(path, ReadOptions(), Expected(category))
    assert len(np.unique(TableEncoder(category=category).fit_transform(table), axis=0)) == len(codes)


def test_a_code_matches_its_category_after_pandas_has_made_it_a_number(column, notes):
    encoder = TableEncoder().fit(column(["02134", "10001"] * 2))
    assert encoder.transform(pd.DataFrame({"x": [2134, 7], "k": "a"})).tolist() == [[1, 0, 1], [0, 0, 1]]
    assert notes == ["1 value(s) of 'x' are new or rare, so they add nothing: '7', for example."]


@pytest.mark.parametrize(("kind", "mark"), list(itertools.product(["xlsx", "parquet"], [None, ","])))
def test_typed_cells_are_never_read_again_as_text(tmp_path, kind, mark):
    weights = [1.125, 2.125, 3.0]
    table = pd.DataFrame({"kg": weights, "text": ["2,5", "3,75", "1.250"], "day": pd.Timestamp("2024-01-02")})
    if kind == "xlsx":
        table.to_excel(tmp_path / "t", index=False, engine="openpyxl")
    else:
        table.assign(kg=[decimal.Decimal(f"{weight:.3f}") for weight in weights]).to_parquet(tmp_path / "t")
    table = read_table(str(tmp_path / "t"), ReadOptions(decimal=mark, dates="mdy"), Expected(()))
    encoder = TableEncoder().fit(table)
    assert_equal(encoder.read(table), [weights, [2.5, 3.75, 1250], days("2024-01-02") * 3])
    later = pd.DataFrame({"kg": ["1.125"], "text": 1, "day": "2024-01-02"})
    assert encoder.read(later)[0] == 1.125
