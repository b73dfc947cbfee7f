"""How often a constraint is reported as met at confidence 0.9, and is false in the population.

The argument ``scores`` gives each class of each group normal scores, so that the population's counts at any threshold
are known. The argument ``models`` trains models that can overfit, and judges them on many new rows.
"""

import math
import sys
import tempfile
import warnings
from typing import NamedTuple

import numpy as np
from _common import header, row
from scipy.special import ndtr, ndtri
from sklearn.ensemble import ExtraTreesClassifier

from metricfit import MetricClassifier, MetricDecision, load, save
from metricfit.decisions._clusters import row_weights
from metricfit.metrics import get
from metricfit.metrics._counts import Counts, evaluate
from metricfit.problems import Batch, Options, bind

CONFIDENCE = 0.9
N_STUDIES, N_GROUP_STUDIES, N_FITS = 250, 80, 100
FLOOR = "precision given recall >= 0.9"


class Case(NamedTuple):
    """Equal groups, each with a share of positives and a distance between its classes' scores."""

    metric: str
    base_rates: tuple = (0.25,)
    separations: tuple = (2.0,)
    n_rows: int = 2000


CASES = [
    Case("precision given recall >= 0.8"),
    Case("recall given precision >= 0.65"),
    Case("recall given accuracy >= 0.75"),
    Case("f1 given pp/all <= 0.15"),
    Case("precision given (50*tp - 10*fp)/all >= 3", (0.1,), (3.0,)),
    Case("recall given (20*fn + 5*fp)/all <= 2"),
    Case("recall given (30*tp - 20*fp)/pp >= 10"),
    Case("f2 given gap(pp/all) <= 0.07", (0.2, 0.26), (5.0, 5.0), 4000),
    Case("accuracy given gap(pp/all) <= 0.1", (0.2, 0.35, 0.5), (2.0, 1.5, 1.0), 6000),
    Case("accuracy given gap(recall) <= 0.12", (0.2, 0.5), (1.0, 1.0), 4000),
    Case("f2 given gap(precision) <= 0.1", (0.2, 0.4), (1.0, 1.0), 4000),
    Case("precision given worst(recall) >= 0.7", (0.2, 0.35, 0.5), (2.0, 1.5, 1.0), 3000),
    Case("recall given worst(precision) >= 0.5", (0.2, 0.3), (1.5, 1.0), 3000),
    Case("worst(recall) given precision >= 0.6", (0.2, 0.3), (2.0, 1.5)),
    # Scores that say nothing leave the search free to roam. The first two constraints are false at every threshold.
    Case("f2 given gap(precision) <= 0.1", (0.2, 0.303), (0.0, 0.0), 4000),
    Case("recall given precision >= 0.312", (0.31,), (0.0,)),
    Case("accuracy given gap(recall) <= 0.12", (0.4, 0.6), (0.1, 0.1), 4000),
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


def scores(word=""):
    header("false (claimed)", *DESIGNS)
    shares = []
    for seed, case in enumerate(CASES):
        if word not in case.metric:
            continue
        rng, n_studies = np.random.default_rng(seed), N_STUDIES if len(case.base_rates) == 1 else N_GROUP_STUDIES
        results = [[study(case, *design(rng, case)) for _ in range(n_studies)] for design in DESIGNS.values()]
        met, false = np.mean(results, axis=1).T
        row(f"`{case.metric}`", *(f"{wrong:.3f} ({claimed:.2f})" for wrong, claimed in zip(false, met, strict=True)))
        shares.append(false)
    row("mean", *np.mean(shares, axis=0))


def table(rng, n_rows, n_features=10):
    X = rng.normal(size=(n_rows, n_features))
    return X, (X[:, :3] @ [2.0, -1.5, 1.0] - 2 + rng.logistic(size=n_rows) > 0) * 1


def trees():
    forest = ExtraTreesClassifier(12, min_samples_leaf=2, random_state=0)
    return MetricDecision(forest, FLOOR, cv=3, confidence=CONFIDENCE)


def trees_on_customers(rng):
    (X, y), groups = table(rng, 600), np.arange(600).repeat(3)
    return trees().fit(X[groups] + 0.01 * rng.normal(size=(1800, 10)), y[groups], groups=groups)


def trees_on_copies(rng):
    X, y = table(rng, 600)
    rows = np.arange(600).repeat(1 + 3 * y)
    return trees().fit(X[rows], y[rows])


def retuned_from_a_file(rng):
    with tempfile.TemporaryDirectory() as folder:
        X, y = table(rng, 1000)
        save(MetricDecision("precomputed", "f1").fit(X[:, 0], y), f"{folder}/model")
        return load(f"{folder}/model").retune(FLOOR, confidence=CONFIDENCE)


def retuned_linear(rng, n_rows):
    return MetricClassifier("f1").fit(*table(rng, n_rows)).retune(FLOOR, confidence=CONFIDENCE)


MODELS = {
    "extra trees, three rows for each customer": trees_on_customers,
    "extra trees, oversampled": trees_on_copies,
    "`retune` after `save` and `load`": retuned_from_a_file,
    "`retune` of `MetricClassifier`, 11 positives for each feature": lambda rng: retuned_linear(rng, 430),
    "`retune` of `MetricClassifier`, 30 positives for each feature": lambda rng: retuned_linear(rng, 1150),
}


def models(word=""):
    header("model", "claimed", "false", "mean recall")
    X, y = table(np.random.default_rng(99), 100_000)
    for seed, (name, fit) in enumerate(MODELS.items()):
        if word in name:
            rng, new = np.random.default_rng(seed), X[y == 1, 0] if fit is retuned_from_a_file else X[y == 1]
            fitted = [fit(rng) for _ in range(N_FITS)]
            met, recalls = np.transpose([(one.constraints_[0]["met"], one.predict(new).mean()) for one in fitted])
            row(name, met.mean(), np.mean(met * (recalls < 0.9)), recalls.mean())


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The constraints cannot all be met")  # "claimed" counts those
    {"scores": scores, "models": models}[sys.argv[1]](*sys.argv[2:])
