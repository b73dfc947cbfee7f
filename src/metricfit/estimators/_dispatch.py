"""Which trainer a ``MetricClassifier``'s parameters call for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from metricfit.estimators import _compound, _trainers
from metricfit.estimators._trainers import Trained
from metricfit.estimators._training import Training
from metricfit.estimators.classifier._spaces import Spaces
from metricfit.metrics import ConfusionMetric, Ordinal
from metricfit.metrics._costs import CostMetric
from metricfit.metrics._multiclass import Macro, QuadraticKappa
from metricfit.metrics._ranking import RankingMetric
from metricfit.solvers._result import Settings

_TRAINERS: dict[type, Callable[[Any, Training, Spaces, Settings], Trained]] = {
    CostMetric: _trainers.costs,
    ConfusionMetric: _trainers.fixed_count,
    RankingMetric: _compound.ranking,
    Macro: _compound.macro,
    QuadraticKappa: _compound.kappa,
}


def train(model: Any, data: Training, spaces: Spaces, settings: Settings) -> Trained:
    if model.ordinal_form == "cut_points" and not isinstance(data.metric, Ordinal | QuadraticKappa):
        raise ValueError("ordinal_form='cut_points' needs levels: use 'absolute', 'squared', 'qwk' or an Ordinal.")
    trainer = next(trainer for kind, trainer in _TRAINERS.items() if isinstance(data.metric, kind))
    trainer = _trainers.free_count if model.game == "free_count" else trainer
    trained = trainer(model, data, spaces, replace(settings, guess=spaces.guess))
    spaces.guess = trained.fit.weights
    return trained
