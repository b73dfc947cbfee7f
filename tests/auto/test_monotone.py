"""``monotone`` holds for every row, even where the data say otherwise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from metricfit import AutoMetricClassifier, load, save
from metricfit.learning.blends import _members
from metricfit.learning.trees import _boosting
from metricfit.tasks._monotone import monotone_of


@pytest.fixture(autouse=True)
def small_members(monkeypatch):
    monkeypatch.setattr(_boosting, "_MAX_ROUNDS", 30)
    monkeypatch.setattr(_members, "_MAX_EPOCHS", 4)
    monkeypatch.setattr(_members, "_FOREST_SIZE", 5)


def loans(n_rows, seed=0):
    """Debt would make a contrast with the loan, and years a code. Each column of interest has a turn in it."""
    rng = np.random.default_rng(seed)
    loan, years, late = rng.normal(size=n_rows), rng.integers(12, size=n_rows), rng.random(n_rows) < 0.3
    debt, branch = loan + rng.normal(size=n_rows) / 2, rng.choice(list("abc"), n_rows)
    risk = debt + 2 * np.sin(4 * debt) - years / 3 + 2 * (years % 2) + late * np.where(branch == "a", -2, 2) + loan
    X = pd.DataFrame({"loan": loan, "debt": debt, "years": years, "late": late, "branch": branch})
    X.loc[::10, "debt"] = np.nan
    return X, np.where(risk + rng.logistic(size=n_rows) / 2 > 0, "bad", "good")


@pytest.mark.parametrize("positive", ["bad", "good"])
def test_no_row_moves_the_other_way_with_every_member_in_the_blend(positive, monkeypatch, tmp_path):
    def equal_weights(scores, *rows):
        return np.ones(len(scores)), np.ones(len(scores)), np.zeros(1)

    monkeypatch.setattr("metricfit.estimators.auto._classifier.fit_blend", equal_weights)
    monkeypatch.setattr(_members, "_MANY_ROWS", 0)
    monkeypatch.setattr(_members, "_MANY_KEYS", 1)
    up = 1 if positive == "bad" else -1
    signs, X = {"debt": up, "years": -up, "late": up}, loans(30, 1)[0]
    save(AutoMetricClassifier("f1", monotone=signs, pos_label=positive, cv=2).fit(*loans(600)), tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.monotone == signs
    assert len(model._scorer.blend.parts) == len(_members.MEMBERS)
    grids = {"debt": [-1e9, *np.linspace(-3, 3, 40), 1e9], "years": range(13, -2, -1), "late": [False, True]}
    for name, grid in grids.items():
        moved = pd.concat([X.assign(**{name: value}) for value in grid])
        bad = model.predict_proba(moved)[:, 0].reshape(len(grid), -1)
        assert np.diff(bad, axis=0).min() > -1e-9
        assert np.mean(bad[-1] - bad[0]) > 0.005


def test_an_arrays_column_goes_by_position_and_may_be_the_only_one():
    X = np.linspace(-3, 3, 300)[:, None]
    y = (X[:, 0] > 1) | (abs(X[:, 0] + 1) < 0.3)
    assert_array_equal(AutoMetricClassifier(monotone={0: 1}, cv=2).fit(X, y).predict([[-1], [0], [2]]), [0, 0, 1])


@pytest.mark.parametrize(
    ("monotone", "change", "message"),
    [
        ({"dept": 1}, None, "names the column 'dept'.* Did you mean 'debt'"),
        ({"branch": 1}, None, "'branch', which holds categories"),
        ({"day": 1}, lambda X, y: (X.assign(day=pd.to_datetime(X["years"], unit="D")), y), "'day', which holds dates"),
        ({"debt": "+"}, None, "gives 'debt' the value '\\+'"),
        ({"debt": 1, "Debt": -1}, None, "twice"),
        ([1, 0, 0, 0, 0], None, "pass a dict"),
        ({"debt": 1}, lambda X, y: (X, np.arange(len(y)) % 3), "there are 3 classes"),
        ({2: 1}, lambda X, y: (X.iloc[:, :2].to_numpy(), y), "pass 0 to 1"),
        ({0: 1}, lambda X, y: (sparse.csr_array(X[["loan"]].to_numpy()), y), "sparse"),
    ],
)
def test_what_has_no_meaning_is_refused(monotone, change, message):
    with pytest.raises(ValueError, match=message):
        AutoMetricClassifier(monotone=monotone).fit(*(change(*loans(60)) if change else loans(60)))


def test_a_pickle_from_before_the_parameter_has_none():
    model = AutoMetricClassifier()
    del model.monotone
    assert pickle.loads(pickle.dumps(model)).get_params()["monotone"] is None


def test_the_flag_is_read_or_refused():
    assert monotone_of(["debt=+", "a=b = -"]) == {"debt": 1, "a=b": -1}
    assert monotone_of([]) is None
    for items in (["debt"], ["=+"], ["debt=up"], ["debt=+", "debt=-"]):
        with pytest.raises(ValueError, match="--monotone"):
            monotone_of(items)
