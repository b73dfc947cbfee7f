"""``metricfit.solve_graph``: check the arguments and play the game on one graph."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import check_count, check_finite, check_number, check_weights
from metricfit._warnings import warn_unconverged
from metricfit.games._equilibrium import Equilibrium
from metricfit.games._runs import starts_of
from metricfit.games.cost._game import cost_game
from metricfit.games.graph._game import GraphGame, node_metric
from metricfit.games.graph._program import solve_program
from metricfit.games.graph._schedule import Graphs, check_edges
from metricfit.games.graph._solver import solve_batch
from metricfit.metrics._lookup import MetricLike

# Scores this many times the costs would overflow once they are added up and divided by a temperature.
_LARGEST = 1e150


def solve_graph(
    metric: MetricLike,
    node_scores: ArrayLike,
    edges: ArrayLike,
    edge_scores: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    smoothing: float = 0.0,
    inference: str = "auto",
    tol: float | None = None,
    max_iter: int = 10_000,
) -> Equilibrium:
    """Solve the game in which every node of a graph takes a label, and each is charged by a cost metric.

    ``value = max_q min_p  E[sum_i weights[i] * cost_i + score of the labelling] + smoothing * entropy(q)``, where q is
    a distribution over whole labellings. The training loss is ``value`` less the score of the true labelling.
    Nothing is rescaled.

    Parameters
    ----------
    metric : str or Metric
        A cost for each node, such as ``"accuracy"``, ``"absolute"`` or a ``CostMatrix``.
    node_scores : array-like of shape (n_nodes, n_classes)
    edges : array-like of shape (n_edges, 2)
        Pairs of distinct nodes. The graph need not be connected.
    edge_scores : array-like of shape (n_edges, n_classes, n_classes) or (n_classes, n_classes)
        ``edge_scores[e, a, b]`` counts when node ``edges[e, 0]`` has class a and ``edges[e, 1]`` has class b.
        A single table serves every edge.
    weights : array-like of shape (n_nodes,), optional
        A factor on each node's costs.
    smoothing : float, default=0.0
        The weight of the adversary's entropy, in the units of the scores.
    inference : {"auto", "exact", "relaxed"}, default="auto"
        Forests are always exact. For a graph with cycles, ``"exact"`` builds a junction tree or refuses, and
        ``"relaxed"`` asks only that neighbouring marginals agree, which bounds the value from above.
        ``"auto"`` is exact up to a treewidth of 4, if no table needs more than 131,072 entries.
    tol : float, optional
        The gap to reach. The default for each node is 1e-7 of the mean weighted cost on a graph of up to 100 nodes,
        and 1e-4 of it on a larger one.
    max_iter : int, default=10000
        The most rounds of message passing.

    Returns
    -------
    Equilibrium
        ``value`` is a float, too high by at most ``gap``. ``adversary`` and ``edge_adversary`` are the marginals of q.
        ``exact`` is False if the graph was relaxed.

    Examples
    --------
    >>> found = solve_graph("accuracy", [[2.0, 0.0], [0.0, 0.0]], [[0, 1]], [[[0.5, 0.0], [0.0, 0.5]]])
    >>> round(found.value, 6), found.adversary.round(6)
    (2.75, array([[1. , 0. ],
           [0.5, 0.5]]))

    References
    ----------
    Fathony, Rezaei, Bashiri, Zhang and Ziebart, "Distributionally Robust Graphical Models" (NeurIPS 2018).
    """
    metric = node_metric(metric)
    scores, tables = check_finite(node_scores, "node_scores"), check_finite(edge_scores, "edge_scores")
    if scores.ndim != 2 or scores.size == 0:
        raise ValueError(f"node_scores has shape {scores.shape}; pass (n_nodes, n_classes), not empty.")
    n, k = scores.shape
    pairs = check_edges(edges, n, "edges")
    shape, shared = (len(pairs), k, k), tables.shape == (k, k)
    if not (shared or tables.shape == shape or tables.size == len(pairs) == 0):
        raise ValueError(f"edge_scores has shape {tables.shape}; pass {shape}, a table for each edge, or one {(k, k)}.")
    factors = np.ones(n) if weights is None else check_weights(weights, n, "weights")
    smoothing, max_iter = check_number(smoothing, "smoothing", zero=True), check_count(max_iter, "max_iter")
    costs = cost_game(metric, k)
    graph = Graphs(starts_of([n]), starts_of([len(pairs)]), pairs, k, inference, "The graph")

    # The solvers work in units of the mean weighted cost, with each node's best score at 0.
    unit = costs.unit * float(factors.mean())
    tol = unit * n * (1e-7 if n <= 100 else 1e-4) if tol is None else check_number(tol, "tol")
    if max(np.abs(scores).max(), np.abs(tables).max(initial=0), smoothing) > _LARGEST * unit:
        raise ValueError(f"The scores or the smoothing exceed {_LARGEST:g} times the costs; scale them down.")
    scores = scores + factors[:, None] * costs.floor
    tops = scores.max(axis=1, keepdims=True)
    scores, tables, factors = (scores - tops) / unit, tables.reshape(-1, k, k) / unit, factors / factors.mean()
    each = np.array(np.broadcast_to(tables, shape), order="C")

    found = solve_program(graph, costs.costs, factors, scores, each) if smoothing == 0 else None
    if found is None:
        game = GraphGame(costs, graph, factors, shared=False)
        play = solve_batch(game, np.arange(1), scores, each, smoothing / unit, tol / (unit * n), max_iter)
        found = Equilibrium(
            value=float(play.value[0]),
            adversary=play.adversary,
            predictor=game.predictor,
            gap=float(play.gap[0]),
            exact=not graph.relaxed[0],
            edge_adversary=play.pairs,
        )
    found = replace(found, value=unit * found.value + float(tops.sum()), gap=unit * found.gap)
    if not found.gap <= tol * (1 + 1e-9):
        message = f"The gap {found.gap:.1e} exceeds tol={tol:.1e}; raise max_iter, tol or smoothing."
        warn_unconverged(message)
    return found
