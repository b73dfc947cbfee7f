"""One table means the same to every model, whichever way it comes."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from metricfit import AutoMetricClassifier, MetricRegressor
from metricfit._caller import _show_note
from metricfit.boosting import BoostedMetricClassifier
from metricfit.files._header import Expected
from metricfit.files._read import ReadOptions, read_table
from metricfit.metrics import DecisionCost
from metricfit.model._features import TableReader
from metricfit.model._matrix import linear_matrix, tree_matrix
from metricfit.model.schema._schema import Columns, Schema
from metricfit.storage._codec import decode, encode

KINDS = {
    "amount": "number",
    "count": "number",
    "price": "number",
    "wait": "number",
    "member": "category",
    "zip": "category",
    "town": "category",
    "day": "date",
    "moment": "date",
    "remark": "text",
}


def generated(seed, n=80):
    rng = np.random.default_rng(seed)
    minutes = pd.to_timedelta(rng.integers(500_000, size=n), "min")
    words = ["good", "late", "parcel", "broken", "посылка", "किताब", "好吃", "fine"]
    table = pd.DataFrame(
        {
            "id": 1000 + 3 * np.arange(n),
            "amount": (rng.normal(size=n) * 10.0 ** rng.integers(4)).round(2),
            "count": rng.integers(9, size=n),
            "price": [f"${value:,.0f}" for value in rng.uniform(500, 9000, n)],
            "wait": pd.to_timedelta(rng.integers(200, size=n), "h"),
            "member": rng.random(n) < 0.5,
            "zip": rng.choice(["02134", "10001", "90210"], n),
            "town": rng.choice(["Malmö", "New York", "a, b"], n),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D"),
            "moment": (pd.Timestamp("2024-01-01", tz="UTC") + minutes).tz_convert("America/New_York"),
            "remark": [" ".join(rng.choice(words, 5)) for _ in range(n)],
        }
    )
    gappy = ["amount", "price", "wait", "town", "day", "moment", "remark"]
    return table.assign(**{name: table[name].mask(rng.random(n) < 0.1) for name in gappy})


def every_form(table, folder):
    table.to_csv(folder / "csv", index=False)
    table.to_parquet(folder / "parquet")
    table.assign(moment=table["moment"].dt.tz_localize(None)).to_excel(folder / "xlsx", index=False, engine="openpyxl")
    files = {name: read_table(str(folder / name), ReadOptions(), Expected(())) for name in ("csv", "parquet", "xlsx")}
    return files | {
        "polars": pl.from_pandas(table),
        "arrow": pa.table(table),
        "pandas on arrow": pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
        "objects": table.astype(object),
    }


def views(columns):
    features = TableReader.fit(columns).read(columns)
    matrices = features.cells, features.words, linear_matrix(columns), tree_matrix(columns, is_sparse=False)
    return [matrix.toarray() if sparse.issparse(matrix) else matrix for matrix in matrices]


@pytest.mark.parametrize("seed", range(3))
def test_a_table_is_read_alike_in_every_form(seed, tmp_path):
    table = generated(seed)
    expected = Columns.learn(table)
    assert {column.name: column.kind for column in expected.schema.columns} == KINDS
    local = table["moment"].dt.tz_localize(None)
    assert_allclose(expected.by_name["moment"], (local - pd.Timestamp(0)) / pd.Timedelta(days=1), rtol=1e-14)
    assert_allclose(expected.by_name["price"], table["price"].str.replace(r"\D", "", regex=True).astype(float))
    assert_allclose(expected.by_name["wait"], table["wait"].dt.total_seconds() / 86_400)
    stored = decode(Schema, encode(expected.schema))
    for name, form in every_form(table, tmp_path).items():
        for columns in (Columns.learn(form), stored.read(form)):
            assert [column.kind for column in columns.schema.columns] == list(KINDS.values()), name
            for view, wanted in zip(views(columns), views(expected), strict=True):
                assert_allclose(view, wanted, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (AutoMetricClassifier(cv=2, n_jobs=1, random_state=0), "decision_function"),
        (BoostedMetricClassifier(cv=2, n_estimators=10, smoothing=1, random_state=0), "decision_function"),
        (MetricRegressor("squared", model="linear", cv=2, random_state=0), "predict"),
    ],
)
def test_every_model_answers_alike_in_every_form(model, method, tmp_path):
    table = generated(3)
    y = (table["count"] + 3 * table["member"] > 5).to_numpy(int)
    forms = every_form(table, tmp_path)
    expected = getattr(model.fit(table, y), method)(table)
    assert expected.std() > 0
    answer = getattr(model.fit(forms["csv"], y), method)
    for name, form in forms.items():
        assert_allclose(answer(form), expected, atol=1e-5, err_msg=name)


def read(training, later=None, **options):
    schema = Schema.fit(pd.DataFrame({"x": training}), **options)
    return schema.columns[0], schema.read(pd.DataFrame({"x": training if later is None else later})).values[0]


def test_every_category_of_a_long_panel_is_learnt():
    assert len(read(np.tile([f"s{store}" for store in range(10)], 20_000))[0].categories) == 10


SPELLINGS = [(False, True), (0, 1), (0.0, 1.0), ("no", "Yes"), ("N", "Y"), ("FALSE", "TRUE"), ("f", "t")]


@pytest.mark.parametrize("trained", SPELLINGS)
def test_a_flag_is_a_flag_however_it_is_spelt(trained):
    schema = Schema.fit(pd.DataFrame({"x": [trained[1]] * 5 + [trained[0]] * 2}))
    for later in SPELLINGS:
        assert tree_matrix(schema.read(pd.DataFrame({"x": later})), is_sparse=False).tolist() == [[0], [1]]


def test_a_code_beside_0_and_1_is_no_flag():
    assert len(read(["0", "1", "N"] * 3)[0].categories) == 3


def test_a_time_keeps_its_clock_or_moves_to_the_zone_of_training():
    texts = [
        "2024-01-30 10:00+02:00",
        "2024-01-30 10:00 UTC+02:00",
        "2024-01-30T10:00:00Z",
        "30 Jan 2024 10:00 AM -0500",
    ]
    assert_allclose(24 * (read(texts)[1] % 1), 10)
    nine = pd.to_datetime(["2024-01-15 09:00", "2024-07-15 09:00"]).tz_localize("America/New_York")
    for later in (nine, nine.tz_convert("Asia/Tokyo"), ["2024-01-15 16:00 GMT+0200", "2024-07-15 09:00"]):
        assert_allclose(24 * (read(nine, later)[1] % 1), 9)


@pytest.mark.parametrize(
    ("word", "space"), [("broken", " "), ("посылка", " "), ("किताब", " "), ("难吃", ""), ("まず", ""), ("แย", "")]
)
def test_words_are_found_in_any_script_though_most_cells_are_blank(word, space):
    rng = np.random.default_rng(0)
    filler = [chr(0x4E00 + 7 * k) for k in range(40)] if not space else [f"w{a}{b}" for a in "abcdef" for b in "uvwxyz"]
    texts = [space.join([*rng.choice(filler, 3), word * (row % 2), *rng.choice(filler, 3)]) for row in range(200)]
    column, values = read(texts + [""] * 1500)
    holds = column.weighted_words(values)[:, [column.words.index(word)]].toarray().ravel() > 0
    assert_array_equal(holds[:200], np.arange(200) % 2)


def test_serial_numbers_under_the_name_of_a_date_are_dates():
    columns = Columns.learn(pd.DataFrame({"Order Date": [45321, 45330], "pay": [45321, 45330]}))
    assert [column.kind for column in columns.schema.columns] == ["date", "number"]
    later = pd.DataFrame({"Order Date": ["2024-01-30", "45330"], "pay": "\uff14\uff0e\uff15"})
    assert_array_equal(columns.schema.read(later).values, [columns.values[0], [4.5, 4.5]])


def test_phrases_that_repeat_are_categories():
    routes = [f"town{a} to town{b}" for a in "abcdefgh" for b in "abcdefgh"]
    assert read(np.random.default_rng(0).choice(routes, 800))[0].kind == "category"


def test_a_schema_keeps_no_value_of_a_single_row():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"pay": rng.uniform(size=101), "bonus": [0.0] * 100 + [777.77], "town": ["a", "b"] * 50 + ["c"]}
    )
    table["remark"] = [" ".join(rng.choice(["one", "two", "six", "ten"], 5)) for _ in range(100)] + ["one secret"]
    record = repr(encode(TableReader.fit(Columns.learn(table))))
    assert "'six'" in record
    assert not [cell for cell in ["'c'", "secret", "777.7", *(str(pay)[:9] for pay in table["pay"])] if cell in record]


@pytest.mark.parametrize(
    ("name", "counters", "is_used"),
    [
        ("day", False, True),
        ("n", True, True),
        ("n", False, False),
        ("row_id", True, False),
        ("Unnamed: 0", True, False),
    ],
)
def test_a_counter_is_time_unless_it_may_be_an_identifier(name, counters, is_used):
    schema = Schema.fit(pd.DataFrame({name: range(30), "x": 1.5}), counters=counters)
    assert (name not in schema.left_out) == is_used


def test_python_warns_of_unknown_categories_and_refuses_twin_columns():
    X = pd.DataFrame({"town": ["a", "b", "c"] * 10 + ["once"], "x": np.arange(31.0)})
    _show_note.set(None)
    with warnings.catch_warnings(action="error"):
        model = MetricRegressor("squared", model="linear").fit(X, X["x"])
    with pytest.warns(UserWarning, match="2 value.* of 'town' are new or rare.*'z'"):
        model.predict(X[:2].assign(town="z"))
    with pytest.raises(ValueError, match="several columns named 'x'"):
        model.predict(X[["town", "x", "x"]])


def test_names_in_a_categorical_index_are_names():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    model = MetricRegressor("squared", model="linear").fit(X, X["a"])
    assert_allclose(model.predict(X[["b", "a"]].set_axis(pd.CategoricalIndex(["b", "a"]), axis=1)), model.predict(X))


@pytest.mark.parametrize("spell", [lambda days: days.map("${:.2f}".format), lambda days: pd.to_timedelta(days, "D")])
def test_a_costs_column_is_read_as_a_feature_is(spell):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=60), "k": rng.integers(4, 40, 60) / 4})
    y, spelt = 5 * X["x"] + rng.normal(size=60), X.assign(k=spell(X["k"]))
    model = MetricRegressor(DecisionCost("k*max(outcome-action,0) + max(action-outcome,0)"), model="linear")
    assert model.fit(spelt, y).score(spelt, y) == pytest.approx(model.score(X, y))
    assert_allclose(model.predict(X[:1], context={"k": [9.0]}), model.predict(X[:1].assign(k=9.0)))
