"""Linear scores for matchings: the coefficients and every example's game follow one central path together."""

import math
from dataclasses import replace

import numpy as np

from metricfit._checks import Floats
from metricfit.games.matching._coupling import Coupling
from metricfit.games.matching._game import CentralPath, LinkPrices, inner_flow
from metricfit.games.matching._network import Network
from metricfit.solvers._result import LinearFit, Settings, refusing_overflow


def _relative_features(network: Network, features: Floats, truth: Floats) -> Floats:
    """Return a row for each feature, then one that marks unmatched rows, with a column for each edge.

    Each entry is less that of its row's true choice, so a true matching scores 0.
    """
    pairs = network.pairs
    n_pairs, n_features = features.shape
    true_choices = np.flatnonzero(truth)
    true_choice_of = np.empty(pairs.n_rows, dtype=np.intp)
    true_choice_of[pairs.choosers[true_choices]] = true_choices
    # An unmatched column has the last place, which is its own reference.
    references = np.append(true_choice_of[pairs.choosers], len(truth))[network.choices]
    relative, values = np.empty((n_features + network.partial, len(references))), np.zeros(len(truth) + 1)
    for feature, row in enumerate(relative):
        values[:n_pairs] = features[:, feature] if feature < n_features else 0.0
        values[n_pairs:-1] = feature == n_features
        np.subtract(values.take(network.choices), values.take(references), out=row)
    return relative


def fit_matching(
    network: Network,
    features: Floats,
    truth: Floats,
    sample_weight: Floats,
    temperature: float,
    settings: Settings,
    prices: LinkPrices | None = None,
) -> LinearFit:
    """Fit a coefficient for each feature of the pairs and, last, if the network is partial, an unmatched row's score.

    ``truth`` marks the true choices, and ``sample_weight`` has an entry for each row, the same throughout an example.
    """
    block_weight = np.zeros(network.n_blocks)
    block_weight[network.row_blocks] = settings.C * sample_weight
    relative = _relative_features(network, features, truth)
    flow = inner_flow(network)
    first_mu = np.full(network.n_blocks, 1.5 * network.heights.sum() / network.sizes.sum())
    best = LinearFit(np.zeros((1, len(relative))), math.inf, 0.0, 0)
    # Letting some examples lag saves about a quarter of the steps. On the hardest problems they never catch up, and
    # the fit begins again with all of them in step.
    for lag, max_iter in ((5.0, min(40, settings.max_iter)), (1.0, settings.max_iter)):
        if best.n_iter < max_iter and not best.gap <= settings.tol:
            path = CentralPath(network, 1 - temperature, temperature, flow, first_mu, prices)
            coupling = Coupling(network, relative, block_weight, lag)
            # A path that breaks down into NaN counts as exhausted, and leaves `best` as it was.
            with refusing_overflow(), np.errstate(invalid="ignore"):
                best = _follow(path, coupling, best, replace(settings, max_iter=max_iter))
    return best


def _follow(path: CentralPath, coupling: Coupling, best: LinearFit, settings: Settings) -> LinearFit:
    """Step along the path until the duality gap is met, keeping the best objective and the best bound."""
    while True:
        payoff, above, below = (float(part @ coupling.block_weight) for part in path.measure(coupling.scores))
        gradient = coupling.differentiate(path.adversary)
        estimate = 0.5 * float(coupling.coef @ coupling.coef) + payoff
        if estimate + above < best.objective:
            best = replace(best, weights=coupling.coef[None], objective=estimate + above)
        # Against a fixed adversary the objective is a parabola in the coefficients.
        best = replace(best, bound=max(best.bound, estimate - below - 0.5 * float(gradient @ gradient)))
        settings.report(best.gap)
        exhausted = not path.complementarity @ coupling.block_weight > 1e-15 * estimate
        if best.gap <= settings.tol or best.n_iter >= settings.max_iter or exhausted:
            return best
        path.step(coupling)
        best = replace(best, n_iter=best.n_iter + 1)
