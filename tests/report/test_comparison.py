import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import binary_data, multiclass_data

from metricfit.metrics import Abstain, CostMatrix, get
from metricfit.report import compare
from metricfit.report._comparison import OURS, RIVAL, USUAL


@pytest.mark.parametrize(("metric", "k"), [("f2", 2), ("roc_auc", 2), (Abstain(0.2, -1), 3), ("qwk", 3)], ids=str)
def test_the_table_is_cross_validation_with_paired_errors(metric, k, tmp_path):
    X, y = binary_data(150) if k == 2 else multiclass_data(150, k)
    result, sign = compare(X, y, metric, cv=KFold(3)), 1 if get(metric).greater_is_better else -1
    usual = sign * cross_val_score(LogisticRegression(), X, y, cv=KFold(3), scoring=get(metric).scorer)
    assert result.folds[USUAL].to_numpy() == pytest.approx(usual)
    leads = sign * (result.folds[OURS] - result.folds[RIVAL])
    assert result.table.loc[OURS, "lead"] == pytest.approx(leads.mean())
    assert result.table.loc[OURS, "standard_error"] == pytest.approx(leads.std() * np.sqrt(1 / 3 + 1 / 2))
    result.save_html(tmp_path / "page.html")
    assert ("<svg" in (tmp_path / "page.html").read_text()) == (metric == "f2")


def test_constraints_costs_and_raw_columns_are_taken():
    X, y = binary_data(200)
    table = pd.DataFrame({"x": 1e4 * X[:, 0], "side": np.where(X[:, 1] > 0, "a", None)})
    result = compare(table, y, "precision given recall >= 0.9", model="boosted", cv=2)
    assert not result.constraints[USUAL][0]["met"]
    assert "missed on held-out rows by: log loss, usual" in str(result)
    costs = np.where(np.arange(200)[:, None, None] % 2, [[0, 1], [20, 0]], [[0, 20], [1, 0]])
    values = compare(table, y, costs=costs, cv=2).table["value"]
    assert values[USUAL] > 1.5 * values[OURS]


def test_costs_may_name_columns_and_actions_of_their_own(tmp_path):
    X, y = binary_data(200)
    table = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "amount": np.resize([0.5, 20.5], 200)})
    metric = CostMatrix(pd.DataFrame([[0, 1], ["amount", 1]], [0, 1], ["wait", "call"]))
    result = compare(table, y, metric, cv=KFold(2))
    calls = cross_val_predict(make_pipeline(StandardScaler(), LogisticRegression()), table, y, cv=KFold(2))
    assert result.table.loc[USUAL, "value"] == pytest.approx(np.where(calls, 1, y * table["amount"]).mean())
    assert result.table.loc[OURS, "value"] < result.table.loc[USUAL, "value"]
    result.save_html(tmp_path / "page.html")
    assert "<th>call</th>" in (tmp_path / "page.html").read_text()


def test_a_metric_of_probabilities_judges_those_of_the_usual_model():
    X, y = binary_data(150)
    usual = -cross_val_score(LogisticRegression(), X, y, cv=KFold(3), scoring="neg_log_loss")
    assert compare(X, y, "log_loss", cv=KFold(3)).folds[USUAL].to_numpy() == pytest.approx(usual)


@pytest.mark.parametrize(
    ("cells", "remedy"), [(["01/02/2024", "03/04/2024"], "pandas.to_datetime"), ([*map(str, range(19)), "<5"], "NaN")]
)
def test_a_python_caller_is_told_of_no_flag(cells, remedy):
    with pytest.raises(ValueError, match=remedy) as refusal:
        compare(pd.DataFrame({"x": np.resize(cells, 20)}), np.arange(20) % 2)
    assert "--" not in str(refusal.value)
