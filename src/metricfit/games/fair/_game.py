"""The fair log-loss game (Rezaei, Fathony, Memarrast and Ziebart, 2020), for any number of groups.

A row with score z, in a group with multiplier c, plays

    min_P max_Q  -Q log P - (1 - Q) log(1 - P) + (Q - y) z + c P

and the multipliers are those that keep the groups' means of P within the tolerance of each other.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from metricfit._checks import Array, Floats, Ints
from metricfit.games._losses import Curvature, Evaluation
from metricfit.games._runs import starts_of
from metricfit.games.fair._kernels import balance

# For each criterion, the rates that must agree, each as the true labels of the rows that it averages over.
CRITERIA = {
    "demographic_parity": ((0, 1),),
    "equal_opportunity": ((1,),),
    "equalized_odds": ((1,), (0,)),
}
# A softness at which the constraints hold up to rounding.
RIGID = 1e-14


def limits(multipliers: Floats) -> tuple[Floats, Floats]:
    """Return the floor and the cap that each multiplier puts on the predictor's chance."""
    return 1 + 1 / np.minimum(multipliers, -1), 1 / np.maximum(multipliers, 1)


def strategies(chances: Floats, multipliers: Floats) -> tuple[Floats, Floats]:
    """Return the predictor's and the adversary's chance of a positive, given the sigmoid of each row's score."""
    predictor = np.clip(chances, *limits(multipliers))
    adversary = np.where(predictor == chances, chances + multipliers * chances * (1 - chances), chances > predictor)
    return predictor, np.clip(adversary, 0, 1)


def fair_probabilities(scores: Floats, multipliers: Floats) -> Floats:
    """Return the predictor's chance of a positive, given each row's multiplier if negative and if positive.

    The true label is unknown, so the two cases are mixed by the chance q that the adversary reproduces:
    ``q = q Q1 + (1 - q) Q0``. Where Q1 = 1 and Q0 = 0 every q does, and the sigmoid of the score is taken.
    """
    chances = expit(scores)
    (p0, q0), (p1, q1) = (strategies(chances, column) for column in multipliers.T)
    total = 1 - q1 + q0
    return p0 + np.divide(q0, total, out=chances, where=total > 0) * (p1 - p0)


class FairGame:
    """The training rows, sorted into *cells*: for each rate of the criterion, the rows of each group.

    Multipliers have shape (n_rates, n_groups). Every cell must have a row, and every row a weight above 0.
    """

    def __init__(
        self, criterion: str, tolerance: float, positive: Array, groups: Ints, n_groups: int, weights: Floats
    ) -> None:
        self.rates, self.tolerance = CRITERIA[criterion], min(tolerance, 1.0)
        self.positive, self.weights, self._unweighted = positive, weights, np.ptp(weights) == 0
        # Rows that no rate counts share a last cell, whose multiplier is 0.
        n_cells = self.n_cells = len(self.rates) * n_groups
        self.cells = np.full(len(groups), n_cells)
        for number, labels in enumerate(self.rates):
            self.cells = np.where(np.isin(positive, labels), number * n_groups + groups, self.cells)
        self.sizes = self.totals(weights)
        self._starts = starts_of(np.bincount(self.cells)[:n_cells])
        self._members = np.split(np.argsort(self.cells, kind="stable"), self._starts[1:])[:n_cells]

    def totals(self, values: Floats) -> Array:
        """Sum a value over the rows of each cell."""
        return np.bincount(self.cells, values)[: self.n_cells].reshape(len(self.rates), -1)

    def by_row(self, values: Floats) -> Floats:
        """Give each row the value of its cell, or 0 if it is in none."""
        return np.append(values, 0.0)[self.cells]

    def by_label(self, multipliers: Floats) -> Floats:
        """Return each group's multiplier for a negative row and for a positive row."""
        table = np.zeros((multipliers.shape[1], 2))
        for labels, found in zip(self.rates, multipliers, strict=True):
            table[:, labels] = found[:, None]
        return table

    def multipliers(self, chances: Floats, anchors: Floats, softness: float) -> Floats:
        """Solve for the multipliers, which pay ``softness / 2`` a row for their squared distance from ``anchors``."""
        ranked, shares, sums = np.empty((3, self._starts[-1]))
        for rows, start, size in zip(self._members, self._starts, self.sizes.flat, strict=False):
            place, own = slice(start, start + len(rows)), chances[rows]
            weights = self.weights[rows if self._unweighted else rows[np.argsort(own)]] / size
            ranked[place] = np.sort(own)
            shares[place], sums[place] = np.cumsum(weights), np.cumsum(weights * ranked[place])
        found = np.empty(self.sizes.shape)
        for rate, sizes in enumerate(self.sizes):
            starts = self._starts[rate * len(sizes) :]
            found[rate] = balance(ranked, shares, sums, starts, sizes, self.tolerance, anchors[rate], softness)
        return found


