"""`explain` against exact Shapley values, and its time beside `predict` and SHAP's permutation explainer."""

import importlib.util
import itertools
import math
import warnings

import numpy as np
from _common import header, row
from drift import cpu, features, trees

TABLES = ["business/hmeq", "business/stroke", "business/machine_failure", "business/hpc_jobs", "binary/whitewine"]
TABLES += ["binary/californiahousing", "binary/abalone"]
N_ROWS = 30


def as_numbers(name):
    """Return a table with its categories as codes, which every explainer takes."""
    X, y = features(name)
    codes = {column: X[column].cat.codes for column in X.select_dtypes("category")}
    return X.assign(**codes).to_numpy(float), y == y.max()


def exact_values(score, rows, typical):
    n = len(typical)
    subsets = np.array(list(itertools.product([False, True], repeat=n)))
    weights = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)] + [0.0])
    sizes = subsets.sum(axis=1, keepdims=True)
    signed = np.where(subsets, weights[sizes - 1], -weights[sizes])
    return np.array([score(np.where(subsets, own, typical)) @ signed for own in rows])


def random_orders(score, rows, typical, n_pairs, rng):
    """The method of SHAP's permutation explainer: new random orders for each row, each with its reverse."""
    values = np.zeros(rows.shape)
    for own, sums in zip(rows, values, strict=True):
        ranks = np.array([rng.permutation(len(own)) for _ in range(n_pairs)])
        ranks = np.vstack([ranks, len(own) - 1 - ranks])
        mixed = np.where(ranks[:, None] < np.arange(len(own) + 1)[:, None], own, typical)
        steps = np.diff(score(mixed.reshape(-1, len(own))).reshape(len(ranks), -1))
        sums += np.take_along_axis(steps, ranks, axis=1).mean(axis=0)
    return values


def error(values, exact):
    return float(np.abs(values - exact).sum() / np.abs(exact).sum())


def agreement(values, exact):
    """Return the share of the three largest reasons that are among the exact three, and of rows where all are."""
    sizes = np.abs(exact)
    chosen = np.take_along_axis(sizes, np.argsort(-np.abs(values))[:, :3], axis=1)
    is_right = chosen >= np.sort(sizes)[:, [-3]] - 1e-12
    return float(is_right.mean()), float(is_right.all(axis=1).mean())


def main():
    rng, models = np.random.default_rng(0), {}
    header("table", "columns", "reasons that agree", "rows where all three do", "error", "error of 11 random pairs")
    for name in TABLES:
        X, y = as_numbers(name)
        order = rng.permutation(len(y))
        rows, train = X[order[:N_ROWS]], order[N_ROWS:5000]
        if X.shape[1] > 12:
            continue
        model = trees(X[train], y[train])
        score, typical = model._unwatched().decision_function, np.array(model._profile.typical)
        exact, values = exact_values(score, rows, typical), model.explain(rows).to_numpy()[:, :-1]
        rival = random_orders(score, rows, typical, 11, rng)
        row(name.split("/")[1], X.shape[1], *agreement(values, exact), error(values, exact), error(rival, exact))
        models[name] = model, score, typical, rows, exact, X[order[:500]]

    model, score, typical, rows, exact, many = models["business/hmeq"]
    predicting, results = cpu(lambda: model.predict(many), 10), {}
    results["explain"] = model.explain(rows).to_numpy()[:, :-1], cpu(lambda: model.explain(many), 1)
    seconds = cpu(lambda: random_orders(score, many, typical, 11, rng), 1)
    results["11 random pairs, row by row"] = random_orders(score, rows, typical, 11, rng), seconds
    if importlib.util.find_spec("shap"):
        import shap

        explainer = shap.PermutationExplainer(score, typical[None], seed=0)
        values = explainer(rows, max_evals=275, silent=True).values
        results["SHAP"] = values, cpu(lambda: explainer(many, max_evals=275, silent=True), 1)
    header("500 rows of hmeq", "error", "CPU seconds", "times predict")
    for name, (values, seconds) in results.items():
        row(name, error(values, exact), seconds, round(seconds / predicting))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    main()
