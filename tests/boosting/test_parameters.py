"""What ``params`` does, and what it refuses."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import binary_data

from metricfit import load, save
from metricfit.boosting import BoostedMetricClassifier
from metricfit.metrics import get

FEATURES, Y = binary_data()
X = pd.DataFrame(FEATURES[:, :3], columns=["a", "b", "c"])


def fit(params, backend="lightgbm", metric="f1", **options):
    options = {"n_estimators": 10, "cv": 2, "smoothing": 1, "n_jobs": 1} | options
    return BoostedMetricClassifier(metric, backend=backend, params=params, **options).fit(X, Y)


@pytest.mark.parametrize(
    ("backend", "alias", "name", "value"),
    [
        ("lightgbm", "eta", "learning_rate", 0.5),
        ("lightgbm", "min_samples_leaf", "min_data_in_leaf", 40),
        ("lightgbm", "random_state", "seed", 3),
        ("lightgbm", "num_round", "n_estimators", 3),
        ("xgboost", "eta", "learning_rate", 0.5),
        ("xgboost", "random_state", "seed", 3),
        ("xgboost", "num_boost_round", "n_estimators", 3),
    ],
)
def test_an_alias_acts_as_its_main_name(backend, alias, name, value):
    bagging = {"subsample": 0.5} | ({"bagging_freq": 1} if backend == "lightgbm" else {})
    plain, aliased, named = (
        fit(bagging | params, backend).decision_function(X) for params in ({}, {alias: value}, {name: value})
    )
    assert_array_equal(aliased, named)
    assert not np.allclose(aliased, plain)


@pytest.mark.parametrize(
    ("backend", "params", "message"),
    [
        ("lightgbm", {"num_leafs": 2}, "no such parameter.* Did you mean 'num_leaf'"),
        ("lightgbm", {"neg_bagging_fraction": 0.2, "bagging_freq": 1}, "balances the classes"),
        ("lightgbm", {"subsample": 0.5}, "needs bagging_freq"),
        ("lightgbm", {"drop_rate": 0.5}, "needs boosting='dart'"),
        ("lightgbm", {"alpha": 2}, "reg_alpha"),
        ("lightgbm", {"ignore_column": "0"}, "own files"),
        ("xgboost", {"booster": "gblinear", "max_depth": 2}, "no such parameter"),
        ("lightgbm", {"is_unbalance": True}, "balances the classes"),
        ("lightgbm", {"eta": 0.1, "shrinkage_rate": 0.5}, "already set it"),
        ("xgboost", {"scale_pos_weight": 20}, "balances the classes"),
        ("xgboost", {"objective": "binary:logistic"}, "gives the loss"),
        ("xgboost", {"max_dept": 2}, "Did you mean 'max_depth'"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_parameter_without_effect_is_refused(backend, params, message):
    with pytest.raises(ValueError, match=message):
        fit(params, backend)


@pytest.mark.parametrize("backend", ["lightgbm", "xgboost"])
def test_constraints_may_number_the_columns_of_an_array(backend):
    model = BoostedMetricClassifier(backend=backend, n_estimators=10, cv=2, smoothing=1, n_jobs=1)
    by_number, in_full = (
        model.set_params(params={"monotone_constraints": signs}).fit(X.to_numpy(), Y).decision_function(X.to_numpy())
        for signs in ({0: -1}, (-1, 0, 0))
    )
    assert_array_equal(by_number, in_full)
    with pytest.raises(ValueError, match="names the column 3, but X has 3 columns"):
        model.set_params(params={"monotone_constraints": {3: 1}}).fit(X.to_numpy(), Y)


@pytest.mark.parametrize("backend", ["lightgbm", "xgboost"])
@pytest.mark.parametrize(("metric", "pos_label"), [("f1", 0), ("f1", 1), ("roc_auc", 0), ("accuracy", 0)])
def test_monotone_constraints_act_on_the_second_class(backend, metric, pos_label):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
    y = (frame["a"] - frame["b"] + rng.normal(size=400) > 0) * 1
    params = {"monotone_constraints": {"a": 1, "b": -1}}
    options = {"n_estimators": 10, "cv": 2, "smoothing": 1, "pos_label": pos_label}
    model = BoostedMetricClassifier(metric, backend=backend, params=params, **options).fit(frame, y)
    line = np.linspace(-2, 2, 50)
    scores = model.decision_function(pd.DataFrame({"a": line, "b": -line}))
    assert (np.diff(scores) >= 0).all()
    assert scores[0] < 0 < scores[-1]


@pytest.mark.parametrize(
    ("backend", "params"),
    [
        ("lightgbm", {"boosting_type": "dart", "drop_rate": 0.5}),
        ("lightgbm", {"force_row_wise": True, "interaction_constraints": [["a", "b"], ["c"]]}),
        ("xgboost", {"booster": "dart", "rate_drop": 0.5}),
        ("xgboost", {"booster": "gblinear"}),
        ("xgboost", {"interaction_constraints": [["a", "b"], ["c"]]}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_held_out_scores_are_those_of_the_saved_boosters(backend, params, tmp_path):
    train, test = np.split(np.arange(len(Y)), 2)
    metric = "precision given recall >= 0.7"
    save(fit(params, backend, metric, cv=[(train, test)], n_estimators=50, early_stopping_rounds=20), tmp_path / "m")
    model = load(tmp_path / "m")
    recall = get("recall")(Y[test], model.predict(X.iloc[test]))
    assert model.constraints_[0]["value"] == pytest.approx(recall)
    assert 0.7 <= recall < 0.9


def test_a_column_that_params_names_must_exist():
    with pytest.raises(ValueError, match="names the column 'd', but X has 'a', 'b', 'c'"):
        fit({"monotone_constraints": {"d": 1}})


def test_the_public_boosters_add_up_to_the_score():
    model = fit({"max_depth": 3}, pos_label=0)
    assert [type(booster) for booster in model.boosters_] == [lightgbm.Booster] * 2
    shap_values = np.mean([one.predict(model.encode(X), pred_contrib=True) for one in model.boosters_], axis=0)
    assert_allclose(np.corrcoef(shap_values.sum(axis=1), model.decision_function(X))[0, 1], 1)


def test_a_library_that_cannot_load_gets_a_remedy(monkeypatch):
    def fail(name):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr("metricfit._checks.importlib.import_module", fail)
    with pytest.raises(ImportError, match="libgomp.so.1.* It needs OpenMP: (run|install)"):
        fit(None)
