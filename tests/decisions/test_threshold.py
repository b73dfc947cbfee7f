import numpy as np
import pytest
from scipy.stats import norm

from metricfit.decisions._threshold import best_threshold
from metricfit.metrics import get


@pytest.mark.parametrize(
    "spec", ["f1", "mcc", "gmean", "precision given recall >= 0.8", "recall given fp/an <= 0.2 and precision >= 0.3"]
)
@pytest.mark.parametrize("seed", range(5))
def test_the_cut_is_the_best_feasible_threshold(spec, seed):
    rng, metric = np.random.default_rng(seed), get(spec)
    y = rng.random(60) < 0.3
    scores, weights = np.round(y + rng.normal(size=60), 1), rng.random(60)

    def feasible(threshold):
        return all(report["met"] for report in metric.report_constraints(metric.counts(y, scores > threshold, weights)))

    best = max(metric(y, scores > t, weights) for t in np.append(scores, -np.inf) if feasible(t))
    cut = best_threshold(metric, scores, y, weights)
    assert metric(y, scores > cut.value, weights) == pytest.approx(best) == cut.gain
    assert feasible(cut.value)


def test_tied_scores_are_never_split_and_all_positive_is_a_candidate():
    cut = best_threshold(get("f1"), np.zeros(4), np.array([True, True, False, False]), None)
    assert cut.value < 0
    assert cut.gain == pytest.approx(2 / 3)


@pytest.mark.parametrize(("confidence", "low", "high"), [(None, 0.35, 0.65), (0.9, 0.85, 0.98)])
def test_confidence_is_about_how_often_a_constraint_holds_in_the_population(confidence, low, high):
    rng, metric = np.random.default_rng(0), get("specificity given recall >= 0.8")
    y = np.arange(500) < 150
    cuts = [best_threshold(metric, 2 * y + rng.normal(size=500), y, None, confidence).value for _ in range(300)]
    assert low < np.mean(norm.sf(cuts, loc=2) >= 0.8) < high
