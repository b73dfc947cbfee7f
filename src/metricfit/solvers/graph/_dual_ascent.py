"""Accelerated dual ascent over the examples of a linear model on graphs, for many sparse features.

Each example keeps marginals, and a visit moves them towards the adversary's. Alone, that slows in proportion to C.
So ``kappa / 2 * |coef - anchor|^2`` is added to the objective, which makes a problem of smaller C, and the anchor runs
ahead with momentum: see Lin, Mairal and Harchaoui, "A Universal Catalyst for First-Order Optimization" (NeurIPS 2015).
The marginals remain a dual point of the real problem.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from metricfit._checks import Floats, Ints
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers.graph._kernels import DualBlock, DualPoint, SparseRows, ascend, extrapolate
from metricfit.solvers.graph._objective import GraphProblem, first_temperature, next_temperature

# The examples that are played at the same coefficients. More save calls, but give stale directions.
_BATCH_SIZE = 8
# The ascent gives up if the gap does not halve in so many passes.
_PATIENCE = 30
# Fractions of the textbook values of kappa and the momentum, since one pass solves each anchored problem only roughly.
_KAPPA_FACTOR = 0.6
_MOMENTUM_FACTOR = 0.7


def _dual_block(rows: SparseRows, coef: Floats, truth: sparse.csr_array) -> DualBlock:
    max_touched = min(len(coef), int(np.diff(rows.indptr[rows.starts]).max()))
    return DualBlock(
        rows=rows,
        coef=coef,
        marginals=truth.toarray(),
        slots=np.full(len(coef), -1, np.intp),
        features=np.empty(max_touched, np.intp),
        changes=np.empty((max_touched, coef.shape[1])),
    )


def _draw_visits(gaps: Floats, n_nodes: Ints, rng: np.random.Generator) -> Ints:
    """Draw a pass's visits: more of them to examples that were far from their optimum, and a few to all."""
    needs = np.sqrt(gaps / np.sqrt(n_nodes)) + 1e-100
    visits = 0.2 + 0.8 * needs / needs.mean() + rng.random(len(needs))
    return rng.permutation(np.repeat(np.arange(len(needs)), visits.astype(np.intp)))


def _has_stalled(gaps: list[float]) -> bool:
    return len(gaps) > _PATIENCE and min(gaps[-_PATIENCE:]) > 0.5 * min(gaps[:-_PATIENCE])


def fit_ascent(problem: GraphProblem, settings: Settings) -> LinearFit:
    """Run until the gap is small or stalls. An iteration visits about as many examples as there are."""
    design, game = problem.design, problem.game
    C, sample_weight = problem.C, problem.sample_weight
    temperature = first_temperature(problem.temperature)
    rng = np.random.default_rng(settings.seed)
    mean_squared_norm = sum(X.data @ X.data / max(X.shape[0], 1) for X in design.matrices)
    kappa = _KAPPA_FACTOR * C * mean_squared_norm / temperature
    momentum = _MOMENTUM_FACTOR * (math.sqrt(1 + kappa) - 1) / (math.sqrt(1 + kappa) + 1)
    coef, anchor, previous = (np.zeros(design.size) for _ in range(3))
    nodes, edges = map(_dual_block, design.rows, design.split(coef), problem.truth)
    dual = DualPoint(
        nodes,
        edges,
        C=C / (1 + kappa) * sample_weight,
        offsets=np.zeros(len(game.graphs)),
        gaps=game.graphs.n_nodes**0.5,
    )

    best = LinearFit(coef, math.inf, 0.0, 0)
    history = [1.0]
    objective = C * problem.n_nodes
    last_measured = 0
    while True:
        tol = problem.node_tol(objective, max(min(history), settings.tol))
        visits = _draw_visits(sample_weight * dual.gaps, game.graphs.n_nodes, rng)
        for batch in np.split(visits, range(_BATCH_SIZE, len(visits), _BATCH_SIZE)):
            play = game.play(batch, *design.scores(batch, coef), temperature, tol, max_sweeps=1)
            pairs = play.pairs.reshape(-1, game.n_classes**2)
            ascend(dual, batch, play.adversary, pairs, play.cost + problem.temperature * play.entropy)
        squared_norm, squared_distance = extrapolate(coef, anchor, previous, kappa, momentum)
        bound = C * float(sample_weight @ dual.offsets) - 0.5 * squared_norm
        best = replace(best, bound=max(best.bound, bound), n_iter=best.n_iter + 1)

        # The slopes seen on the way estimate the objective, which is measured only when that could end the fit.
        objective = bound + C * float(sample_weight @ dual.gaps) + 0.5 * squared_distance
        if not math.isfinite(objective):
            raise FloatingPointError
        gap = max(1 - best.bound / objective, 0.0) if objective > 0 else 0.0
        history.append(max(gap, settings.tol))  # an estimate below tol that a measurement belies is no progress
        last = _has_stalled(history) or best.n_iter >= settings.max_iter
        worth_measuring = gap <= settings.tol or temperature > problem.temperature
        if last or (worth_measuring and best.n_iter >= last_measured + 2):
            measurement = problem.measure(previous, temperature, tol, slope=False)
            last_measured = best.n_iter
            best = replace(best, weights=previous, objective=measurement.objective)
            gap = history[-1] = best.gap
            if last or gap <= settings.tol:
                settings.report(gap)
                return best
            temperature = next_temperature(temperature, problem.temperature, measurement, best)
        settings.report(max(gap, settings.tol))
