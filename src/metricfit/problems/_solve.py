"""``metricfit.solve``: check the arguments and play the metric's game."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Array, Floats, check_finite, check_number, check_weights
from metricfit._warnings import warn_unsolved
from metricfit.games._equilibrium import Equilibrium
from metricfit.games._payoffs import Payoffs, one_class
from metricfit.games.cost._game import cost_game
from metricfit.games.fixed_count._game import FixedCountGame
from metricfit.games.fixed_count._program import MAX_ROWS, solve_program
from metricfit.games.free_count._game import FreeCountGame
from metricfit.games.ranking._game import play_ranked
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._costs import Accuracy, CostMetric
from metricfit.metrics._counts import CountFunction
from metricfit.metrics._lookup import MetricLike, get
from metricfit.metrics._ranking import RankingMetric


def solve(
    metric: MetricLike,
    scores: ArrayLike,
    *,
    n_positive: float | None = None,
    smoothing: float = 0.0,
    weights: ArrayLike | None = None,
    y_true: ArrayLike | None = None,
) -> Equilibrium:
    """Solve a metric's zero-sum game at the given scores.

    ``value = max_q min_p  E[cost(p, q)] + scores . q + smoothing * entropy(q)``, where the cost of a confusion metric
    is its negative. The training loss is ``value - scores . y``, and its gradient is ``adversary - y``.
    Nothing is rescaled.

    Parameters
    ----------
    metric : str, callable or Metric
    scores : array-like of shape (n_samples, n_classes) or (n_samples,)
        A cost metric takes a score for each class, and plays one game for each row. A confusion metric takes one
        score for each row, and plays one game over them all.
    n_positive : int, optional
        For a confusion metric, the number of positive rows, which the adversary must match: the fixed-count
        game. None plays the paper's free-count game, which takes at most 256 rows, no smoothing and no weights.
    smoothing : float, default=0.0
        The weight of the adversary's entropy, in the units of the scores.
    weights : array-like of shape (n_samples,), optional
        For a cost metric, a factor on each row's costs. For a confusion metric, how many rows each row stands for;
        ``n_positive`` is then a sum of weights.
    y_true : array-like of shape (n_samples,), optional
        Labels of 0 and 1, against which the free-count game measures a metric's constraints. Otherwise unused.

    Returns
    -------
    Equilibrium

    Examples
    --------
    >>> solve("accuracy", [[1.0, 0.5, -2.0]]).adversary
    array([[0.5, 0.5, 0. ]])
    >>> solve("f1", [2.0, 0.0, -2.0], n_positive=1).predictor
    array([1., 0., 0.])

    References
    ----------
    Fathony, Asif, Liu, Bashiri, Xing, Behpour, Zhang and Ziebart, "Consistent Robust Adversarial Prediction for
    General Multiclass Classification" (2018). Fathony and Kolter, "AP-Perf" (AISTATS 2020).
    """
    metric = get(metric)
    if not isinstance(metric, CostMetric | ConfusionMetric | RankingMetric):
        raise ValueError(f"{metric} trains as several games, not one; solve takes costs and metrics of two classes.")
    scores = check_finite(scores, "scores")
    smoothing = check_number(smoothing, "smoothing", zero=True)
    if isinstance(metric, Accuracy) and scores.ndim == 1:
        metric = ConfusionMetric("accuracy")
    if scores.ndim != (2 if isinstance(metric, CostMetric) else 1) or scores.size == 0:
        wanted = "(n_samples, n_classes)" if isinstance(metric, CostMetric) else "(n_samples,)"
        raise ValueError(f"scores has shape {scores.shape}; the metric {str(metric)!r} takes {wanted}, not empty.")
    weights = None if weights is None else check_weights(weights, len(scores), "weights")

    if isinstance(metric, CostMetric):
        if n_positive is not None:
            raise ValueError(f"n_positive is for confusion metrics; leave it out for the cost {str(metric)!r}.")
        return _solve_costs(metric, scores, weights, smoothing)
    if isinstance(metric, RankingMetric):
        return _solve_ranking(metric, scores, weights, n_positive, smoothing)
    if n_positive is None:
        return _solve_free_count(metric, scores, weights, smoothing, y_true)
    if metric.constraints:
        raise ValueError(
            f"The metric {str(metric)!r} has constraints, which the fixed-count game does not take; "
            "pass the formula alone, or leave out n_positive and pass y_true."
        )
    total = len(scores) if weights is None else float(weights.sum())
    ap = check_number(n_positive, "n_positive", zero=True)
    if ap > total * (1 + 1e-12) or (weights is None and ap % 1):
        raise ValueError(f"n_positive is {ap:g}; pass the number of positive rows, from 0 to {total:g}.")
    if weights is None or weights.all():
        return _solve_fixed_count(metric.gain, scores, weights, ap, smoothing)
    # A row of no weight takes no part, and is given the strategies of the scores on either side of it.
    used = np.flatnonzero(weights)
    used = used[np.argsort(scores[used])]
    found = _solve_fixed_count(metric.gain, scores[used], weights[used], ap, smoothing)
    adversary, predictor = (np.interp(scores, scores[used], part) for part in (found.adversary, found.predictor))
    return replace(found, adversary=adversary, predictor=predictor)


def _solve_costs(metric: CostMetric, scores: Floats, weights: Floats | None, smoothing: float) -> Equilibrium:
    game = cost_game(metric, scores.shape[1])
    factors = np.ones(len(scores)) if weights is None else weights
    rows = game.play(scores + factors[:, None] * game.floor, factors * game.unit, smoothing)
    gap = float(rows.gap.max())
    if not gap <= 1e-6 * game.unit * game.span * factors.max():
        warn_unsolved(gap)
    return Equilibrium(value=rows.value, adversary=rows.adversary, predictor=rows.predictor, gap=gap, exact=True)


def _solve_ranking(
    metric: RankingMetric, scores: Floats, weights: Floats | None, ap: float | None, smoothing: float
) -> Equilibrium:
    weights = np.ones(len(scores)) if weights is None else weights
    if ap is None or not check_number(ap, "n_positive") < weights.sum() or not weights.all():
        raise ValueError(f"{metric} needs n_positive, above 0 and below the number of rows, and no weight of 0.")
    scale, shift = metric.scale_and_shift(ap, float(weights.sum()))
    found = play_ranked(metric, scores, weights, ap, scale, smoothing)
    return Equilibrium(
        value=found.value - shift, adversary=found.adversary, predictor=found.credits, gap=found.gap, exact=True
    )


def _even_out(keys: Array, weights: Floats | None, *strategies: Floats) -> list[Floats]:
    """Average each strategy over rows that nothing tells apart. By symmetry it stays optimal."""
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    counted = np.ones(len(keys)) if weights is None else weights
    shares = counted / np.bincount(groups, counted)[groups]
    # Averaged as offsets from one member, a group that is even already keeps every digit.
    return [(part[firsts] + np.bincount(groups, shares * (part - part[firsts][groups])))[groups] for part in strategies]


def _solve_free_count(
    metric: ConfusionMetric, scores: Floats, weights: Floats | None, smoothing: float, y_true: ArrayLike | None
) -> Equilibrium:
    if smoothing or weights is not None:
        raise ValueError(
            "The free-count game takes no smoothing and no weights; pass n_positive for the fixed-count game."
        )
    truth = None
    if metric.constraints:
        if y_true is None:
            raise ValueError(f"The constraints of {str(metric)!r} are measured against the true labels; pass y_true.")
        truth = check_finite(y_true, "y_true")
        if truth.shape != scores.shape or not np.isin(truth, (0, 1)).all():
            raise ValueError(f"y_true must hold a 0 or a 1 for each of the {len(scores)} scores.")
    game = FreeCountGame.of(metric, len(scores))
    found = game.play(scores, truth, tol=1e-10 if len(scores) <= 32 else 1e-8)
    if not found.gap <= 1e-5 * game.unit:
        warn_unsolved(found.gap)
    keys = scores if truth is None else scores + 1j * truth
    adversary, predictor = _even_out(keys, None, found.adversary, np.clip(found.predictor, 0, 1))
    return Equilibrium(value=found.value, adversary=adversary, predictor=predictor, gap=found.gap, exact=found.exact)


def _solve_fixed_count(
    gain: CountFunction, scores: Floats, weights: Floats | None, ap: float, smoothing: float
) -> Equilibrium:
    n = len(scores)
    total = n if weights is None else float(weights.sum())
    if ap == 0 or ap >= total * (1 - 1e-12):
        label, sizes = float(ap > 0), np.linspace(0, total, n + 1 if weights is None else 1025)
        gains = one_class(gain, sizes, label * total, (1 - label) * total)
        best = min(np.flatnonzero(gains == gains.max()), key=lambda size: abs(sizes[size] - ap))
        value = label * float(np.average(scores, weights=weights)) * total - float(gains[best])
        adversary, predictor = np.full(n, label), np.full(n, sizes[best] / total)
        return Equilibrium(value=value, adversary=adversary, predictor=predictor, gap=0.0, exact=True)

    def play(payoffs: Payoffs) -> tuple[Equilibrium, bool]:
        game = FixedCountGame(payoffs, n, weights)
        ranked = game.play(scores, smoothing)
        adversary, predictor = map(
            ranked.in_row_order, _even_out(scores[ranked.order], ranked.weights, ranked.adversary, ranked.predictor())
        )
        gap, exact = game.gap(ranked, smoothing), payoffs.stand_in is None
        found = Equilibrium(value=ranked.value, adversary=adversary, predictor=predictor, gap=gap, exact=exact)
        scale = total * (payoffs.margin + smoothing)
        return found, found.gap <= (1e-6 if smoothing and payoffs.is_concave else 1e-10) * scale

    payoffs = Payoffs(gain, ap, total)
    if payoffs.is_affine and weights is None:
        # Caps that are not concave everywhere may still be so where these scores meet them; the gap tells.
        if (payoffs.line(np.arange(1.0, n))[0] > 0).all():
            found, solved = play(payoffs)
            if solved:
                return found
        if smoothing == 0 and n <= MAX_ROWS and (program := solve_program(payoffs, scores)):
            return program
    found, solved = play(payoffs.playable())
    if not solved:
        warn_unsolved(found.gap)
    return found
