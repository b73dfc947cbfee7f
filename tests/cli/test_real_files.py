import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from support import binary_data

from metricfit import load
from metricfit.cli import main
from metricfit.cli._output import check_output


def run(*arguments, code=0, **options):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def fit(path, *more, **options):
    return run("fit", path, "--target", "state", "--metric", "f1", "--no-search", "-o", "m", *more, **options)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, unvalidated):
    monkeypatch.chdir(tmp_path)
    X, y = binary_data(60)
    seen = pd.Timestamp("2024-06-01") + pd.to_timedelta((60 * X[:, 0]).round(), unit="D")
    ward = np.where(X[:, 2] > 0, "café", "west, upper")
    table = pd.DataFrame({"seen": seen, "dose": (2000 + 500 * X[:, 1]).round(2), "ward": ward})
    table.loc[3, "dose"], table["state"] = np.nan, np.where(y, "ill", "well")
    return table


def two_sheets(table):
    with pd.ExcelWriter("data", engine="openpyxl") as book:
        pd.DataFrame({"About": ["Exported for the study"]}).to_excel(book, sheet_name="notes", index=False)
        table.to_excel(book, sheet_name="rows", index=False, startrow=2)
        book.sheets["rows"]["A1"] = "Patients"


WRITERS = {
    "parquet": lambda table: table.to_parquet("data"),
    "workbook": two_sheets,
    "german": lambda table: table.to_csv(
        "data", sep=";", decimal=",", date_format="%d.%m.%Y", encoding="cp1252", index=False
    ),
    "american": lambda table: table.to_csv(
        "data", sep="\t", date_format="%m/%d/%y 12:00 AM", encoding="utf-16", index=False
    ),
    "named months": lambda table: Path("data").write_bytes(
        gzip.compress(table.to_csv(date_format="%b %d, %Y", index=False).encode())
    ),
    "money": lambda table: table.assign(dose=table["dose"].map("${:,.2f}".format, na_action="ignore")).to_csv(
        "data", index=False
    ),
    "two rows of names": lambda table: pd.concat({"visit": table}, axis=1).to_csv("data", index=False),
    "row numbers": lambda table: table.assign(PatientID=7 * np.arange(60) + 1000).to_csv("data"),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_table_gives_one_model_however_it_is_saved(write, table):
    table.to_csv("clean.csv", index=False)
    fit("clean.csv")
    expected, predictions = load("m").decision_function(table), run("predict", "m", "clean.csv").stdout
    assert load("m")[0].get_feature_names_out()[0] == "seen"
    write(table)
    fit("data")
    assert_allclose(load("m").decision_function(table), expected)
    assert run("predict", "m", "-", input=Path("data").read_bytes()).stdout == predictions


def test_doubtful_dates_and_sheets_name_the_option_that_settles_them(table):
    table["seen"] = table["seen"].map(lambda day: day.replace(day=1 + day.day % 12))
    table.to_csv("clean.csv", index=False)
    fit("clean.csv")
    expected = load("m").decision_function(table)
    table.to_csv("data", date_format="%d/%m/%Y", index=False)
    assert "--dates dmy" in fit("data", code=2).stderr
    fit("data", "--dates", "dmy")
    assert_allclose(load("m").decision_function(table), expected)
    with pd.ExcelWriter("book.xlsx") as book:
        table[:9].to_excel(book, sheet_name="old", index=False)
        table.to_excel(book, sheet_name="new", index=False)
    assert "--sheet" in fit("book.xlsx", code=2).stderr
    assert "Read 60 rows" in fit("book.xlsx", "--sheet", "NEW").stderr


def test_an_identifier_is_left_out_with_a_note_unless_it_is_kept(table):
    table.assign(serial=np.arange(60)[::-1]).to_csv("data", index=False)
    assert "'serial', which looks like an identifier" in fit("data").stderr
    fit("data", "--keep", "serial")
    assert "serial" in load("m")[0].get_feature_names_out()


def test_labels_stay_text_in_a_spreadsheet_and_in_a_page(table):
    table["state"] = np.where(table["state"] == "ill", "=1+1", "<b>well")
    table.to_csv("data", index=False)
    fit("data")
    result = run("predict", "m", "data")
    assert set(result.stdout.split()) == {"prediction", "'=1+1", "<b>well"}
    assert "apostrophe" in result.stderr
    shown = run("compare", "data", "--target", "state", "--metric", "f1", "--folds", 3, "--report", "page.html").stdout
    page = Path("page.html").read_text()
    assert "&lt;b&gt;well" in page
    assert not re.search(r"<b>|<script|<link|src=|href=\"[^#]", page)
    assert all(value in page for value in re.findall(r"\d\.\d{4}", shown))


def test_a_model_remembers_its_units_and_refuses_others(table):
    def write(form):
        table.assign(dose=table["dose"].map(form.format, na_action="ignore")).to_csv("data", index=False)

    write("{} mg")
    assert "'dose' in mg" in fit("data").stderr
    expected = run("predict", "m", "data").stdout
    write("{}")
    assert run("predict", "m", "data").stdout == expected
    write("{} g")
    assert "'dose' holds numbers in 'mg', but line 2" in run("predict", "m", "data", code=2).stderr
    write("{}%")
    fit("data")
    write("{}")
    assert "'dose' holds numbers in '%', but line 2" in run("predict", "m", "data", code=2).stderr


def test_a_label_that_training_did_not_see_is_named_with_its_line(table):
    table.to_csv("data", index=False)
    fit("data")
    table.loc[4, "state"] = "gone"
    table.to_csv("data", index=False)
    assert "'state' holds 'gone', first on line 6" in run("evaluate", "m", "data", code=2).stderr


def test_swapped_arguments_are_put_right(table):
    table.to_csv("data", index=False)
    fit("data")
    assert "metricfit predict m data" in run("predict", "data", "m", code=2).stderr


def test_parquet_keeps_its_numbers_whatever_its_text_holds(table):
    table.assign(dose=table["dose"].fillna(-9) / 1000).to_csv("clean.csv", index=False)
    fit("clean.csv", "--missing", "-0.009")
    expected = run("predict", "m", "clean.csv").stdout
    table.assign(dose=table["dose"].fillna(-9) / 1000, note="1,25").to_parquet("data")
    assert "in 'dose'" in fit("data", "--drop", "note", "--missing", "-0.009").stderr
    assert run("predict", "m", "data").stdout == expected


def test_a_row_of_totals_is_not_learnt_from(table):
    table.to_csv("data", index=False)
    fit("data")
    expected = load("m").decision_function(table)
    Path("data").write_text(Path("data").read_text() + f"Total,{table['dose'].sum()},,ill\n")
    assert "line 62, which holds totals" in fit("data").stderr
    assert_allclose(load("m").decision_function(table), expected)


def test_a_column_that_only_the_costs_name_keeps_its_unit(table):
    table = table.assign(rate=[f"{5 + row}%" for row in range(60)])
    table.to_csv("data", index=False)
    Path("gains.csv").write_text(",wait,treat\nill,0,100*rate\nwell,0,-30\n")
    run("fit", "data", "--target", "state", "--gains", "gains.csv", "--drop", "rate", "--no-search", "-o", "m")
    table.assign(rate=45).to_csv("data", index=False)
    assert "'rate' holds numbers in '%'" in run("predict", "m", "data", code=2).stderr


def test_an_outcome_keeps_its_decimal_mark(table):
    table = table.assign(state=[f"{2 + row / 1000:.3f}" for row in range(60)], dose=1)
    table.to_csv("data", sep=";", index=False)
    run("fit", "data", "--target", "state", "--cost", "absolute", "--model", "linear", "--decimal", ",", "-o", "m")
    told, untold = (run("evaluate", "m", "data", "--json", *more).stdout for more in (["--decimal", ","], []))
    assert told == untold


def test_a_file_on_standard_input_is_not_overwritten(table, monkeypatch):
    table.to_csv("data", index=False)
    with open("data") as stream:
        monkeypatch.setattr("sys.stdin", stream)
        with pytest.raises(ValueError, match="would overwrite an input"):
            check_output("data", "-")


def test_a_forecast_uses_a_counter_and_what_is_kept(table):
    table.assign(n=range(60), state=np.arange(60) * 2.5, name=[f"p{row}" for row in range(60)]).to_csv("data")
    notes = run(
        "fit", "data", "--target", "state", "--cost", "absolute", "--model", "linear", "--keep", "name", "-o", "m"
    ).stderr
    assert re.findall(r"Left out the column '(\w+)'", notes) == ["1"]
    assert_allclose(load("m").predict(table[:1].assign(n=100, name="")), 250, rtol=0.05)
