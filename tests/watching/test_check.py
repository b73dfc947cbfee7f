import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from watching_support import blobs, loans

from metricfit import MetricClassifier, MetricDecision

FAULTS = {
    "is empty": lambda X: X.assign(debt=np.nan),
    "another unit": lambda X: X.assign(amount=100 * X["amount"]),
    "usual size is 0.3": lambda X: X.assign(debt=X["debt"] / 100),
    "holds -999": lambda X: X.fillna(-999),
    "never saw": lambda X: X.assign(job="code " + X["job"]),
}


@pytest.fixture(params=["wrapped", "boosted"])
def model(request):
    return request.getfixturevalue(request.param)


def test_rows_like_those_of_training_are_unchanged_and_their_metric_is_foreseen(model):
    for seed, n_rows in enumerate([150, 1000, 30_000], 1):
        X, y = loans(n_rows, seed)
        found = model.check(X)
        assert found.verdict == "unchanged"
        assert not found.columns["moved"].any()
    assert found.estimate == pytest.approx(f1_score(y, model.predict(X)), abs=0.03)
    assert found.prevalence == pytest.approx(0.2, abs=0.02)
    assert model.check(X[:20]).verdict == "too few rows"


def test_the_column_that_moved_is_named(model):
    X, _ = loans(1000, 1)
    found = model.check(X.assign(debt=X["debt"] + 6))
    assert found.verdict == "columns moved"
    assert found.columns.index[found.columns["moved"]].tolist() == ["debt"]


def test_the_p_value_is_that_of_a_contingency_table(wrapped):
    old, new = loans(4000)[0], loans(500, 3)[0]
    new.loc[new.index[new["job"] == "shop"][:30], "job"] = "office"
    counts = pd.concat([old["job"].value_counts(), new["job"].value_counts()], axis=1)
    expected = chi2_contingency(counts).pvalue * old.shape[1]
    assert wrapped.check(new).columns.loc["job", "p_value"] == pytest.approx(expected)
    assert expected < 1


def test_a_new_base_rate_is_told_from_other_drift(model):
    X, y = loans(3000, 1, rate=0.45)
    found = model.check(X)
    assert found.verdict == "base rate"
    assert found.prevalence == pytest.approx(0.45, abs=0.04)
    assert found.estimate == pytest.approx(f1_score(y, model.predict(X)), abs=0.04)


def test_labels_give_the_real_metric_and_test_the_calibration(wrapped):
    X, y = loans(1000, 1)
    found = wrapped.check(X, y)
    assert (found.estimate, found.prevalence) == pytest.approx((f1_score(y, wrapped.predict(X)), y.mean()))
    assert found.calibration_fits is True
    assert wrapped.check(X, np.where(np.arange(1000) % 5, y, 1)).calibration_fits is False


def test_only_a_constraint_that_needs_no_labels_is_judged_without_them(wrapped):
    model, (X, _) = wrapped.retune("precision given recall >= 0.5 and pp/all <= 0.2"), loans(1000, 1, rate=0.6)
    recall, flagged = model.check(X).constraints
    assert recall["met"] is None
    assert (flagged["value"], flagged["met"]) == (pytest.approx(model.predict(X).mean()), False)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_column_is_named_by_check_and_by_predict(model, fault):
    X = FAULTS[fault](loans(300, 1)[0])
    with pytest.warns(UserWarning, match="broken|new or rare") as warnings:  # noqa: PT031
        found = model.check(X)
        model.predict(X)
    assert (found.verdict, found.estimate) == ("broken", None)
    assert found.columns["fault"].str.contains(fault).sum() == 1
    assert fault in str(warnings[-1].message)


def test_one_kind_of_row_a_small_batch_and_a_column_that_is_not_relied_on_are_not_broken(wrapped):
    X, _ = loans(5000, 1)
    for rows in (
        X[X["job"] == "shop"],
        X.nlargest(50, "amount"),
        X[X["debt"].isna()][:8],
        X.assign(noise=np.nan),
        X.assign(job="farm"),
    ):
        assert wrapped.check(rows).verdict != "broken"
        wrapped.predict(rows)


def test_a_counter_runs_on_without_alarm():
    X, y = blobs(3000, [0.5, 0.5])
    X[:, 3] = np.arange(3000) / 1000
    model = MetricClassifier().fit(X[:1000], y[:1000])
    assert model.check(X[2000:] * [1, 1, 1, 100]).verdict == "unchanged"


def test_the_profile_survives_a_pickle_and_holds_no_cell():
    X, y = blobs(501, [0.5, 0.5])
    model = MetricDecision(LogisticRegression(), cv=2).fit(X, y)
    stored = pickle.dumps(model)
    assert not any(cell.tobytes() in stored or cell.tobytes()[::-1] in stored for cell in X.ravel())
    pd.testing.assert_frame_equal(pickle.loads(stored).check(X + 1).columns, model.check(X + 1).columns)


def test_class_weights_are_not_taken_for_a_new_base_rate():
    model = MetricClassifier(class_weight="balanced").fit(*blobs(3000, [0.85, 0.15]))
    found = model.check(*blobs(2000, [0.85, 0.15], 1))
    assert (found.verdict, found.calibration_fits) == ("unchanged", True)
    assert model.check(blobs(2000, [0.85, 0.15], 1)[0]).prevalence == pytest.approx(0.15, abs=0.02)
