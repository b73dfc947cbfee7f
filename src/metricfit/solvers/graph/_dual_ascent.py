"""Accelerated dual ascent over the examples of a linear model on graphs, for many sparse features.

Each example keeps marginals, and a visit moves them towards the adversary's. Alone, that slows in proportion to C.
So the weights are also tied to an anchor, which makes a problem of smaller C, and the anchor runs ahead with momentum
(Lin, Mairal and Harchaoui's Catalyst). The marginals remain a dual point of the real problem.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from metricfit._checks import Floats, Ints
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers.graph._kernels import Block, Rows, advance, ascend
from metricfit.solvers.graph._objective import GraphProblem, cooled, warmest

# The numbers in the scores of the examples that are played at the same weights.
_BATCH = 2**14
# The ascent gives up if the gap does not halve in so many passes.
_PATIENCE = 30
# The anchor's pull, as a share of an example's condition number, and the share of the textbook momentum that is used:
# a single pass solves each anchored problem only roughly.
_TIE, _MOMENTUM = 0.6, 0.7


def _block(rows: Rows, weights: Floats, truth: sparse.csr_array) -> Block:
    most = min(len(weights), int(np.diff(rows.indptr[rows.starts]).max()))
    slots, features = np.full(len(weights), -1, np.intp), np.empty(most, np.intp)
    return Block(rows, weights, truth.toarray(), slots, features, np.empty((most, weights.shape[1])))


def _order(gaps: Floats, n_nodes: Ints, rng: np.random.Generator) -> Ints:
    """Draw a pass's visits: more of them to examples that were far from their optimum, and a few to all."""
    needs = np.sqrt(gaps / np.sqrt(n_nodes)) + 1e-100
    visits = 0.2 + 0.8 * needs / needs.mean() + rng.random(len(needs))
    return rng.permutation(np.repeat(np.arange(len(needs)), visits.astype(np.intp)))


def fit_ascent(problem: GraphProblem, settings: Settings) -> LinearFit:
    """Run until the gap is small or stalls. An iteration visits about as many examples as there are."""
    design, game, C, target = problem.design, problem.game, problem.C, problem.temperature
    temperature, rng = warmest(target), np.random.default_rng(settings.seed)
    tie = _TIE * C * sum(X.data @ X.data / max(X.shape[0], 1) for X in design.matrices) / temperature
    momentum = _MOMENTUM * (math.sqrt(1 + tie) - 1) / (math.sqrt(1 + tie) + 1)
    weights, anchor, previous = np.zeros(design.size), np.zeros(design.size), np.zeros(design.size)
    nodes, edges = map(_block, design.rows, design.split(weights), problem.truth)
    shares, budgets = problem.shares, C / (1 + tie) * problem.shares
    bonuses, gaps = np.zeros(len(game.graphs)), game.graphs.n_nodes**0.5

    best, history = LinearFit(weights, math.inf, 0.0, 0), [1.0]
    objective, measured = C * problem.n_nodes, 0
    while True:
        tol = problem.node_tol(objective, max(min(history), settings.tol))
        for batch in game.batches(_order(shares * gaps, game.graphs.n_nodes, rng), _BATCH):
            found = game.play(batch, *design.scores(batch, weights), temperature, tol, tours=1)
            pairs, offered = found.pairs.reshape(-1, edges.weights.shape[1]), found.cost + target * found.entropy
            ascend(nodes, edges, batch, found.adversary, pairs, offered, budgets, bonuses, gaps)
        own, pull = advance(weights, anchor, previous, tie, momentum)
        bound = C * float(shares @ bonuses) - 0.5 * own
        best = replace(best, bound=max(best.bound, bound), n_iter=best.n_iter + 1)
        # The slopes seen on the way estimate the objective, which is measured only when that could end the fit.
        objective = bound + C * float(shares @ gaps) + 0.5 * pull
        if not math.isfinite(objective):
            raise FloatingPointError
        gap = max(1 - best.bound / objective, 0.0) if objective > 0 else 0.0
        history.append(max(gap, settings.tol))  # an estimate below tol that a measurement belies is no progress
        stalled = len(history) > _PATIENCE and min(history[-_PATIENCE:]) > 0.5 * min(history[:-_PATIENCE])
        last = stalled or best.n_iter >= settings.max_iter
        if last or (best.n_iter >= measured + 2 and (gap <= settings.tol or temperature > target)):
            found_at = problem.measure(previous, temperature, tol, slope=False)
            measured = best.n_iter
            best = replace(best, weights=previous, objective=found_at.objective)
            gap = history[-1] = best.gap
            if last or gap <= settings.tol:
                settings.report(gap)
                return best
            temperature = cooled(temperature, target, found_at.mismatch, best.objective - best.bound)
        settings.report(max(gap, settings.tol))
