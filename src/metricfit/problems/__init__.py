"""How each family of metrics trains and decides. Internal: every front end calls ``bind``."""

from metricfit.metrics import ConfusionMetric
from metricfit.metrics._costs import CostMetric
from metricfit.metrics._multiclass import Macro, QuadraticKappa
from metricfit.metrics._ranking import RankingMetric
from metricfit.problems._base import Batch, Decided, Fit, Problem, State, Step
from metricfit.problems._costs import CostProblem
from metricfit.problems._counts import CountsProblem
from metricfit.problems._families import bind, family, register
from metricfit.problems._kappa import KappaProblem
from metricfit.problems._macro import MacroProblem
from metricfit.problems._options import Options
from metricfit.problems._ranking import RankingProblem

__all__ = ["Batch", "Decided", "Fit", "Options", "Problem", "State", "Step", "bind", "family", "register"]

register(CostMetric, CostProblem)
register(ConfusionMetric, CountsProblem)
register(RankingMetric, RankingProblem)
register(Macro, MacroProblem)
register(QuadraticKappa, KappaProblem)
