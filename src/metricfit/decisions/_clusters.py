"""What held-out rows are worth to a confidence bound, when they have weights or depend on each other.

A *row weight* ``r`` says that a weighted count ``c`` varies as ``c / r`` independent rows of weight ``r`` would. For
independent rows it is Kish's ``sum(w**2) / sum(w)``. Clusters multiply it by their design effect: the variance of a
rate between clusters, over the variance that independent rows would give (Rao and Scott).

Row weights have the shape (n_groups, 2, 2). The last axis is the class. The middle one is ``WITHIN`` for a rate within
one class, such as recall, and ``ACROSS`` for any other formula, which also depends on the totals of the classes.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri, stdtrit

from metricfit._checks import Array, Floats, Ints

WITHIN, ACROSS = 0, 1
# The design effect is the largest at the thresholds that flag these shares of a class.
_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
# With this many clusters, an effect within this many standard errors of 1 is taken for noise.
_MANY_CLUSTERS = 40
_NOISE = 3.0
# Few clusters give an uncertain variance. It is widened as Student's t widens a bound at this confidence.
_STUDENT_LEVEL = 0.975
# The effect where the rows cannot show it. Callers cap every effect at one row for each cluster.
_UNKNOWN = 1e30


def row_weights(
    scores: Floats, codes: Ints, weights: Floats | None, clusters: Ints | None, groups: Ints | None
) -> Floats:
    """Estimate the row weights of two-class rows. Rows that share a number in ``clusters`` may depend on each other."""
    scores = scores.ravel()
    weights = np.ones(len(codes)) if weights is None else weights
    groups = np.zeros(len(codes), np.intp) if groups is None else groups
    strata, n_strata = 2 * groups + codes, 2 * (groups.max() + 1)

    def by_stratum(values: Array, rows: Array | slice = slice(None)) -> Floats:
        totals, sums = (np.bincount(strata[rows], weights[rows] * own, n_strata) for own in (1.0, values))
        return np.divide(sums, totals, out=np.zeros(n_strata), where=totals > 0)

    within = across = by_stratum(weights)
    if clusters is not None:
        _, first, clusters = np.unique(clusters, return_index=True, return_inverse=True)
        if (scores == scores[first][clusters]).all() and (strata == strata[first][clusters]).all():  # copies alone
            within = across = by_stratum(np.bincount(clusters, weights)[clusters])
        else:

            def widened(known: Floats, parts: Ints) -> Floats:
                """Raise the row weights until they cover the rates in each part, up to one row for a cluster."""
                for part in np.unique(parts[weights > 0]):
                    rows = (parts == part) & (weights > 0)
                    own, w = clusters[rows], weights[rows]
                    effect = _largest_effect(_marks(scores[rows], codes[rows]), w, own, known[strata[rows]])
                    known = np.clip(by_stratum(np.bincount(own, w)[own], rows), known, effect * known)
                return known

            within = widened(within, strata)
            if n_strata > 2:  # a cluster may hold rows of several groups
                within = widened(within, codes)
            across = widened(within, groups)
            if n_strata > 2:
                across = widened(across, 0 * groups)
    table = np.stack([within.reshape(-1, 2), across.reshape(-1, 2)], axis=1)
    return np.where(table > 0, table, table.max())


def _marks(scores: Floats, codes: Ints) -> Iterator[Array]:
    """Yield the events whose rates stand for all formulas: being positive, flagged, a hit, and decided rightly."""
    positive = codes == 1
    yield positive
    for code in np.unique(codes):
        own = scores[codes == code]
        for threshold in np.unique(np.quantile(own, _SHARES)):
            flagged = scores > threshold if threshold < own.max() else scores >= threshold
            yield flagged
            if len(own) < len(scores):
                yield from (flagged & positive, flagged == positive)


def _largest_effect(marks: Iterator[Array], weights: Floats, clusters: Ints, known: Floats) -> float:
    """Return the largest design effect of a mark's rate, against the variance that the ``known`` row weights give."""
    residuals = (one - weights @ one / weights.sum() for one in marks if one.any() and not one.all())
    sums = (
        (np.bincount(clusters, weights * one), np.bincount(clusters, known * weights * one**2)) for one in residuals
    )
    return max((design_effect(*pair) for pair in sums), default=_UNKNOWN)


def design_effect(residuals: Array, variances: Array) -> float:
    """Return by how many times, at least 1, the clusters' summed residuals vary more than independence would give."""
    # The clusters that carry the variance may be far fewer than all, as when a class is rare.
    n_clusters = variances.sum() ** 2 / (variances @ variances)
    if n_clusters < 1.5:
        return _UNKNOWN
    effect = residuals @ residuals / variances.sum() * n_clusters / (n_clusters - 1)
    if n_clusters >= _MANY_CLUSTERS and effect < 1 + _NOISE * np.sqrt(2 / n_clusters):
        return 1.0
    return float(max(1.0, effect * (stdtrit(n_clusters - 1, _STUDENT_LEVEL) / ndtri(_STUDENT_LEVEL)) ** 2))
