"""How often a constraint is reported as met at confidence 0.9, and is false in the population.

Each class of each group has normal scores, so the population's counts at any threshold are known. Rows are independent,
clustered or oversampled. Arguments: the number of studies, and then a word that the cases to run must hold.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
from _common import header, row
from scipy.special import ndtr, ndtri

from metricfit.decisions._clusters import row_weights
from metricfit.metrics import get
from metricfit.metrics._counts import Counts, evaluate
from metricfit.problems import Batch, Options, bind

CONFIDENCE = 0.9


class Case(NamedTuple):
    """Equal groups, each with a share of positives and a distance between its classes' scores."""

    kind: str
    metric: str
    base_rates: tuple = (0.25,)
    separations: tuple = (2.0,)
    n_rows: int = 2000


CASES = [
    Case("proportion", "precision given recall >= 0.8"),
    Case("proportion", "recall given precision >= 0.65"),
    Case("proportion", "recall given accuracy >= 0.75"),
    Case("proportion", "f1 given pp/all <= 0.15"),
    Case("money", "precision given (50*tp - 10*fp)/all >= 3", (0.1,), (3.0,)),
    Case("money", "recall given (20*fn + 5*fp)/all <= 2"),
    Case("money", "recall given (30*tp - 20*fp)/pp >= 10"),
    Case("gap", "f2 given gap(pp/all) <= 0.07", (0.2, 0.26), (5.0, 5.0), 4000),
    Case("gap", "accuracy given gap(pp/all) <= 0.1", (0.2, 0.35, 0.5), (2.0, 1.5, 1.0), 6000),
    Case("gap", "accuracy given gap(recall) <= 0.12", (0.2, 0.5), (1.0, 1.0), 4000),
    Case("gap", "f2 given gap(precision) <= 0.1", (0.2, 0.4), (1.0, 1.0), 4000),
    Case("gap", "precision given worst(recall) >= 0.7", (0.2, 0.35, 0.5), (2.0, 1.5, 1.0), 3000),
    Case("gap", "recall given worst(precision) >= 0.5", (0.2, 0.3), (1.5, 1.0), 3000),
    Case("gap", "worst(recall) given precision >= 0.6", (0.2, 0.3), (2.0, 1.5)),
    # Scores that say nothing leave the search free to roam. The first two constraints are false at every threshold.
    Case("luck", "f2 given gap(precision) <= 0.1", (0.2, 0.303), (0.0, 0.0), 4000),
    Case("luck", "recall given precision >= 0.312", (0.31,), (0.0,)),
    Case("luck", "accuracy given gap(recall) <= 0.12", (0.4, 0.6), (0.1, 0.1), 4000),
]


def draw(rng, case, size=1, correlation=0.0):
    """Rows of a cluster share their group, and part of the noise in their label and in their score."""
    clusters = np.arange(case.n_rows) // size

    def noise():
        shared = rng.normal(size=clusters[-1] + 1)[clusters]
        return math.sqrt(correlation) * shared + math.sqrt(1 - correlation) * rng.normal(size=case.n_rows)

    groups = rng.permutation(clusters[-1] + 1)[clusters] % len(case.base_rates)
    y = (noise() < ndtri(case.base_rates)[groups]) * 1
    return noise() + y * np.array(case.separations)[groups], y, np.ones(len(y)), clusters, groups


def oversampled(rng, case):
    """Each positive row stands four times, with a quarter of the weight."""
    scores, y, _, clusters, groups = draw(rng, case)
    rows = np.repeat(clusters, 1 + 3 * y)
    return scores[rows], y[rows], 0.25 ** y[rows], rows, groups[rows]


def undersampled(rng, case):
    """One negative row in five is kept, with five times the weight."""
    scores, y, _, clusters, groups = draw(rng, case._replace(n_rows=2 * case.n_rows))
    rows = np.flatnonzero((y == 1) | (rng.random(len(y)) < 0.2))
    return scores[rows], y[rows], 5.0 - 4 * y[rows], clusters[rows], groups[rows]


DESIGNS = {
    "independent": draw,
    "clusters of 5": lambda rng, case: draw(rng, case, 5, 0.7),
    "24 clusters": lambda rng, case: draw(rng, case, -(-case.n_rows // 24), 0.03),
    "oversampled": oversampled,
    "undersampled": undersampled,
}


def study(case, scores, y, weights, clusters, groups):
    """Return whether the constraint is reported as met, and whether that is false."""
    metric = get(case.metric)
    problem = bind(metric, range(2), Options(smoothing=math.inf, confidence=CONFIDENCE, has_groups=True))
    batch = Batch(y, weights, groups=groups, row_weights=row_weights(scores, y, weights, clusters, groups))
    decided = problem.decide_calibrated(scores[:, None], batch)
    rates = np.array(case.base_rates)
    tp, fp = rates * ndtr(np.subtract(case.separations, decided.threshold)), (1 - rates) * ndtr(-decided.threshold)
    population = Counts.of_groups(Counts(*np.array([tp, fp, rates - tp, 1 - rates - fp])[:, :, None]))
    (constraint,), met = metric.constraints, decided.constraints[0]["met"]
    return met, met and constraint.slack(evaluate(constraint.formula, population))[0] < 0


def main(n_studies=400, word=""):
    header("false (claimed)", *DESIGNS)
    shares = []
    for seed, case in enumerate(CASES):
        if word in f"{case.kind} {case.metric}":
            rng = np.random.default_rng(seed)
            results = [[study(case, *design(rng, case)) for _ in range(int(n_studies))] for design in DESIGNS.values()]
            met, false = np.mean(results, axis=1).T
            row(
                f"`{case.metric}`", *(f"{wrong:.3f} ({claimed:.2f})" for wrong, claimed in zip(false, met, strict=True))
            )
            shares.append(false)
    row("mean", *np.mean(shares, axis=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
