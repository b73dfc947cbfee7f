import pytest
from fair_support import grouped_data
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from metricfit import FairClassifier
from metricfit.report import plot_fairness

X, Y, GROUPS = grouped_data()


def fit(**options):
    return FairClassifier(**options).fit(X, Y, sensitive_features=GROUPS)


def test_the_lines_run_through_each_model_in_order_of_tolerance():
    models, ax = [fit(tolerance=tolerance) for tolerance in (0.2, 0, 0.1)], Figure().subplots()
    assert plot_fairness(models, X, Y, sensitive_features=GROUPS, ax=ax) is ax
    drawn, rounded = ax.lines
    assert_allclose(drawn.get_xdata(), [0, 0.1, 0.2], atol=1e-6)
    assert_allclose(rounded.get_ydata(), [1 - models[k].score(X, Y, sensitive_features=GROUPS) for k in (1, 2, 0)])
    assert ax.get_xlabel() == "violation of demographic parity"


def test_models_must_be_fair_classifiers_of_one_criterion():
    with pytest.raises(ValueError, match="mix the criteria"):
        plot_fairness([fit(), fit(criterion="equalized_odds")], X, Y, sensitive_features=GROUPS)
    with pytest.raises(TypeError, match="one or more fitted"):
        plot_fairness([], X, Y, sensitive_features=GROUPS)
