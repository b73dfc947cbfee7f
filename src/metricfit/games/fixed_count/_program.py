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

    The sum of the k largest entries of a vector v is the least ``k*u + sum(e)`` with ``e >= max(v - u, 0)``
    (Ogryczak and Tamir, 2003). That turns each size of prediction into linear inequalities, whose multipliers are the
    predictor's strategy.
    """
    n = len(scores)
    ap = payoffs.ap
    sizes = np.arange(1.0, n)
    slope, guessed = payoffs.line(sizes)
    offsets = guessed - slope * sizes * ap / n
    unit = float(np.abs(slope).max())
    centre = np.sort(scores)[n - int(np.ceil(ap))]
    centred = scores - centre

    # Variables: q (n), t, u (n - 1), e (n - 1 by n).
    ones = np.ones((n, 1))
    identity = sparse.eye(n - 1)
    repeat = sparse.kron(identity, ones)
    inequalities = sparse.bmat(
        [
            [None, -ones[1:], sparse.diags(sizes), repeat.T],
            [sparse.kron(slope[:, None] / unit, sparse.eye(n)), None, -repeat, -sparse.eye(n * (n - 1))],
        ]
    )
    floor = float(payoffs.ends.max())
    # A score this far from the l-th largest settles its row's label, and a larger one only hurts the conditioning.
    objective = np.concatenate([-np.clip(centred / unit, -4, 4), [1.0], np.zeros((n - 1) * (n + 1))])
    result = linprog(
        objective,
        A_ub=inequalities,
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
    size_proba = -result.ineqlin.marginals[: n - 1]
    joint = -result.ineqlin.marginals[n - 1 :].reshape(n - 1, n)
    guess_proba = 1 - size_proba.sum()

    replies = np.sort(centred - slope @ joint)[::-1]
    upper = replies @ np.clip(ap - np.arange(n), 0, 1) - size_proba @ offsets - guess_proba * floor
    caught = np.cumsum(np.sort(slope[:, None] * q)[:, ::-1], axis=1).diagonal()
    lower = centred @ q - max(floor, (caught + offsets).max())
    return Equilibrium(
        value=float(upper + centre * ap),
        adversary=q,
        predictor=np.clip(joint.sum(axis=0) + guess_proba * np.argmax(payoffs.ends), 0, 1),
        gap=float(abs(upper - lower)),
        exact=True,
    )
