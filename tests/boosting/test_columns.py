"""A column gives the same model, however pandas happens to have typed it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import StratifiedKFold

from metricfit import load, save
from metricfit.boosting import BoostedMetricClassifier

CV = StratifiedKFold(2, shuffle=True, random_state=0)
STORES = pd.Series(np.arange(200) % 5)
DAYS = pd.Series(pd.date_range("2020-01-01", periods=200))


def fit(column, y):
    model = BoostedMetricClassifier("f1", n_estimators=10, cv=CV, smoothing=1, params={"min_data_per_group": 5})
    return model.fit(column.to_frame("x"), y)


@pytest.mark.parametrize("trained", [int, float, str])
@pytest.mark.parametrize("given", [int, float, str, "Int64", "category"])
def test_a_category_is_matched_by_its_value(trained, given):
    y = STORES.isin([1, 3])
    model = fit(STORES.astype(trained).astype("category"), y)
    assert_array_equal(model.predict(STORES.astype(given).to_frame("x")), y)


def test_long_codes_that_a_float_would_merge_stay_apart():
    model = fit(pd.Series([str(10**18 + store) for store in STORES]), STORES == 1)
    with pytest.warns(UserWarning, match="1 value.* of 'x' are new"):
        assert_array_equal(model.encode(pd.DataFrame({"x": [10**18 + 1, 10**18 + 7]})), [[1], [np.nan]])


def test_numbers_with_none_for_a_gap_are_numbers():
    model = fit(pd.Series([None, *range(1, 200)], dtype=object), np.arange(200) > 100)
    assert model.predict(pd.DataFrame({"x": [50.5, 150.5]})).tolist() == [False, True]


SPELLINGS = {
    "times": lambda days: days,
    "zoned": lambda days: days.dt.tz_localize("Asia/Tokyo"),
    "dates": lambda days: days.dt.date,
    "periods": lambda days: days.dt.to_period("D"),
    "words": lambda days: days.dt.strftime("%d %b %Y"),
    "text": lambda days: days.dt.strftime("%Y-%m-%d"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_that_training_never_saw_are_placed_in_time(spelling, tmp_path):
    save(fit(SPELLINGS[spelling](DAYS), np.arange(200) > 100), tmp_path / "m")
    model, new = load(tmp_path / "m"), pd.Series(pd.to_datetime(["2019-01-01", "2021-01-01", None]))
    for respell in SPELLINGS.values():
        assert_array_equal(model.encode(respell(new).to_frame("x")), [[17897], [18628], [np.nan]])
    assert model.predict(new[:2].to_frame("x")).tolist() == [False, True]
    with pytest.raises(ValueError, match="holds dates, but row 0 has 'soon'"):
        model.predict(pd.DataFrame({"x": ["soon"]}))


def test_durations_are_numbers_and_doubtful_dates_are_refused():
    model = fit(DAYS - DAYS[0], np.arange(200) > 100)
    assert_array_equal(model.encode(pd.DataFrame({"x": pd.to_timedelta(["36h"])})), [[1.5]])
    with pytest.raises(ValueError, match="the day or the month first"):
        fit(DAYS[STORES].dt.strftime("%d/%m/%Y"), STORES == 1)


def test_a_small_table_can_learn_from_its_categories():
    X = pd.DataFrame({"ward": list("abcd") * 50})
    assert BoostedMetricClassifier("f2", n_estimators=20, cv=2).fit(X, X["ward"] == "c").score(X, X["ward"] == "c") == 1
