"""The fixed-count game as ``metricfit.solve`` plays it: unscaled, with both strategies, for any weights."""

from dataclasses import replace

import numpy as np

from metricfit._checks import Floats, check_number
from metricfit._warnings import warn_unsolved
from metricfit.games._equilibrium import Equilibrium, even_out
from metricfit.games._payoffs import Payoffs, one_class
from metricfit.games.fixed_count._game import FixedCountGame
from metricfit.games.free_count._game import FreeCountGame, Table
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import CountFunction

# Up to this many rows, an affine metric whose caps are not concave is still solved exactly.
_MAX_GENERAL_ROWS = 64


def solve_fixed_count(
    metric: ConfusionMetric, scores: Floats, weights: Floats | None, n_positive: float, smoothing: float
) -> Equilibrium:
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
        return _solve(metric.gain, scores, weights, ap, smoothing)
    # A row of no weight takes no part, and is given the strategies of the scores on either side of it.
    used = np.flatnonzero(weights)
    used = used[np.argsort(scores[used])]
    solution = _solve(metric.gain, scores[used], weights[used], ap, smoothing)
    adversary, predictor = (np.interp(scores, scores[used], part) for part in (solution.adversary, solution.predictor))
    return replace(solution, adversary=adversary, predictor=predictor)


def _solve(gain: CountFunction, scores: Floats, weights: Floats | None, ap: float, smoothing: float) -> Equilibrium:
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
            ranked.in_row_order, even_out(scores[ranked.order], ranked.weights, ranked.adversary, ranked.predictor())
        )
        gap, exact = game.gap(ranked, smoothing), payoffs.stand_in is None
        solution = Equilibrium(value=ranked.value, adversary=adversary, predictor=predictor, gap=gap, exact=exact)
        scale = total * (payoffs.margin + smoothing)
        return solution, solution.gap <= (1e-6 if smoothing and payoffs.is_concave else 1e-10) * scale

    payoffs = Payoffs(gain, ap, total)
    if payoffs.is_affine and weights is None:
        # Caps that are not concave everywhere may still be so where these scores meet them; the gap tells.
        if (payoffs.line(np.arange(1.0, n))[0] > 0).all():
            solution, solved = play(payoffs)
            if solved:
                return solution
        if smoothing == 0 and n <= _MAX_GENERAL_ROWS:
            return _solve_as_free_count(payoffs, scores)
    solution, solved = play(payoffs.playable())
    if not solved:
        warn_unsolved(solution.gap)
    return solution


def _solve_as_free_count(payoffs: Payoffs, scores: Floats) -> Equilibrium:
    """Solve the unsmoothed game of any affine metric, as a free-count game in which every other count is dominated.

    With the scores centred on the l-th largest, no labelling scores more than the top l rows do. So the adversary
    keeps to l positives if any other number concedes more than the metric's best value.
    """
    n, count = len(scores), int(payoffs.ap)
    sizes = np.arange(1.0, n)
    slope, guessed = payoffs.line(sizes)
    table = Table(np.zeros((n + 1, n + 1)), np.zeros((n + 1, n + 1)))
    table.slopes[count, 1:-1] = slope
    table.offsets[count, 1:-1] = guessed - slope * sizes * count / n
    table.offsets[count, [0, -1]] = payoffs.ends
    table.offsets[np.arange(n + 1) != count] = table.best()[count] + np.abs(slope).max()
    centre = float(np.sort(scores)[n - count])
    solution = FreeCountGame(table).equilibrium(scores - centre)
    return replace(solution, value=solution.value + centre * count)
