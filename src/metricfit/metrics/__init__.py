"""What a model is judged on. Wherever a ``metric`` is taken, a string or one of these objects will do."""

from metricfit.metrics import _functions, _multiclass, _ndcg, _ranking, _spans  # noqa: F401  (they register metrics)
from metricfit.metrics._base import Metric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._cost_matrix import CostMatrix
from metricfit.metrics._costs import Abstain, Ordinal, Taxonomy
from metricfit.metrics._decision_cost import DecisionCost
from metricfit.metrics._lookup import get
from metricfit.metrics._outputs import PerOutput

__all__ = [
    "Abstain",
    "ConfusionMetric",
    "CostMatrix",
    "DecisionCost",
    "Metric",
    "Ordinal",
    "PerOutput",
    "Taxonomy",
    "get",
]
