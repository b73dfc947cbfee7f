"""``gap`` and ``worst``, and a threshold for each group."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import private_files

from metricfit import MetricClassifier, MetricDecision, load, save, solve
from metricfit.decisions import _threshold
from metricfit.metrics import get
from metricfit.metrics._counts import Counts, evaluate

PARITY = "f2 given gap(pp/all) <= 0.02"


def draw(n_samples, n_groups, seed):
    """Later groups have more positives, and scores that tell them apart less well."""
    rng = np.random.default_rng(seed)
    groups = np.arange(n_samples) % n_groups
    y = (rng.random(n_samples) < 0.2 + 0.3 * groups / (n_groups - 1)) * 1
    return (2 - groups / n_groups) * y + rng.normal(size=n_samples), y, groups


def test_gap_and_worst_are_what_they_say():
    y, predicted, groups = [1, 1, 0, 0, 1, 1, 0, 0], [1, 1, 1, 0, 1, 0, 0, 0], list("aaaabbbb")

    def value(formula):
        return get(f"accuracy + {formula}/1000")(y, predicted, sensitive_features=groups) * 1000 - 750

    assert [value(text) for text in ("gap(pp/all)", "worst(recall)", "worst(fp/an)")] == pytest.approx([0.5, 0.5, 0.5])
    assert value("worst(precision)") == pytest.approx(2 / 3)
    assert get(PARITY)(y, predicted) == get("f2")(y, predicted)
    with pytest.raises(ValueError, match="sensitive_features is missing"):
        get("worst(f1)")(y, predicted)


@pytest.mark.parametrize("text", ["gap(worst(f1))", "f1 - gap(1)", "f1 - gap", "worst(f1"])
def test_a_bad_comparison_of_groups_is_refused(text):
    with pytest.raises(ValueError, match="Bad metric"):
        get(text)


@pytest.mark.parametrize(
    ("metric", "n_groups"),
    [
        ("accuracy given gap(pp/all) <= 0.05", 2),
        ("f2 given gap(recall) <= 0.1 and gap(fp/an) <= 0.1", 2),
        ("worst(f1)", 3),
        ("mcc - gap(pp/all)", 3),
        ("precision given worst(recall) >= 0.7", 3),
        ("f1 given gap(pp/all) <= 0.05", 3),
        ("f1 given worst(pp/all) <= 0.3", 3),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_the_thresholds_are_the_best_that_enumeration_finds(metric, n_groups, seed, monkeypatch):
    monkeypatch.setattr(_threshold, "_TRUSTED_ROWS", 0)  # so that the search judges by the labels alone
    (scores, y, groups), metric = draw(90, n_groups, seed), get(metric)
    ranked = [y[groups == g][np.argsort(-scores[groups == g])] for g in range(n_groups)]
    sizes = np.array(list(itertools.product(*(range(len(own) + 1) for own in ranked)))).T
    tp = np.array([np.append(0, own.cumsum())[size] for own, size in zip(ranked, sizes, strict=True)])
    counts = Counts.of_groups(Counts.from_margins(tp, sizes, np.sum(ranked, axis=1)[:, None], 90 // n_groups))
    allowed = np.all([c.slack(evaluate(c.formula, counts)) >= 0 for c in metric.constraints], axis=0)
    best = np.where(allowed, metric.value(counts), -np.inf).max()

    model = MetricDecision("precomputed", metric).fit(scores, y, sensitive_features=groups)
    predicted = model.predict(scores, sensitive_features=groups)
    assert all(report["met"] for report in metric.check_constraints(y, predicted, None, groups))
    assert model.score(scores, y, sensitive_features=groups) == pytest.approx(best)


def test_a_gap_holds_in_the_population_with_confidence():
    model, grid, held = (
        MetricDecision("precomputed", "accuracy given gap(pp/all) <= 0.08", confidence=0.9),
        np.linspace(-4, 6, 5001),
        [],
    )
    for seed in range(25):
        scores, y, groups = draw(2000, 2, seed)
        model.fit(scores, y, sensitive_features=groups)
        low, high = (grid[np.argmax(model.predict(grid, sensitive_features=np.full(5001, g)))] for g in (0, 1))
        rates = 0.2 * norm.sf(low - 2) + 0.8 * norm.sf(low), 0.5 * norm.sf(high - 1.5) + 0.5 * norm.sf(high)
        held.append(abs(rates[0] - rates[1]))
    assert np.mean(np.array(held) <= 0.08) >= 0.84
    assert np.mean(held) > 0.03


def test_each_group_is_reported_and_the_decision_is_stored_and_retuned(tmp_path):
    scores, y, groups = draw(2000, 4, 0)
    given = pd.DataFrame({"sex": np.array(["f", "m"])[groups % 2], "old": groups > 1})
    plain = MetricDecision("precomputed", "f2").fit(scores, y, sensitive_features=given)
    assert np.ptp(plain.groups_["flagged"]) > 0.1
    save(plain.retune(PARITY), tmp_path / "m")
    model = load(tmp_path / "m")
    assert not private_files(pickle.dumps([model, get(PARITY).scorer]))
    predicted = model.predict(scores, sensitive_features=given)
    expected = given.assign(flagged=predicted).groupby(["sex", "old"])["flagged"].mean()
    pd.testing.assert_series_equal(model.groups_["flagged"], expected)
    assert np.ptp(expected) == pytest.approx(model.constraints_[0]["held_out"])
    assert np.ptp(expected) <= 0.02 + 1e-12
    assert_array_equal(model.predict(scores[:7], sensitive_features=given[:7]), predicted[:7])


def test_a_search_over_a_pipeline_passes_the_groups_on():
    scores, y, groups = draw(3000, 2, 0)
    metric = get("f1 given gap(pp/all) <= 0.1")
    pipeline = make_pipeline(StandardScaler(), MetricDecision(LogisticRegression(), cv=2))
    grid = {"metricdecision__metric": ["f1", "f1 given gap(pp/all) <= 0.01"]}
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, grid, scoring=metric.scorer, cv=2).fit(
            scores[:, None], y, sensitive_features=groups
        )
    assert search.best_index_ == 1
    assert search.cv_results_["mean_test_score"][0] < 0 < search.best_score_


def test_groups_that_cannot_be_used_are_refused():
    scores, y, groups = draw(200, 2, 0)
    model = MetricDecision("precomputed", "f1 given gap(recall) <= 0.1")
    with pytest.raises(ValueError, match="pass each row's group to fit"):
        model.fit(scores, y)
    with pytest.raises(ValueError, match="200 group.*cut a number into bands"):
        model.fit(scores, y, sensitive_features=scores)
    with pytest.raises(ValueError, match="group 0 has held-out rows of one class only, so it has no recall"):
        model.fit(scores, y * groups, sensitive_features=groups)
    model.fit(scores, y, sensitive_features=groups)
    with pytest.raises(ValueError, match="sensitive_features is missing"):
        model.predict(scores)
    with pytest.raises(ValueError, match="group 2.*not seen"):
        model.predict(scores, sensitive_features=groups + 1)
    with pytest.raises(ValueError, match="pass each row's group to fit"):
        MetricClassifier(PARITY).fit(scores[:, None], y)
    with pytest.raises(ValueError, match="compares groups"):
        solve("worst(f1)", scores, n_positive=5)


@pytest.mark.parametrize(("pos_label", "flagged"), [(None, [0.25, 0.75]), (0, [0.75, 0.25])])
def test_the_rates_of_each_group_are_reported_under_accuracy_too(pos_label, flagged):
    y, groups = np.tile([1, 0, 0, 0, 1, 1, 1, 0], 10), np.tile(np.repeat(["a", "b"], 4), 10)
    model = MetricDecision("precomputed", pos_label=pos_label).fit(y + 0.0, y, sensitive_features=groups)
    assert model.groups_["flagged"].tolist() == flagged
    assert model.groups_["accuracy"].tolist() == [1, 1]
