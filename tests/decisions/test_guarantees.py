"""Promises are tested on the population, or on new rows, and with models that can overfit."""

import numpy as np
import pytest
from scipy.stats import beta, norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, RepeatedStratifiedKFold, TunedThresholdClassifierCV

from metricfit import MetricClassifier, MetricClassifierCV, MetricDecision, load, save
from metricfit.boosting import BoostedMetricClassifier
from metricfit.metrics import get

FLOOR = "precision given recall >= 0.8"


def draw(n_samples, seed, n_features=60):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    return X, (2 * X[:, 0] - X[:, 1] - 1 + rng.logistic(size=n_samples) > 0).astype(int)


def normal_scores(rng, n_samples=600):
    y = rng.random(n_samples) < 0.3
    return 2 * y + rng.normal(size=n_samples), y


def population_rates(model):
    """Return the recall and the false-positive rate of a decision on ``normal_scores``."""
    grid = np.linspace(-5, 8, 13001)
    threshold = grid[np.argmax(model.predict(grid))]
    return norm.sf(threshold - 2), norm.sf(threshold)


@pytest.mark.parametrize(
    ("metric", "holds"),
    [
        ("precision given recall >= 0.8", lambda tpr, fpr: tpr >= 0.8),
        ("recall given fp/an <= 0.1", lambda tpr, fpr: fpr <= 0.1),
        ("recall given precision >= 0.75", lambda tpr, fpr: 3 * tpr / (3 * tpr + 7 * fpr) >= 0.75),
        ("f1 given recall >= 0.75 and specificity >= 0.7", lambda tpr, fpr: tpr >= 0.75 and fpr <= 0.3),
        ("recall given informedness >= 0.5", lambda tpr, fpr: tpr - fpr >= 0.5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_floor_holds_in_the_population_as_often_as_promised_and_is_not_timid(metric, holds):
    rng, model = np.random.default_rng(0), MetricDecision("precomputed", metric, confidence=0.9)
    held = [holds(*population_rates(model.fit(*normal_scores(rng)))) for _ in range(80)]
    assert np.mean(held) >= 0.83
    if " and " not in metric:
        assert np.mean(held) < 1


@pytest.mark.parametrize("spelling", ["recall >= 0.8", "tp/(tp + fn) >= 0.8", "fn/ap <= 0.2"])
def test_the_bound_is_clopper_and_pearson_s_however_it_is_spelt(spelling):
    scores, y = normal_scores(np.random.default_rng(0))
    model = MetricDecision("precomputed", f"specificity given {spelling}", confidence=0.9).fit(scores, y)
    hits, (report,) = model.predict(scores)[y].sum(), model.constraints_
    lower = beta.ppf(0.1, hits, y.sum() - hits + 1)
    assert report["confidence_bound"] == pytest.approx(1 - lower if "<=" in spelling else lower)
    assert report["met"]
    assert lower >= 0.8 > beta.ppf(0.1, hits - 1, y.sum() - hits + 2)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_the_scale_of_weights_buys_no_confidence(factor):
    scores, y = normal_scores(np.random.default_rng(0))
    (report,) = (
        MetricDecision("precomputed", FLOOR, confidence=0.9).fit(scores, y, np.full(len(y), factor)).constraints_
    )
    hits = report["held_out"] * y.sum()
    assert report["confidence_bound"] == pytest.approx(beta.ppf(0.1, hits, y.sum() - hits + 1))


@pytest.mark.parametrize(
    "model",
    [
        MetricClassifier(FLOOR, C=10, confidence=0.9, smoothing=np.inf),
        MetricClassifier(FLOOR, C=10, confidence=0.9, smoothing=np.inf, kernel="rbf"),
        MetricClassifierCV(FLOOR, Cs=[10], smoothings=[np.inf], cv=3, confidence=0.9),
        MetricDecision(RandomForestClassifier(10, random_state=0), FLOOR, cv=2, confidence=0.9),
        BoostedMetricClassifier(FLOOR, smoothing=np.inf, n_estimators=10, cv=2, confidence=0.9),
    ],
    ids=["linear", "kernel", "search", "forest", "boosted"],
)
def test_a_floor_holds_on_new_rows_for_a_model_that_overfits(model):
    X_new, y_new = draw(3000, 99)
    recalls = [model.fit(*draw(300, seed)).predict(X_new)[y_new == 1].mean() for seed in range(10)]
    assert sum(recall >= 0.8 for recall in recalls) >= 8
    assert np.mean(recalls) < 0.96


def test_partial_fit_proves_its_floor_on_rows_that_it_did_not_train_on():
    X_new, y_new = draw(3000, 99, 200)
    models = [MetricClassifier(FLOOR, confidence=0.9).partial_fit(*draw(500, s, 200), [0, 1]) for s in range(10)]
    assert sum(model.predict(X_new)[y_new == 1].mean() >= 0.8 for model in models) >= 8


def test_the_report_tells_training_rows_from_held_out_ones():
    X, y = draw(300, 0)
    model = MetricClassifier(FLOOR, C=10, confidence=0.9).fit(X, y)
    (report,) = model.constraints_
    assert report["value"] == model.predict(X)[y == 1].mean()
    assert report["value"] > report["held_out"] > report["confidence_bound"] >= report["bound"] == 0.8
    assert report["met"]


def test_too_few_rows_are_told_how_many_would_do():
    y = np.arange(100) < 20  # 0.95 ** 45 is just under 0.1
    model = MetricDecision("precomputed", "specificity given recall >= 0.95", confidence=0.9)
    with pytest.warns(
        UserWarning, match="22. independent rows are needed, 45 of them positive, and these are worth 100"
    ):
        model.fit(3.0 * y + np.random.default_rng(0).normal(size=100), y)
    assert model.constraints_[0]["held_out"] == 1
    assert not model.constraints_[0]["met"]


def test_a_floor_out_of_reach_is_told_the_best_value():
    with pytest.warns(UserWarning, match="best value reached.*Loosen a bound"):
        MetricDecision("precomputed", "recall given mcc >= 0.95", confidence=0.9).fit(
            *normal_scores(np.random.default_rng(0))
        )


def test_repeated_folds_do_not_count_a_row_twice():
    X, y = draw(200, 0, 3)
    repeated = RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=0)
    (report,) = MetricDecision(LogisticRegression(), FLOOR, cv=repeated, confidence=0.9).fit(X, y).constraints_
    hits = report["held_out"] * y.sum()
    assert report["confidence_bound"] == pytest.approx(beta.ppf(0.1, hits, y.sum() - hits + 1))


def test_copies_of_a_row_stay_in_one_fold_with_groups_or_without(tmp_path):
    (X, y), (X_new, y_new), groups = draw(150, 0), draw(3000, 1), np.tile(np.arange(150), 4)
    model = MetricClassifier(FLOOR, C=10, smoothing=np.inf, cv=GroupKFold(5))
    apart = model.fit(X[groups], y[groups], groups=groups).predict(X_new)
    save(model, tmp_path / "m")
    assert load(tmp_path / "m").cv == 5
    found = model.set_params(cv=5).fit(X[groups], y[groups]).predict(X_new)
    assert apart[y_new == 1].mean() > 0.7
    assert found[y_new == 1].mean() > 0.7


@pytest.mark.parametrize("model", [MetricClassifier("f2", C=10), MetricClassifierCV("f2", Cs=[10], cv=3)], ids=str)
def test_a_wide_model_keeps_its_threshold_on_new_rows(model):
    X_new, y_new = draw(3000, 1, 400)
    scores = model.fit(*draw(300, 0, 400)).decision_function(X_new)
    best = max(get("f2")(y_new, (scores > threshold) * 1) for threshold in np.quantile(scores, np.linspace(0, 1, 40)))
    assert model.score(X_new, y_new) > best - 0.02


def test_cut_points_of_a_wide_model_are_set_on_held_out_scores():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3200, 150))
    y = np.digitize(X[:, 0] + rng.normal(size=3200), [-1.5, -0.5, 0.5, 1.5])
    model = MetricClassifier("squared", C=10, ordinal_form="cut_points").fit(X[:200], y[:200])
    assert -model.score(X[200:], y[200:]) < 1.02 * y.var()  # on its own cut points, it is far worse than a constant


