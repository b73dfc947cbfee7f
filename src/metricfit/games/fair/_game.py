"""The fair log-loss game (Rezaei, Fathony, Memarrast and Ziebart, 2020), for any number of groups.

A row with score z, in a group with multiplier c, plays

    min_P max_Q  -Q log P - (1 - Q) log(1 - P) + (Q - y) z + c P

and the multipliers are those that keep the groups' means of P within the tolerance of each other.
See https://arxiv.org/abs/1903.03910.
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
    """Return the floor and the cap that each multiplier puts on the predictor's probability."""
    return 1 + 1 / np.minimum(multipliers, -1), 1 / np.maximum(multipliers, 1)


def strategies(proba: Floats, multipliers: Floats) -> tuple[Floats, Floats]:
    """Return the predictor's and the adversary's probability of a positive, given each row's logistic one."""
    predictor = np.clip(proba, *limits(multipliers))
    adversary = np.where(predictor == proba, proba + multipliers * proba * (1 - proba), proba > predictor)
    return predictor, np.clip(adversary, 0, 1)


def fair_probabilities(scores: Floats, multipliers: Floats) -> Floats:
    """Return the predictor's probability of a positive, given each row's multiplier if negative and if positive.

    The true label is unknown, so the two cases are mixed by the probability q that the adversary reproduces:
    ``q = q Q1 + (1 - q) Q0``. Where Q1 = 1 and Q0 = 0 every q does, and the sigmoid of the score is taken.
    """
    proba = expit(scores)
    (p0, q0), (p1, q1) = (strategies(proba, column) for column in multipliers.T)
    total = 1 - q1 + q0
    return p0 + np.divide(q0, total, out=proba, where=total > 0) * (p1 - p0)


class FairGame:
    """The training rows, sorted into *cells*: for each rate of the criterion, the rows of each group.

    Multipliers have shape (n_rates, n_groups). Every cell must have a row, and every row a weight above 0.
    """

    def __init__(
        self, criterion: str, tolerance: float, positive: Array, groups: Ints, n_groups: int, sample_weight: Floats
    ) -> None:
        self.criterion = criterion
        self.rates = CRITERIA[criterion]
        self.groups = groups
        self.tolerance = min(tolerance, 1.0)
        self.positive = positive
        self.sample_weight = sample_weight
        self._unweighted = np.ptp(sample_weight) == 0
        # Rows that no rate counts share a last cell, whose multiplier is 0.
        n_cells = self.n_cells = len(self.rates) * n_groups
        self.cells = np.full(len(groups), n_cells)
        for number, labels in enumerate(self.rates):
            self.cells = np.where(np.isin(positive, labels), number * n_groups + groups, self.cells)
        self.sizes = self.totals(sample_weight)
        self._starts = starts_of(np.bincount(self.cells)[:n_cells])
        self._members = np.split(np.argsort(self.cells, kind="stable"), self._starts[1:])[:n_cells]

    def of_rows(self, rows: Ints) -> "FairGame":
        own = self.positive[rows], self.groups[rows], self.sizes.shape[1], self.sample_weight[rows]
        return FairGame(self.criterion, self.tolerance, *own)

    def totals(self, values: Floats) -> Array:
        """Sum a value over the rows of each cell."""
        return np.bincount(self.cells, values)[: self.n_cells].reshape(len(self.rates), -1)

    def by_row(self, values: Floats) -> Floats:
        """Give each row the value of its cell, or 0 if it is in none."""
        return np.append(values, 0.0)[self.cells]

    def by_label(self, multipliers: Floats) -> Floats:
        """Return each group's multiplier for a negative row and for a positive row."""
        table = np.zeros((multipliers.shape[1], 2))
        for labels, of_rate in zip(self.rates, multipliers, strict=True):
            table[:, labels] = of_rate[:, None]
        return table

    def multipliers(self, proba: Floats, anchors: Floats, softness: float) -> Floats:
        """Solve for the multipliers, which pay ``softness / 2`` a row for their squared distance from ``anchors``."""
        ranked, cum_weight, cum_proba = np.empty((3, self._starts[-1]))
        for rows, start, size in zip(self._members, self._starts, self.sizes.flat, strict=False):
            cell = slice(start, start + len(rows))
            unsorted = proba[rows]
            weight = self.sample_weight[rows if self._unweighted else rows[np.argsort(unsorted)]] / size
            ranked[cell] = np.sort(unsorted)
            cum_weight[cell], cum_proba[cell] = np.cumsum(weight), np.cumsum(weight * ranked[cell])
        multipliers = np.empty(self.sizes.shape)
        for rate, sizes in enumerate(self.sizes):
            starts = self._starts[rate * len(sizes) :]
            multipliers[rate] = balance(
                ranked, cum_weight, cum_proba, starts, sizes, self.tolerance, anchors[rate], softness
            )
        return multipliers


