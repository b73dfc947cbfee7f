import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from metricfit.estimators._encoder import TableEncoder
from metricfit.model import _matrix
from metricfit.model.schema._labels import as_target

TABLE = pd.DataFrame(
    {
        "age": ["10", "?", "30", "NA", " 20"],
        "sex": ["F", "m ", "", "M", "f"],
        "same": ["5"] * 5,
        "id": list("vwxyz"),
        "void": [""] * 5,
    }
)


def test_numbers_are_filled_and_scaled_and_text_is_one_hot():
    encoder = TableEncoder().fit(TABLE)
    assert encoder.get_feature_names_out().tolist() == [
        "age",
        "age is missing",
        "sex = f",
        "sex = m",
        "sex is missing",
        "same",
    ]
    ages = np.array([10, 20, 30, 20, 20])
    expected = np.column_stack(
        [(ages - 20) / ages.std(), [0, 1, 0, 1, 0], [1, 0, 0, 0, 1], [0, 1, 0, 1, 0], [0, 0, 1, 0, 0], [0] * 5]
    )
    assert_allclose(encoder.transform(TABLE), expected)
    assert list(encoder.schema_.left_out) == ["id", "void"]


def test_a_frame_typed_by_pandas_encodes_like_the_files_text():
    text = pd.DataFrame(
        {"Doors": ["2", "2", "more", "more", "4", "4"], "ok": ["TRUE", "false"] * 3, "x y": list("12345?")}
    )
    typed = pd.DataFrame({"x_y": [1, np.nan], "extra": 0, "ok": [True, False], "doors": [2.0, 4.0]})
    encoder = TableEncoder().fit(text)
    assert_allclose(encoder.transform(typed), encoder.transform(text)[[0, 5]])


def test_many_categories_make_a_sparse_matrix(monkeypatch):
    table = pd.DataFrame({"town": [f"t{i // 2}" for i in range(60)], "x": range(60)})
    dense = TableEncoder().fit_transform(table)
    monkeypatch.setattr(_matrix, "_DENSE_CELLS", 100)
    assert_allclose(TableEncoder().fit_transform(table).toarray(), dense)


@pytest.mark.parametrize("stray", ["<5", "inf"])
def test_a_stray_word_among_measurements_is_refused(stray):
    with pytest.raises(ValueError, match=f"'x' holds numbers, but row 20 has '{stray}'"):
        TableEncoder().fit(pd.DataFrame({"x": [*map(str, range(20)), stray]}))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "0", "1.0", "?"], [1, 0, 1, None]),
        (["0.5", "2.0"], [0.5, 2.0]),
        (["0.5", "2"], ["0.5", "2"]),
        (["(1)", "(2)", "+3"], ["(1)", "(2)", "+3"]),
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["250", "250.0", "250.00"], ["250", "250.0", "250.00"]),
        (["1E3", "1000", "2", "1000"], [1000, 1000, 2, 1000]),
        (["Yes", "yes ", "yes", "None"], ["yes", "yes", "yes", "None"]),
        (["caf\u00e9", "cafe\u0301", "caf\u00e9"], ["caf\u00e9"] * 3),
        (["007", "12"], ["007", "12"]),
        (["1.1", "1.10", "x"], ["1.1", "1.10", "x"]),
        (["01", "1"], ["01", "1"]),
    ],
)
def test_labels_are_read_as_people_mean_them(cells, expected):
    assert [repr(label) for label in as_target(pd.Series(cells))] == [repr(label) for label in expected]


def test_refitting_keeps_each_columns_kind():
    table = pd.DataFrame({"doors": ["2", "2", "4", "4", "more"], "x": ["?", "?", "?", "?", "1"]})
    encoder = TableEncoder().fit(table)
    encoded = encoder.fitted_to(encoder.read(table[:4])).transform(table)
    assert encoded[-1].tolist() == [0, 0, 1, 0]


def test_a_last_full_stop_and_wide_letters_make_no_new_label():
    assert as_target(pd.Series([">50K", ">50K.", ">50\uff2b", ".", ">50K"])).tolist() == [">50K"] * 3 + [".", ">50K"]
