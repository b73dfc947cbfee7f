"""Linear scores for matchings: the weights and every example's game follow one central path together."""

import math
from dataclasses import replace

import numpy as np

from metricfit._checks import Floats
from metricfit.games.matching._coupling import Coupling
from metricfit.games.matching._game import CentralPath, inner_flow
from metricfit.games.matching._network import Network
from metricfit.solvers._result import LinearFit, Settings, refusing_overflow


def _relative_features(network: Network, features: Floats, truth: Floats) -> Floats:
    """Return a row for each feature, then one that marks unmatched rows, with a column for each edge.

    Each entry is less that of its row's true choice, so a true matching scores 0.
    """
    pairs, (n_pairs, n_features) = network.pairs, features.shape
    made, true = np.flatnonzero(truth), np.empty(pairs.n_rows, dtype=np.intp)
    true[pairs.choosers[made]] = made
    # An unmatched column has the last place, which is its own reference.
    references = np.append(true[pairs.choosers], len(truth))[network.choices]
    found, values = np.empty((n_features + network.partial, len(references))), np.zeros(len(truth) + 1)
    for feature, row in enumerate(found):
        values[:n_pairs], values[n_pairs:-1] = (features[:, feature], 0.0) if feature < n_features else (0.0, 1.0)
        np.subtract(values.take(network.choices), values.take(references), out=row)
    return found


def fit_matching(
    network: Network, features: Floats, truth: Floats, weights: Floats, temperature: float, settings: Settings
) -> LinearFit:
    """Fit a weight for each feature of the pairs and, last, if the network is partial, an unmatched row's score.

    ``truth`` marks the true choices, and ``weights`` has an entry for each row, the same throughout an example.
    """
    costs = np.zeros(network.n_blocks)
    costs[network.row_blocks] = settings.C * weights
    relative, flow = _relative_features(network, features, truth), inner_flow(network)
    start = np.full(network.n_blocks, 1.5 * network.heights.sum() / network.sizes.sum())
    best = LinearFit(np.zeros((1, len(relative))), math.inf, 0.0, 0)
    # Letting some examples lag saves about a quarter of the steps. On the hardest problems they never catch up, and
    # the fit begins again with all of them in step.
    for lag, max_iter in ((5.0, min(40, settings.max_iter)), (1.0, settings.max_iter)):
        if best.n_iter < max_iter and not best.gap <= settings.tol:
            path = CentralPath(network, 1 - temperature, temperature, flow, start)
            with refusing_overflow():
                best = _follow(
                    path, Coupling(network, relative, costs, lag), best, replace(settings, max_iter=max_iter)
                )
    return best


def _follow(path: CentralPath, coupling: Coupling, best: LinearFit, settings: Settings) -> LinearFit:
    while True:
        payoff, above, below = (float(part @ coupling.weights) for part in path.measure(coupling.scores))
        gradient = coupling.differentiate(path.adversary)
        middle = 0.5 * float(coupling.coef @ coupling.coef) + payoff
        if middle + above < best.objective:
            best = replace(best, weights=coupling.coef[None], objective=middle + above)
        # Against a fixed adversary the objective is a parabola in the weights.
        best = replace(best, bound=max(best.bound, middle - below - 0.5 * float(gradient @ gradient)))
        settings.report(best.gap)
        exhausted = not path.barrier @ coupling.weights > 1e-15 * middle
        if best.gap <= settings.tol or best.n_iter >= settings.max_iter or exhausted:
            return best
        path.step(coupling)
        best = replace(best, n_iter=best.n_iter + 1)
