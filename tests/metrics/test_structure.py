"""What a metric says about itself: its objective, and whether the positive class matters."""

import numpy as np
import pandas as pd
import pytest

from metricfit import metrics
from metricfit._checks import check_aligned
from metricfit.metrics import ConfusionMetric


@pytest.mark.parametrize(
    ("spec", "objective"),
    [
        ("precision GIVEN recall >= 0.8", "precision"),
        ("fpr given recall >= 0.8", "fpr"),
        ("macro_f1 given macro_recall >= 0.5", "macro_f1"),
        ("span_f1 given span_recall >= 0.5", "span_f1"),
        (["f1 given recall >= 0.5", "absolute"], ["f1", "absolute"]),
        ("roc_auc", "roc_auc"),
    ],
)
def test_the_objective_is_the_metric_without_its_constraints(spec, objective):
    found, wanted = metrics.get(spec).objective, metrics.get(objective)
    assert (found, str(found)) == (wanted, str(wanted))


def test_the_objective_of_a_function_keeps_its_direction_and_positive_class():
    def misses(counts):
        return 5 * counts.fn + counts.fp

    metric = ConfusionMetric(misses, False, subject_to="recall >= 0.5", pos_label="a")
    assert metric.objective == ConfusionMetric(misses, False, pos_label="a")
    assert str(metric.objective) == "misses"
    assert metric.constraints


@pytest.mark.parametrize(
    ("spec", "symmetric"),
    [
        *((name, True) for name in ("accuracy", "mcc", "kappa", "balanced_accuracy", "roc_auc", "log_loss", "gmean")),
        ("macro_f1", True),
        ("-(fp + fn)", True),
        ("accuracy given gap(pp/all) <= 0.1", True),
        ("mcc given recall >= 0.6 and specificity >= 0.6", True),
        ("mcc given recall >= 0.6 and specificity >= 0.7", False),
        ("accuracy given gap(recall) <= 0.1", False),
        ("-(fp + 1.001*fn)", False),
        *((name, False) for name in ("f1", "recall", "average_precision", "precision@10", "partial_auc@0.1")),
    ],
)
def test_symmetry_is_read_from_the_formula(spec, symmetric):
    assert metrics.get(spec).is_symmetric is symmetric


def test_rows_in_another_order_are_refused_and_other_indexes_are_taken_by_position():
    X = pd.DataFrame({"a": [1, 2, 3]}, index=[7, 8, 9])
    y = pd.Series([0, 1, 1], index=[9, 7, 8])
    with pytest.raises(ValueError, match=r"groups has the index of X in another order.*groups.loc\[X.index\]"):
        check_aligned(X, y=[0, 1, 1], groups=y)
    matrix = pd.DataFrame({"a": y, "b": 1 - y})
    for names, truth in (("f1", "log_loss", "roc_auc", "rmse"), y), (("macro_f1", "roc_auc", "ndcg"), matrix):
        for name in names:
            with pytest.raises(ValueError, match="y_pred has the index of y_true"):
                metrics.get(name)(truth, truth.sort_index())
    check_aligned(X, y=y.loc[X.index], sample_weight=y.reset_index(drop=True), groups=None, context=np.ones(3))