@dataclass
class FairLoss:
    """The game's loss as an augmented Lagrangian: the multipliers pay a proximal term for leaving ``anchors``.

    ``softness`` is the reciprocal of the usual penalty parameter. The term rounds off the kinks that the loss has where
    rates agree without truncation. It can only lower the loss, and changes nothing at a minimum whose multipliers are
    the anchors.
    """

    game: FairGame
    anchors: Floats
    softness: float
    n_outputs: int = 1
    temperature: float = 1.0

    def multipliers(self, scores: Floats) -> Floats:
        return self.game.multipliers(expit(scores[:, 0]), self.anchors, self.softness)

    def evaluate(self, scores: Floats, temperature: float) -> Evaluation:
        game = self.game
        z = scores[:, 0]
        proba = expit(z)
        cell_multipliers = game.multipliers(proba, self.anchors, self.softness)
        multipliers = game.by_row(cell_multipliers)
        predictor, adversary = strategies(proba, multipliers)
        truncated = np.flatnonzero(predictor != proba)
        losses = np.maximum(z, 0) - game.positive * z - np.log(np.maximum(proba, 1 - proba))
        losses[truncated] = (
            np.log(np.abs(multipliers[truncated])) + (adversary[truncated] - game.positive[truncated]) * z[truncated]
        )
        # At their maximum, the multipliers' terms (c P, less the tolerance and the proximal term) come to this.
        proximal = 0.5 * self.softness * float(np.vdot(game.sizes, cell_multipliers**2 - self.anchors**2))
        return Evaluation(
            loss=float(game.sample_weight @ losses) + proximal,
            gap=0.0,
            gradient=(game.sample_weight * (adversary - game.positive))[:, None],
            entropy=lambda: 0.0,
            curvature=lambda: self._curvature(proba, cell_multipliers, truncated),
        )

    def _curvature(self, proba: Floats, cell_multipliers: Floats, truncated: Ints) -> Curvature:
        """Return the Hessian: each row's own curvature, plus a low-rank part from the multipliers.

        A cell's multiplier follows its rate by the factor ``gain``, less a common shift that keeps their sum.
        """
        game = self.game
        multipliers = self.game.by_row(cell_multipliers)
        slopes = game.sample_weight * proba * (1 - proba)
        sensitivity = np.zeros(len(proba))
        slopes[truncated] = 0.0
        sensitivity[truncated] = game.sample_weight[truncated] / multipliers[truncated] ** 2
        gain = ((cell_multipliers != 0) | (game.tolerance == 0)) / (
            game.totals(sensitivity) + self.softness * game.sizes
        )
        shift = game.sizes * gain
        shift /= np.sqrt((game.sizes * shift).sum(axis=1, keepdims=True) + 1e-300)
        entries = np.column_stack([game.by_row(np.sqrt(gain)), game.by_row(shift)]) * slopes[:, None]
        cells = np.minimum(game.cells, game.n_cells - 1)
        factor_rows = np.column_stack([cells, game.n_cells + cells // cell_multipliers.shape[1]])
        signs = np.append(np.ones(game.n_cells), np.full(len(cell_multipliers), -1.0))
        starts = np.arange(0, entries.size + 1, 2)
        factors = sparse.csc_array((entries.ravel(), factor_rows.ravel(), starts), shape=(len(signs), len(proba)))
        return Curvature((slopes * (1 + multipliers * (1 - 2 * proba)))[:, None], factors, signs)
