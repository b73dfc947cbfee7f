"""The fixed-count game as a linear program, for small batches of the metrics that the fast game cannot take."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from metricfit._checks import Floats
from metricfit.games._equilibrium import Equilibrium
from metricfit.games._payoffs import Payoffs

MAX_ROWS = 64


def solve_program(payoffs: Payoffs, scores: Floats) -> Equilibrium | None:
    """Solve the unsmoothed game of any affine metric, or return None if the program's solver fails.

    The sum of the k largest entries of a vector v is the least ``k*u + sum(e)`` with ``e >= max(v - u, 0)``. That
    turns each of the predictor's choices into linear rows, whose multipliers are its strategy.
    """
    n, ap = len(scores), payoffs.ap
    sizes = np.arange(1.0, n)
    slope, chance = payoffs.line(sizes)
    offsets = chance - slope * sizes * ap / n
    unit = float(np.abs(slope).max())
    centre = np.sort(scores)[n - int(np.ceil(ap))]
    centred = scores - centre

    # Variables: q (n), t, u (n - 1), e (n - 1 by n).
    ones, each = np.ones((n, 1)), sparse.eye(n - 1)
    spread = sparse.kron(each, ones)
    rows = sparse.bmat(
        [
            [None, -ones[1:], sparse.diags(sizes), spread.T],
            [sparse.kron(slope[:, None] / unit, sparse.eye(n)), None, -spread, -sparse.eye(n * (n - 1))],
        ]
    )
    floor = float(payoffs.ends.max())
    # A score this far from the l-th largest settles its row's label, and a larger one only hurts the conditioning.
    objective = np.concatenate([-np.clip(centred / unit, -4, 4), [1.0], np.zeros((n - 1) * (n + 1))])
    result = linprog(
        objective,
        A_ub=rows,
        b_ub=np.append((floor - offsets) / unit, np.zeros(n * (n - 1))),
        A_eq=np.append(np.ones(n), np.zeros(len(objective) - n))[None],
        b_eq=[ap],
        bounds=[(0, 1)] * n + [(0, None)] + [(None, None)] * (n - 1) + [(0, None)] * (n * (n - 1)),
        method="highs-ds",
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    if not result.success:
        return None
    q = np.clip(result.x[:n], 0, 1)
    for tied in np.unique(scores):
        q[scores == tied] = q[scores == tied].mean()
    of_size, chosen = -result.ineqlin.marginals[: n - 1], -result.ineqlin.marginals[n - 1 :].reshape(n - 1, n)
    rest = 1 - of_size.sum()

    replies = np.sort(centred - slope @ chosen)[::-1]
    upper = replies @ np.clip(ap - np.arange(n), 0, 1) - of_size @ offsets - rest * floor
    caught = np.cumsum(np.sort(slope[:, None] * q)[:, ::-1], axis=1).diagonal()
    lower = centred @ q - max(floor, (caught + offsets).max())
    return Equilibrium(
        value=float(upper + centre * ap),
        adversary=q,
        predictor=np.clip(chosen.sum(axis=0) + rest * np.argmax(payoffs.ends), 0, 1),
        gap=float(abs(upper - lower)),
        exact=True,
    )