@pytest.mark.parametrize(("n_features", "kept"), [(10, 0.4), (100, 0.0)])
def test_a_narrow_model_keeps_part_of_its_own_slope_where_held_out_rows_show_none(n_features, kept, monkeypatch):
    monkeypatch.setattr("metricfit.estimators.classifier._classifier.needs_held_out", lambda *_: False)
    ratios = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(100, n_features)), rng.integers(5, size=100)
        own, mixed = (
            MetricClassifier("squared", ordinal_form="cut_points", cv=cv).fit(X, y).coef_ for cv in ("auto", 5)
        )
        ratios.append(np.vdot(mixed, own) / np.vdot(own, own))
    assert np.mean(ratios) == pytest.approx(kept, abs=0.2)


def test_confidence_without_a_constraint_does_not_pass_in_silence():
    with pytest.raises(ValueError, match="confidence=0.9 has no effect"):
        MetricClassifier("f1", confidence=0.9).fit(*draw(100, 0, 2))
    with pytest.raises(ValueError, match="confidence=0.9 has no effect"):
        MetricDecision("precomputed", "f1", confidence=0.9).fit([0.1, 0.9], [0, 1])


def test_a_scorer_ranks_misses_below_all_that_meet_the_bound_and_by_how_far():
    class Fixed(LogisticRegression):
        def predict(self, X):
            return X

    model, y = Fixed().fit([[0], [1]], [0, 1]), np.repeat([1, 0], [10, 90])
    flagged = [np.arange(100) < n for n in (9, 100, 8, 7, 0)]
    metric = get("precision given recall >= 0.9")
    values = [metric.scorer(model, one * 1, y) for one in flagged]
    assert values[:2] == [1, 0.1]
    assert (np.diff(values) < 0).all()
    assert np.mean(9 * values[:1] + values[2:3]) < values[1]
    assert metric(y, flagged[3] * 1) == 1


def test_searches_keep_the_constraint_of_a_scorer():
    (X, y), scorer = draw(600, 0, 3), get("precision given recall >= 0.9").scorer
    grid = {"class_weight": [{1: weight} for weight in (0.05, 1, 8, 30)]}
    searches = (
        GridSearchCV(LogisticRegression(), grid, scoring=scorer),
        TunedThresholdClassifierCV(LogisticRegression(), scoring=scorer, cv=2, thresholds=20),
    )
    for search in searches:
        assert 0.9 <= search.fit(X, y).predict(X)[y == 1].mean() < 1
