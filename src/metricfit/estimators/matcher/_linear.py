"""A matcher's linear model: its fit, its scores, and its probabilities on held-out rows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._links import HeldOutLinks, link_probabilities
from metricfit.estimators.matcher._candidates import Candidates
from metricfit.games.matching._game import LinkPrices
from metricfit.games.matching._network import Network
from metricfit.learning._ordered_folds import N_FOLDS, folds_of_runs
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers.matching._fit import fit_matching


def choice_scores(candidates: Candidates, coef: Floats, unmatched_score: float) -> Floats:
    """Return the score of each pair, and then of leaving each row unmatched."""
    # Unlike a matrix product, this rounds a pair's score the same way wherever the pair stands.
    scores = np.einsum("ij,j->i", candidates.features, coef)
    unmatched = np.full(candidates.pairs.n_rows, unmatched_score if unmatched_score > -math.inf else 0.0)
    return np.concatenate([scores, unmatched])


class NothingToLearnError(ValueError):
    pass


@dataclass(frozen=True)
class MatchTraining:
    """Examples with each row's true column or -1. If ``partial``, rows and columns may stay unmatched at will."""

    candidates: Candidates
    partners: Ints
    row_weights: Floats
    partial: bool
    temperature: float
    prices: LinkPrices | None = None

    def fit(self, settings: Settings) -> LinearFit:
        pairs = self.candidates.pairs
        with self.candidates.naming_large():
            network = Network(pairs, self.partial)
        if not self.row_weights[network.sizes[network.row_blocks] > 1].any():
            raise NothingToLearnError(
                "Every example has only one way to match as many pairs as possible, so there is nothing to learn "
                "from; add wrong candidates, or examples with rows left unmatched."
            )
        truth = pairs.indicator(self.partners)
        return fit_matching(
            network, self.candidates.features, truth, self.row_weights, self.temperature, settings, self.prices
        )

    def coefficients(self, fit: LinearFit) -> tuple[Floats, float]:
        """Return the coefficients of the features, and the score of staying unmatched."""
        n_features = self.candidates.features.shape[1]
        # Uneven prices shift the scores of all links. Undoing that leaves scores that estimate probabilities.
        shift = 0.0 if self.prices is None else (1 - self.temperature) * (self.prices.miss - self.prices.alarm) / 2
        return fit.weights[0, :n_features], float(fit.weights[0, -1]) - shift if self.partial else -math.inf

    def held_out(self, fit: LinearFit, candidates: Candidates, partners: Ints, row_weights: Floats) -> HeldOutLinks:
        scores = choice_scores(candidates, *self.coefficients(fit))
        with candidates.naming_large():
            probabilities = link_probabilities(candidates.pairs, self.partial, scores, self.temperature)
        return HeldOutLinks(candidates.pairs, probabilities, partners, row_weights, candidates.owners)

    def _of_rows(self, kept: Array) -> "MatchTraining":
        partners = np.where(kept, self.partners, -1)
        candidates = self.candidates.of_rows(kept)
        return replace(self, candidates=candidates, partners=partners, row_weights=self.row_weights * kept)

    def cross_fit(self, settings: Settings) -> list[HeldOutLinks]:
        """Return every row with the probabilities of a model that was fitted without it.

        Whole examples are held out if there are enough. Otherwise rows are, and the rest of their example still
        competes with them for the columns, as it would in a prediction.
        """
        owners = self.candidates.owners
        counted = self.row_weights > 0
        units = owners if len(np.unique(owners[counted])) >= N_FOLDS else np.arange(len(owners))
        usable = np.unique(units[counted])
        parts = []
        for fold in folds_of_runs(len(usable)):
            held = np.isin(units, usable[fold])
            try:
                fit = self._of_rows(~held).fit(settings)
            except NothingToLearnError:
                raise ValueError(
                    "This metric sets its threshold on held-out rows, but without them there is nothing to learn "
                    "from; add examples, or pass X_dev and y_dev."
                ) from None
            test = self._of_rows(np.isin(owners, owners[held]))
            parts.append(self.held_out(fit, test.candidates, test.partners, self.row_weights * held))
        return parts
