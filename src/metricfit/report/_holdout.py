"""One held-out comparison of a model with logistic regression, at its default decision and at its best."""

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from metricfit._checks import Array, Ints
from metricfit.decisions._threshold import best_threshold
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._priced import row_costs
from metricfit.estimators.classifier._search import MetricClassifierCV
from metricfit.metrics import ConfusionMetric
from metricfit.metrics._labels import label_array, positive_sign
from metricfit.metrics._row_costs import arranged
from metricfit.report._results import Result, judge

HELD_OUT = 0.25


def held_out_rows(y: Array, seed: int) -> Ints:
    """Return about a quarter of each class's rows, at random. Every class keeps a row for training."""
    shuffled = np.random.default_rng(seed).permutation(len(y))
    groups = (shuffled[y[shuffled] == label] for label in np.unique(y))
    return np.sort(np.concatenate([rows[: int(HELD_OUT * len(rows) + 0.5)] for rows in groups]))


def _best_for_log_loss(search: MetricClassifierCV) -> float:
    """Return the C that the search found best for log loss, so that the rival is tuned as much as the model is."""
    results = search.cv_results_
    best = np.lexsort([results["mean_test_score"], results["param_smoothing"]])[-1]
    return float(results["param_C"][best])


def held_out_results(model: Pipeline, table: pd.DataFrame, y: Array, test: Ints) -> dict[str, Result]:
    """Fit a copy of the model and the rival without the test rows, and judge them on those rows."""
    train = np.setdiff1d(np.arange(len(y)), test)
    encoder, classifier = model[0].refitted(table.iloc[train]), clone(model[1])
    X_train, X_test = encoder.transform(table.iloc[train]), encoder.transform(table.iloc[test])
    costs = row_costs(model, table)
    train_costs, test_costs = (None, None) if costs is None else (costs[train], costs[test])
    classifier.fit(X_train, y[train], costs=train_costs)
    metric, classes = classifier._metric, classifier.classes_

    codes, searched = np.searchsorted(classes, y[train]), isinstance(classifier, MetricClassifierCV)
    rival = plain = LogisticRegression(C=getattr(classifier, "C", 1.0), max_iter=2000).fit(X_train, codes)
    if searched:  # the C that suits the best decision may not suit the usual one
        rival = clone(plain).set_params(C=_best_for_log_loss(classifier)).fit(X_train, codes)
    if metric.takes_scores:
        sign = positive_sign(metric.pos_label, classes)
        rankers = {"metricfit": classifier, "logistic regression": rival}
        return {name: judge(metric, y[test], sign * one.decision_function(X_test)) for name, one in rankers.items()}
    usual = "at 0.5" if len(classes) == 2 else "likeliest class"
    predictions = {
        "metricfit": classifier.predict(X_test, test_costs),
        f"logistic regression, {usual}": classes[plain.predict(X_test)],
    }
    if metric.is_cost:
        listed = metric.cost_table(classes.tolist())
        each = listed.costs if test_costs is None else arranged(metric, test_costs, classes.tolist(), listed.actions)
        cheapest = (rival.predict_proba(X_test)[:, None] @ each)[:, 0].argmin(axis=1)
        predictions["logistic regression, cheapest action"] = label_array(listed.actions)[cheapest]
    elif not isinstance(metric, ConfusionMetric):
        tuned = MetricClassifier(metric, C=rival.C, smoothing=np.inf).fit(X_train, y[train])
        predictions["logistic regression, best decision"] = tuned.predict(X_test)
    else:
        sign = positive_sign(metric.pos_label, classes)
        scores, positive = sign * rival.decision_function(X_train), y[train] == metric.pos_label
        cut = best_threshold(metric, scores, positive, None, classifier.confidence)
        called = sign * rival.decision_function(X_test) > cut.value
        predictions["logistic regression, best threshold"] = classes[::sign][called.astype(np.intp)]
    return {name: judge(metric, y[test], predicted, test_costs) for name, predicted in predictions.items()}