@dataclass
class FairLoss:
    """The game's loss, with the multipliers tied softly to ``anchors``.

    The tie rounds off the kinks that the loss has where rates agree without truncation. It can only lower the loss,
    and changes nothing at a minimum whose multipliers are the anchors.
    """

    game: FairGame
    anchors: Floats
    softness: float
    n_outputs: int = 1
    temperature: float = 1.0

    def multipliers(self, scores: Floats) -> Floats:
        return self.game.multipliers(expit(scores[:, 0]), self.anchors, self.softness)

    def evaluate(self, scores: Floats, temperature: float) -> Evaluation:
        game, z = self.game, scores[:, 0]
        chances = expit(z)
        found = game.multipliers(chances, self.anchors, self.softness)
        multipliers = game.by_row(found)
        predictor, adversary = strategies(chances, multipliers)
        cut = np.flatnonzero(predictor != chances)
        losses = np.maximum(z, 0) - game.positive * z - np.log(np.maximum(chances, 1 - chances))
        losses[cut] = np.log(np.abs(multipliers[cut])) + (adversary[cut] - game.positive[cut]) * z[cut]
        # The terms in the multipliers, c P less the tolerance and the tie, come to this at their maximum.
        tie = 0.5 * self.softness * float(np.vdot(game.sizes, found**2 - self.anchors**2))
        return Evaluation(
            loss=float(game.weights @ losses) + tie,
            gap=0.0,
            gradient=(game.weights * (adversary - game.positive))[:, None],
            entropy=lambda: 0.0,
            curvature=lambda: self._curvature(chances, found, cut),
        )

    def _curvature(self, chances: Floats, found: Floats, cut: Ints) -> Curvature:
        """Besides each row's own bend, a cell's multiplier follows its rate, less a common shift that keeps the sum."""
        game, multipliers = self.game, self.game.by_row(found)
        slopes, give = game.weights * chances * (1 - chances), np.zeros(len(chances))
        slopes[cut], give[cut] = 0.0, game.weights[cut] / multipliers[cut] ** 2
        stiffness = ((found != 0) | (game.tolerance == 0)) / (game.totals(give) + self.softness * game.sizes)
        shift = game.sizes * stiffness
        shift /= np.sqrt((game.sizes * shift).sum(axis=1, keepdims=True) + 1e-300)
        entries = np.column_stack([game.by_row(np.sqrt(stiffness)), game.by_row(shift)]) * slopes[:, None]
        cells = np.minimum(game.cells, game.n_cells - 1)
        places = np.column_stack([cells, game.n_cells + cells // found.shape[1]])
        signs = np.append(np.ones(game.n_cells), np.full(len(found), -1.0))
        starts = np.arange(0, entries.size + 1, 2)
        factors = sparse.csc_array((entries.ravel(), places.ravel(), starts), shape=(len(signs), len(chances)))
        return Curvature((slopes * (1 + multipliers * (1 - 2 * chances)))[:, None], factors, signs)
