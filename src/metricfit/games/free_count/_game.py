"""The free-count game: the adversary picks which rows are positive, and how many.

    value = max_Q min_P  E[scores . labels - metric(prediction, labels)]

over distributions Q of labels and P of predictions. The game is that of Fathony and Kolter, "AP-Perf: Incorporating
Generic Performance Metrics in Differentiable Learning" (2020), https://arxiv.org/abs/1912.00965. The simplex method
solves most batches, and an interior point method finishes those on which it stalls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from metricfit._checks import Floats
from metricfit._warnings import warn_unsolved
from metricfit.games._equilibrium import Equilibrium, even_out
from metricfit.games._jit import run_interruptibly
from metricfit.games._payoffs import Payoffs, guessing, perfect
from metricfit.games.free_count import _simplex as kernels
from metricfit.games.free_count._interior_point import interior_point
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import CountFunction, Counts, apply, evaluate

MAX_ROWS = 256
# A gap, as a fraction of the metric's range, that is as good as exact for training.
TIGHT_TOL = 1e-5
# Up to this many rows, the simplex method ends well within a second.
_QUICK_ROWS = 100
# Up to this many, even the hardest game reaches the tight gap in about a tenth of a second.
_SMALL_ROWS = 32
_NEVER_STOP = np.zeros(1, np.bool_)


def check_size(n_samples: int) -> None:
    if n_samples > MAX_ROWS:
        raise ValueError(
            f"The free-count game takes at most {MAX_ROWS} rows at once, but got {n_samples}; "
            "use smaller batches, or the fixed-count game, which has no limit."
        )


def check_options(*, smoothing: float = 0.0, weighted: bool = False) -> None:
    if smoothing:
        raise ValueError(f"smoothing is {smoothing:g}, but the free-count game takes only 0.")
    if weighted:
        raise ValueError("The free-count game takes no sample_weight; use the fixed-count game.")


class Table(NamedTuple):
    """A metric for n rows: ``slopes[l, k] * tp + offsets[l, k]``, with l actual and k predicted positives.

    Where l or k is 0 or n, ``tp`` is settled and the slope is 0.
    """

    slopes: Floats
    offsets: Floats

    def slack(self, sign: float, bound: float) -> "Table":
        """Return by how much the metric clears a lower bound, or an upper one if the sign is -1."""
        return Table(sign * self.slopes, sign * (self.offsets - bound))

    def best(self) -> Floats:
        """Return the most that a prediction can earn, for each number of actual positives."""
        sizes = np.arange(len(self.slopes))
        most = np.minimum.outer(sizes, sizes)
        least = np.maximum(np.add.outer(sizes, sizes) - sizes[-1], 0)
        return (np.maximum(self.slopes * most, self.slopes * least) + self.offsets).max(axis=1)


def tabulate(gain: CountFunction, n: int) -> Table | None:
    """Return the table of a metric, or None if it is not affine in ``tp``."""
    ap, pp = (grid.ravel() for grid in np.indices((n + 1, n + 1), dtype=np.float64))
    low, high = np.maximum(0, ap + pp - n), np.minimum(ap, pp)
    edge = low == high
    points = [low + fraction * (high - low) for fraction in (0.25, 0.75, 0.55)]
    first, second, third = (apply(gain, Counts.from_margins(tp, pp, ap, n)) for tp in points)
    with np.errstate(all="ignore"):
        slopes = np.where(edge, 0.0, (second - first) / (points[1] - points[0]))
        offsets = first - slopes * points[0]
        error = np.abs(slopes * points[2] + offsets - third)
        if not (error <= 1e-9 * np.abs(second - first) + 1e-13 * np.abs(third))[~edge].all():
            return None
    empty = ~np.isfinite(offsets)
    offsets[empty] = _empty_cells(gain, pp[empty], ap[empty], n)
    if not np.isfinite(offsets).all():
        return None
    return Table(slopes.reshape(n + 1, n + 1), offsets.reshape(n + 1, n + 1))


def _empty_cells(gain: CountFunction, pp: Floats, ap: Floats, n: int) -> Floats:
    """Return the values of cells where the formula is 0/0: the paper's 1 and 0, for any shift or scale of it.

    Where both margins are empty that is a perfect prediction. Elsewhere it is the limit of guessing, unless the
    value that the metric reports lies nearer to what guessing earns as a class vanishes, as precision's 0 does.
    """
    guessed = guessing(gain, pp, ap, n - ap)
    reported = evaluate(gain, Counts.guessing(pp, n - pp, ap, n - ap))
    corner = np.where((pp == 0) | (ap == 0), 0.0, n)
    near = np.abs(corner - 1e-6 * n)
    vanishing = apply(gain, Counts.guessing(near, n - near, near, n - near))
    with np.errstate(invalid="ignore"):
        values = np.where(np.abs(reported - vanishing) < np.abs(guessed - vanishing) - 1e-3 / n, reported, guessed)
    for cell in np.flatnonzero(pp == ap):
        values[cell] = perfect(gain, ap[cell], n - ap[cell])
    return values


class InfeasibleError(ValueError):
    """No predictor meets the constraints on this batch."""


@dataclass(frozen=True)
class FreeSolution(Equilibrium):
    """``unconstrained`` is what the adversary would guarantee against a predictor free of constraints."""

    unconstrained: float


class FreeCountGame:
    """The game of one table. Each constraint is a table of slack, which must be at least 0 in expectation."""

    def __init__(self, table: Table, constraints: Sequence[Table] = (), exact: bool = True) -> None:
        self.exact = exact
        self.n = len(table.slopes) - 1
        self.best = table.best()
        sizes = np.arange(self.n + 1)
        # The solvers see the metric as 0 for the worst guess and 1 for the best prediction.
        self.floor = float((table.slopes * np.outer(sizes, sizes) / self.n + table.offsets).min())
        self.unit = float(self.best.max()) - self.floor or 1.0
        self._table = Table(table.slopes / self.unit, (table.offsets - self.floor) / self.unit)
        self._reach = 2 + float(self._table.slack(-1, 0).best().max())
        self._constraints = np.zeros((2, self.n + 1, len(constraints), self.n + 1))
        for number, constraint in enumerate(constraints):
            self._constraints[:, :, number] = np.array(constraint) / (
                np.ptp(constraint.offsets + constraint.slopes) or 1.0
            )

    @classmethod
    def of(cls, metric: ConfusionMetric, n: int) -> "FreeCountGame":
        check_size(n)
        table, exact = tabulate(metric.gain, n), True
        if table is None:
            table, exact = tabulate(Payoffs(metric.gain, n / 4, n).nearest().gain, n), False
        assert table is not None
        slacks = []
        for constraint in metric.constraints:
            constraint_table = tabulate(constraint.formula, n)
            if constraint_table is None:
                raise ValueError(
                    f"The free-count game needs constraints that are linear in tp once the margins are known, and "
                    f"{constraint.text!r} is not; use the fixed-count game."
                )
            slacks.append(constraint_table.slack(constraint.sign, constraint.bound))
        return cls(table, slacks, exact)

    def equilibrium(self, scores: Floats, truth: Floats | None = None) -> Equilibrium:
        """Solve as closely as rounding allows, and give rows that nothing tells apart the same strategies."""
        solution = self.play(scores, truth, tol=1e-10 if self.n <= _SMALL_ROWS else 1e-8)
        if not solution.gap <= TIGHT_TOL * self.unit:
            warn_unsolved(solution.gap)
        keys = scores if truth is None else scores + 1j * truth
        adversary, predictor = even_out(keys, None, solution.adversary, np.clip(solution.predictor, 0, 1))
        return Equilibrium(
            value=solution.value, adversary=adversary, predictor=predictor, gap=solution.gap, exact=self.exact
        )

    def play_batch(self, scores: Floats, truth: Floats, tol: float) -> FreeSolution:
        """Solve for one batch of many: to a gap of ``tol``, or far less where that is quick.

        If the batch's labels let no predictor meet the constraints, they are left out.
        """
        tight = min(tol, TIGHT_TOL)
        loose = tol if self.n > _SMALL_ROWS else tight
        try:
            return self.play(scores, truth, tight, loose)
        except InfeasibleError:
            return self.play(scores, None, tight, loose)

    def play(self, scores: Floats, truth: Floats | None, tol: float, loose_tol: float = 0.0) -> FreeSolution:
        """Solve to a gap of ``tol`` times the metric's range, or to a larger ``loose_tol`` if the game proves hard.

        Without the true labels, constraints are left out.
        """
        n = self.n
        order = np.argsort(-scores, kind="stable")
        ranked = scores[order]
        # A score beyond the metric's whole range settles its row, so only its amount matters.
        limit = self._reach * self.unit
        certain = float(np.maximum(ranked - limit, 0).sum()) if ranked[0] > limit else 0.0
        ranked = np.minimum(np.maximum(ranked, -limit), limit) / self.unit
        none = np.empty((0, n + 1))
        free = game = kernels.SortedGame(ranked, *self._table, truth=np.zeros(n), rates=none, slacks=none)
        if truth is not None and self._constraints.size:
            rates, slacks = self._constraints[:, int(truth.sum())]
            game = free._replace(truth=truth[order], rates=rates, slacks=slacks + 1e-11)
            _check_feasible(game)

        certificate = _solve(game, tol, max(tol, loose_tol))
        lower, upper = certificate.bounds.tolist()
        unconstrained = lower
        if game is not free:
            unpriced = certificate.adversary._replace(prices=np.empty(0))
            work = np.empty(n + 1), np.empty((n + 1, n))
            unconstrained = kernels.lower_bound(free, unpriced, _blank_certificate(free), *work)
        adversary, predictor = np.empty(n), np.empty(n)
        adversary[order] = np.minimum(certificate.adversary.joint.sum(axis=0), 1)
        predictor[order] = certificate.predictor
        shift = certain - self.floor
        return FreeSolution(
            value=upper * self.unit + shift,
            adversary=adversary,
            predictor=predictor,
            gap=abs(upper - lower) * self.unit,
            exact=self.exact,
            unconstrained=unconstrained * self.unit + shift,
        )


def _solve(game: kernels.SortedGame, tol: float, loose_tol: float) -> kernels.Certificate:
    n = len(game.scores)
    certificate = _blank_certificate(game)
    n_pivots = min(1500 + n * n // 2, 6500)
    n_replies = 4 * n + 25
    arguments = game, tol, loose_tol, n_pivots, n_replies, certificate
    if n <= _QUICK_ROWS:
        kernels.simplex(*arguments, _NEVER_STOP)
    else:
        kernels.simplex(*arguments, ~_NEVER_STOP)  # this only compiles it, which a thread could not break off
        run_interruptibly(kernels.simplex, *arguments)
    if not certificate.bounds[1] - certificate.bounds[0] <= loose_tol:
        interior_point(game, loose_tol, certificate)
    return certificate


def _blank_certificate(game: kernels.SortedGame) -> kernels.Certificate:
    n = len(game.scores)
    adversary = kernels.Adversary(np.zeros(n + 1), np.zeros((n + 1, n)), np.zeros(len(game.rates)))
    return kernels.Certificate(np.array([-np.inf, np.inf]), adversary, np.zeros(n))


def _check_feasible(game: kernels.SortedGame) -> None:
    n = len(game.truth)
    ap = int(game.truth.sum())
    if (game.rates[:, ap] * ap + game.slacks[:, ap] >= 0).all():
        return
    # Any prediction's counts are a mixture of those that catch the most and the fewest positives for their size.
    sizes = np.arange(n + 1)
    slacks = np.hstack([game.rates * tp + game.slacks for tp in (np.minimum(sizes, ap), np.maximum(sizes + ap - n, 0))])
    if not linprog(np.zeros(2 * n + 2), -slacks, np.zeros(len(slacks)), np.ones((1, 2 * n + 2)), [1]).success:
        raise InfeasibleError(f"No prediction meets the constraints with {ap} of {n} rows positive; loosen a bound.")
