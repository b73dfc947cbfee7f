import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, logsumexp
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from watching_support import blobs, loans

import metricfit
from metricfit import MetricClassifier, MetricDecision
from metricfit.decisions._drift import recalibrated
from metricfit.metrics import CostMatrix
from metricfit.model._calibration import Calibration


def test_the_new_calibration_and_its_evidence_are_those_of_a_grid():
    rng = np.random.default_rng(0)
    z = rng.normal(-1, 1.5, 200)
    y = (rng.random(200) < expit(0.8 * z + 0.3)).astype(int)
    same = Calibration(np.array([[-50.0, 50], [-50, 50]]), 1.0, np.zeros(1))
    new, evidence = recalibrated(same, z[:, None], y, np.ones(200), np.array([0.7, 0.3]))

    a, b = np.mgrid[-1:2:151j, -0.8:0.6:141j].reshape(2, -1, 1)
    moved = z + a + b * (z - logit(0.3))
    gains = (y * moved - np.logaddexp(0, moved)).sum(axis=1) - (y * z - np.logaddexp(0, z)).sum()
    posterior = gains - (a**2 + (b / 0.3) ** 2)[:, 0] / 2 - np.log(2 * np.pi * 0.3)
    assert evidence == pytest.approx(logsumexp(posterior) + np.log(0.02 * 0.01), abs=0.05)
    assert_allclose(new.apply(z[:, None])[:, 0], z + expit(evidence) * (moved[posterior.argmax()] - z), atol=0.04)


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(
    ("metric", "before", "after"), [("f1", [0.9, 0.1], [0.5, 0.5]), ("accuracy", [0.7, 0.2, 0.1], [0.2, 0.3, 0.5])]
)
@pytest.mark.parametrize("kind", [MetricClassifier, lambda metric: MetricDecision(LogisticRegression(), metric, cv=2)])
def test_recent_rows_recover_what_a_model_of_the_new_base_rate_reaches(kind, metric, before, after, has_labels):
    model, later = kind(metric).fit(*blobs(3000, before)), blobs(10_000, after, 2)
    X, y = blobs(800, after, 1)
    best = kind(metric).fit(*blobs(3000, after, 3)).score(*later)
    assert model.score(*later) < best - 0.03
    assert model.retune(X=X, y=y if has_labels else None).score(*later) > best - 0.012


def test_a_recall_is_proven_again_on_the_recent_rows_alone():
    def drifted(n_rows, seed):
        X, y = blobs(n_rows, [0.7, 0.3], seed)
        return X - 0.8 * y[:, None] * [0, 1, 0, 0], y

    forest = RandomForestClassifier(10, min_samples_leaf=5, random_state=0)
    model = MetricDecision(forest, "precision given recall >= 0.8", confidence=0.9, cv=2)
    model.fit(*blobs(2000, [0.7, 0.3]))
    X, y = drifted(10_000, 1)
    recalls = [
        model.retune(X=X, y=y).predict(later).mean()
        for later in [X[y == 1]]
        for X, y in (drifted(300, seed) for seed in range(2, 32))
    ]
    assert model.predict(X[y == 1]).mean() < 0.75
    assert np.mean(np.array(recalls) >= 0.8) >= 0.8
    with pytest.warns(UserWarning, match="recall >= 0.8"):
        assert not model.retune(X=X[:20], y=y[:20]).constraints_[0]["met"]


def test_each_renewal_starts_from_the_fit_and_later_ones_use_the_recent_rows(tmp_path):
    model = MetricClassifier("f1").fit(*blobs(2000, [0.9, 0.1]))
    (X, y), (other, its_y) = blobs(400, [0.5, 0.5], 1), blobs(400, [0.2, 0.8], 2)
    metricfit.save(model.retune(X=other, y=its_y), tmp_path / "a.model")
    again = metricfit.load(tmp_path / "a.model").retune(X=X, y=y)
    assert_allclose(again.decision_function(X), model.retune(X=X, y=y).decision_function(X))
    assert again.retune("recall given pp/all <= 0.5").predict(X).mean() == pytest.approx(0.5, abs=0.02)


def test_without_labels_other_drift_changes_nothing(wrapped):
    X, _ = loans(1000, 1)
    assert_array_equal(wrapped.retune(X=X).predict(X), wrapped.predict(X))
    X["debt"] += 8
    with pytest.warns(UserWarning, match="'debt'.*pass their labels"):
        assert_array_equal(wrapped.retune(X=X).predict(X), wrapped.predict(X))


def test_an_estimated_base_rate_proves_no_precision(wrapped):
    X, _ = loans(2000, 1, rate=0.45)
    with pytest.warns(UserWarning, match="precision >= 0.7.*unproven"):
        model = wrapped.retune("f1 given precision >= 0.7 and recall >= 0.5", X=X)
    assert [report["met"] for report in model.constraints_] == [False, True]


def test_costs_for_each_row_follow_the_new_probabilities():
    def priced(n_rows, seed, rate):
        X, y = loans(n_rows, seed, rate)
        return X[["amount", "late"]].assign(amount=X["amount"] / 1000), y

    model = MetricDecision(LogisticRegression(), CostMatrix([[0, 5], ["amount", 0]]), cv=2).fit(*priced(2000, 0, 0.1))
    (X, y), later = priced(500, 1, 0.4), priced(5000, 2, 0.4)
    renewed = model.retune(X=X, y=y)
    chance = renewed.predict_proba(later[0])[:, 1]
    assert_array_equal(renewed.predict(later[0]), chance * later[0]["amount"] > 5 * (1 - chance))
    assert renewed.score(*later) > model.score(*later) + 0.2
    assert renewed.check(later[0]).estimate == pytest.approx(-renewed.score(*later), rel=0.15)


def test_a_gap_between_groups_is_closed_again():
    def people(n_rows, seed, lead):
        X, y = blobs(n_rows, [0.6, 0.4], seed)
        groups = np.arange(n_rows) % 2
        return {"X": X + lead * groups[:, None] * [0, 1, 0, 0], "y": y, "sensitive_features": groups}

    model = MetricDecision(LogisticRegression(), "accuracy given gap(pp/all) <= 0.03", cv=2).fit(**people(2000, 0, 0))
    later = people(10_000, 2, 1) | {"y": None}
    assert model.check(**later).constraints[0]["value"] > 0.1
    assert model.retune(**people(3000, 1, 1)).check(**later).constraints[0]["value"] < 0.06


def test_a_model_that_kept_no_scores_takes_labels():
    model = MetricClassifier("f1").partial_fit(*blobs(2000, [0.9, 0.1]), classes=[0, 1])
    (X, y), later = blobs(500, [0.4, 0.6], 1), blobs(5000, [0.4, 0.6], 2)
    assert model.retune(X=X, y=y).retune("f1").score(*later) > model.score(*later) + 0.03


def test_rows_that_cannot_renew_a_decision_are_refused(wrapped):
    X, y = loans(400, 1)
    for arguments, message in [
        (dict(zip("Xy", loans(4000), strict=True)), "rows of training"),
        ({"X": X, "y": 0 * y}, "random sample"),
        ({"X": X.fillna(-999), "y": y}, "broken"),
        ({"y": y}, "pass those rows as X"),
        ({"X": X, "prevalence": 0.1}, "only one"),
        ({"X": X, "sample_weight": y}, "no effect without y"),
    ]:
        with pytest.raises(ValueError, match=message):
            wrapped.retune(**arguments)
