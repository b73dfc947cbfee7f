"""The metrics of many classes and of probabilities, from the command line."""

import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_iris

from metricfit import load
from metricfit.cli import main
from metricfit.metrics import get


@pytest.mark.parametrize("metric", ["matthews_corrcoef", "log_loss"])
def test_fit_and_evaluate_report_the_metric(metric, tmp_path):
    X, y = load_iris(return_X_y=True)
    table, data, saved = pd.DataFrame(X, columns=list("abcd")), str(tmp_path / "iris.csv"), str(tmp_path / "m")
    table.assign(kind=y).to_csv(data, index=False)
    fitted = CliRunner().invoke(main, ["fit", data, "--target", "kind", "--metric", metric, "-C", "1", "-o", saved])
    assert fitted.exit_code == 0, fitted.output
    value = abs(get(metric).scorer(load(saved), table, y))
    assert f"{value:.4f}" in CliRunner().invoke(main, ["evaluate", saved, data]).output
