"""The members that a blend kept, and their joint score."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from metricfit._checks import Floats
from metricfit.model._features import Features
from metricfit.model._scorers import Model
from metricfit.model._views import Views

# A view may be many times the size of its features, so rows are scored in pieces.
_PIECE = 20_000


class Part(NamedTuple):
    """A member adds ``coef`` times the mean score of its models, which take the named view."""

    view: str
    coef: float
    models: list[Model]


Part.__module__ = "metricfit.pickled"


@dataclass(frozen=True)
class Ensemble:
    __module__ = "metricfit.pickled"

    views: Views
    parts: list[Part]
    intercept: Floats

    def with_models(self, models: list[list[Model]]) -> Self:
        return replace(self, parts=[part._replace(models=own) for part, own in zip(self.parts, models, strict=True)])

    def scores(self, features: Features, n_threads: int, fold: int | None = None) -> Floats:
        """Return the blended scores of all the models, or of one fold's."""
        scores = np.tile(self.intercept, (features.n_rows, 1))
        for start in range(0, features.n_rows, _PIECE):
            rows = slice(start, start + _PIECE)
            piece = features.of_rows(rows)
            inputs = {view: getattr(self.views, view)(piece) for view in {part.view for part in self.parts}}
            for view, coef, models in self.parts:
                used = models if fold is None else [models[fold]]
                scores[rows] += coef / len(used) * sum(model.scores(inputs[view], n_threads) for model in used)
        return scores
