import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import matrix_game, multiclass_data, random_costs

from metricfit import MetricClassifier, MetricClassifierCV
from metricfit.games.cost._game import RowCostGame
from metricfit.metrics import Abstain, CostMatrix


def loans(n=2000):
    """Return features, defaults, costs that depend on each loan's size and rate, and the cheapest decisions."""
    rng = np.random.default_rng(0)
    X, costs = rng.normal(size=(n, 2)), np.zeros((n, 2, 2))
    risk, costs[:, 1, 0] = expit(2 * X[:, 0] - 1), rng.lognormal(7, 0.7, n)
    costs[:, 0, 1] = costs[:, 1, 0] * rng.choice([0.05, 0.3, 2], n)
    return X, (rng.random(n) < risk).astype(int), costs, risk * costs[:, 1, 0] > (1 - risk) * costs[:, 0, 1]


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (4, 5)])
def test_each_row_plays_its_own_matrix_game(shape):
    rng = np.random.default_rng(0)
    costs, scores = rng.normal(size=(20, *shape)), rng.normal(size=(20, shape[0]))
    costs[0] = 3
    game = RowCostGame(costs)
    expected = [
        matrix_game(f[:, None] + table - table.min(axis=1, keepdims=True))
        for f, table in zip(scores, costs, strict=True)
    ]
    assert_allclose(game.play(scores, game.units, 0).value, expected, atol=1e-9)
    smooth = game.play(scores, game.units, 0.01)
    assert_allclose(smooth.value, expected, atol=0.01 * np.log(shape[0]))
    assert smooth.gap.max() < 1e-8


@pytest.mark.parametrize("smoothing", [0, 0.3])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_one_table_for_every_row_is_that_cost_matrix(kernel, smoothing):
    (X, y), table = multiclass_data(60), random_costs(4, 1)
    each, options = np.tile(table, (60, 1, 1)), {"kernel": kernel, "smoothing": smoothing}
    model = MetricClassifier(**options).fit(X, y, costs=each)
    expected = MetricClassifier(CostMatrix(table), **options).fit(X, y)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-3)
    assert_array_equal(model.predict(X, costs=each), expected.predict(X))
    assert model.score(X, y, costs=each) == pytest.approx(expected.score(X, y))


@pytest.mark.parametrize("smoothing", [0.3, np.inf])
def test_decisions_follow_each_row_s_costs_in_any_currency(smoothing):
    X, y, costs, cheapest = loans()
    model = MetricClassifier(smoothing=smoothing).fit(X, y, costs=costs)
    predicted, rows = model.predict(X, costs=costs), np.arange(len(y))
    assert model.score(X, y, costs=costs) == pytest.approx(-costs[rows, y, predicted].mean())
    assert costs[rows, y, predicted].mean() < 1.05 * costs[rows, y, cheapest.astype(int)].mean()
    by_mean = model.predict(X, costs=np.broadcast_to(costs.mean(axis=0), costs.shape))
    assert costs[rows, y, predicted].mean() < 0.85 * costs[rows, y, by_mean].mean()
    assert_array_equal(model.fit(X, y, costs=100 * costs - 5).predict(X, costs=costs), predicted)


def test_a_model_fitted_without_costs_takes_the_cheapest_action_under_its_probabilities():
    X, y, costs, cheapest = loans()
    assert (MetricClassifier(smoothing=np.inf).fit(X, y).predict(X, costs=costs) == cheapest).mean() > 0.97
    with pytest.raises(ValueError, match="pass costs to fit"):
        MetricClassifier(smoothing=0).fit(X, y).predict(X, costs=costs)


def test_the_metric_names_the_axes():
    X, y, costs, _ = loans(300)
    costs, words = np.dstack([costs, np.full((300, 2), 150)]), np.array(["repaid", "lost", "refer"])
    expected = words[MetricClassifier(tol=1e-8).fit(X, y, costs=costs).predict(X, costs=costs)]
    model = MetricClassifier(CostMatrix(costs[0], words), tol=1e-8).fit(X, words[y], costs=costs)
    assert_array_equal(model.predict(X, costs=costs), expected)
    assert -1 in MetricClassifier(Abstain(0.2, -1)).fit(X, y, costs=costs).predict(X, costs=costs)


@pytest.mark.parametrize("model", [MetricClassifier(), MetricClassifierCV(Cs=[1], cv=2)], ids=["plain", "search"])
def test_costs_are_routed_through_pipelines_and_cross_validation(model):
    X, y, costs, _ = loans(400)
    train, test = np.arange(300), np.arange(300, 400)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(costs=True).set_predict_request(costs=True)
        model.set_score_request(costs=True)
        pipeline = make_pipeline(StandardScaler(), model)
        found = cross_val_score(pipeline, X, y, cv=[(train, test)], params={"costs": costs})
        predicted = pipeline.fit(X[train], y[train], costs=costs[train]).predict(X[test], costs=costs[test])
    assert found[0] == pytest.approx(-costs[test, y[test], predicted].mean())


@pytest.mark.parametrize(
    ("metric", "costs", "message"),
    [
        ("accuracy", 1 - np.eye(2), r"pass \(20, n_classes, n_actions\)"),
        ("accuracy", np.ones((20, 3, 3)), "3 classes, but y has 2"),
        ("accuracy", np.full((20, 2, 2), np.nan), r"costs\[0, 0, 0\] is NaN"),
        ("accuracy", np.ones((20, 2, 2)) * np.eye(2), "negate them"),
        ("f1", np.ones((20, 2, 2)), "cannot go with 'f1'"),
    ],
)
def test_bad_costs_are_refused(metric, costs, message):
    with pytest.raises(ValueError, match=message):
        MetricClassifier(metric).fit(*loans(20)[:2], costs=costs)
