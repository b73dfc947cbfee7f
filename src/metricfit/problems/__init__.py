"""How each family of metrics trains and decides. Internal: every front end calls ``bind``."""

from metricfit.metrics import ConfusionMetric
from metricfit.metrics._class_metric import ClassMetric
from metricfit.metrics._costs import CostMetric
from metricfit.metrics._functions import FunctionMetric
from metricfit.metrics._multiclass import QuadraticKappa
from metricfit.metrics._probabilities import ProbabilityMetric
from metricfit.metrics._ranking import RankingMetric
from metricfit.problems._base import Batch, Decided, Fit, Problem, State, Step
from metricfit.problems._classes import ClassesProblem
from metricfit.problems._costs import CostProblem
from metricfit.problems._counts import CountsProblem
from metricfit.problems._families import bind, family, register
from metricfit.problems._kappa import KappaProblem
from metricfit.problems._likelihood import LikelihoodProblem
from metricfit.problems._options import Options
from metricfit.problems._ranking import RankingProblem

__all__ = ["Batch", "Decided", "Fit", "Options", "Problem", "State", "Step", "bind", "family", "register"]

register(CostMetric, CostProblem)
register(ConfusionMetric, CountsProblem)
register(RankingMetric, RankingProblem)
register(ClassMetric, ClassesProblem)
register(ProbabilityMetric, LikelihoodProblem)
register(FunctionMetric, LikelihoodProblem)
register(QuadraticKappa, KappaProblem)
