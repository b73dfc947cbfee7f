import numpy as np
import pytest
from export_support import assert_agrees, table

from metricfit import MetricRegressor
from metricfit.metrics import DecisionCost

X, SIGNAL = table(300)
NEW, _ = table(200, seed=1)
SOLD = np.round(20 + 3 * SIGNAL)
STOCK = "4*max(outcome - action, 0) + max(action - outcome, 0)"
FINE = "30*(outcome > action) + max(action - outcome, 0)"


@pytest.mark.parametrize(
    ("cost", "kind"),
    [
        ("squared", "auto"),
        (DecisionCost(STOCK, actions="integer", bounds=(18, None)), "boosted"),
        (DecisionCost("income*max(outcome - action, 0) + fee*max(action - outcome, 0)"), "boosted"),
        (DecisionCost(FINE), "linear"),
        (DecisionCost(FINE.replace("30", "fee")), "linear"),
        (DecisionCost(STOCK + " + action/fee", actions={"small": 15, "medium": 22, "large": 30}), "linear"),
    ],
)
def test_a_regressor_agrees(cost, kind):
    old, new = (own.assign(fee=np.random.default_rng(0).uniform(5, 30, len(own))) for own in (X, NEW))
    assert_agrees(MetricRegressor(cost, model=kind, cv=2).fit(old, SOLD), new)
