import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from labellings import chain, grid, labellings, listed_value, score_of, sentences, sticky_sequences
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from support import shared

from metricfit import GraphTagger, SequenceTagger, solve_graph
from metricfit.metrics import Abstain, CostMatrix, Ordinal
from metricfit.solvers.graph import _dual_ascent as _structured_ascent
from metricfit.solvers.graph import _fit as _structured

X, Y = sticky_sequences()


def node_scores(model, features):
    scores = features @ model.coef_.T + model.intercept_
    if isinstance(model, SequenceTagger):
        scores[0] += model.start_transitions_
        scores[-1] += model.end_transitions_
    return scores


def penalty(model):
    names = ("coef_", "intercept_", "transitions_", "edge_coef_", "start_transitions_", "end_transitions_")
    return 0.5 * sum(np.sum(getattr(model, name, 0) ** 2) for name in names)


@pytest.fixture(params=["descent", "ascent"])
def solver(request, monkeypatch):
    monkeypatch.setattr(_structured, "_suits_ascent", lambda design: request.param == "ascent")


@pytest.mark.usefixtures("solver")
@pytest.mark.parametrize("smoothing", [0, 0.3, 3])
def test_the_objective_is_the_one_that_enumeration_gives(smoothing):
    rng, shapes = np.random.default_rng(0), [chain(4), [[0, 1], [1, 2], [2, 0]], [[3, 0], [1, 0]], []] * 2
    graphs = [(rng.normal(size=(4, 2)), edges, rng.normal(size=(len(edges), 2))) for edges in shapes]
    y, weights = rng.integers(3, size=(8, 4)), rng.uniform(0, 5, (8, 4))
    model = GraphTagger("squared", C=0.3, smoothing=smoothing).fit(graphs, y, node_weights=weights)
    # The costs are divided by the mean mistake, 2, and the weights by their mean.
    t, costs, losses = smoothing / (1 + smoothing), (np.arange(3.0)[:, None] - np.arange(3)) ** 2 / 2, []
    for (features, edges, edge_features), labels, own in zip(graphs, y, weights / weights.mean(), strict=True):
        tables = model.transitions_ + np.einsum("abf,ef->eab", model.edge_coef_, edge_features)
        data = node_scores(model, features), edges, tables
        losses.append(listed_value(costs, *data, (1 - t) * own, t) - score_of(labels, *data))
    assert (
        model.objective_ * (1 - model.dual_gap_) - 1e-7 <= penalty(model) + 0.3 * sum(losses) <= model.objective_ + 1e-7
    )
    assert model.dual_gap_ <= 0.01


@pytest.mark.usefixtures("solver")
def test_infinite_smoothing_is_a_conditional_random_field():
    short = [(x[:4], labels[:4]) for x, labels in zip(X[:12], Y, strict=False)]

    def earned(weights, features, labels):
        return score_of(labels, features @ weights[:9].reshape(3, 3), chain(len(features)), weights[9:].reshape(3, 3))

    def objective(weights):
        losses = [logsumexp(earned(weights, x, labellings(len(x), 3))) - earned(weights, x, y) for x, y in short]
        return 0.5 * weights @ weights + 2 * sum(losses)

    best = minimize(objective, np.zeros(18))
    model = SequenceTagger(C=2, smoothing=np.inf, fit_intercept=False, tol=1e-9).fit(*zip(*short, strict=True))
    assert model.objective_ == pytest.approx(best.fun)
    assert_allclose(np.append(model.coef_.T, model.transitions_), best.x, atol=1e-3)
    every = labellings(4, 3)
    marginals = np.einsum("y,yia->ia", softmax(earned(best.x, X[0][:4], every)), np.eye(3)[every])
    assert_allclose(model.predict_proba([X[0][:4]])[0], marginals, atol=1e-3)


@pytest.mark.usefixtures("solver")
@pytest.mark.parametrize(("metric", "smoothing"), [("accuracy", 0), ("absolute", 0.3), (Abstain(0.2, -1), 1)])
def test_the_gap_of_a_rough_fit_covers_its_distance_from_a_close_one(metric, smoothing):
    rough, close = (SequenceTagger(metric, smoothing=smoothing, tol=tol).fit(X, Y) for tol in (0.2, 2e-3))
    assert close.dual_gap_ < rough.dual_gap_ <= 0.2
    assert rough.objective_ * (1 - rough.dual_gap_) <= close.objective_ <= rough.objective_


@pytest.mark.usefixtures("solver")
@pytest.mark.parametrize("smoothing", [0.02, 1])
def test_a_sample_weight_counts_as_that_many_examples(smoothing):
    counts, weights = np.arange(len(X)) % 4, [1.0 + labels for labels in Y]
    many_X, many_Y, many_weights = ([part[i] for i in np.arange(len(X)).repeat(counts)] for part in (X, Y, weights))
    model = SequenceTagger("absolute", C=0.05, smoothing=smoothing, tol=1e-3)
    repeated = clone(model).fit(many_X, many_Y, node_weights=many_weights)
    model.fit(X, Y, counts, node_weights=weights)
    assert model.objective_ == pytest.approx(repeated.objective_, rel=1e-3)
    assert model.objective_ * (1 - model.dual_gap_) <= repeated.objective_
    assert model.score(X, Y, counts) == pytest.approx(model.score(many_X, many_Y))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([[1, 1], [1]], r"Example 1 .* node_weights\[1\] has 1"),
        ([[1, 1], [1, -1]], "Example 1.* negative"),
        ([[0, 0], [1, 1]], "zero in every example"),
    ],
)
def test_bad_node_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        SequenceTagger().fit([np.eye(2)] * 2, [[0, 1], [1, 0]], [1, 0], node_weights=weights)


def test_a_stalled_ascent_hands_over(monkeypatch):
    expected = SequenceTagger(tol=1e-5).fit(X, Y).objective_
    monkeypatch.setattr(_structured, "_suits_ascent", lambda design: True)
    monkeypatch.setattr(_structured_ascent, "_PATIENCE", 1)
    assert SequenceTagger(tol=1e-5).fit(X, Y).objective_ == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("length", [1, 50])
def test_many_sparse_features_converge_whatever_the_size_of_one(length):
    rng, y = np.random.default_rng(0), sticky_sequences(300)[1]
    named = [
        [{"word": f"{tag} {rng.integers(9)}", "id": str(rng.random()), "length": length} for tag in tags] for tags in y
    ]
    model = SequenceTagger().fit(named, y)
    assert model.n_features_in_ > 1000
    assert model.dual_gap_ <= 0.01
    assert model.score(named, y) > 0.99


@pytest.mark.parametrize("smoothing", [0, 0.3, 1, np.inf])
@pytest.mark.parametrize("costs", [1 - np.eye(3), [[0, 1, 2], [1, 0, 1], [2, 1, 0]], [[0, 1, 1], [1, 0, 1], [4, 4, 0]]])
def test_with_no_majority_labelling_the_model_takes_the_cheapest_labels(costs, smoothing):
    counts = {(0, 0, 0): 6, (1, 2, 1): 5, (1, 2, 2): 4, (2, 1, 2): 3, (2, 2, 2): 2}
    y = np.repeat(list(counts), list(counts.values()), axis=0)
    risks = np.asarray(costs)[y].mean(axis=0)
    assert (np.diff(np.sort(risks)[:, :2]) > 0.04).all()
    model = SequenceTagger(CostMatrix(costs), C=100, smoothing=smoothing, tol=1e-3).fit([np.eye(3)] * len(y), y)
    assert model.predict([np.eye(3)])[0] == risks.argmin(axis=1).tolist() != [0, 0, 0]


def test_predictions_are_cheapest_under_the_game_and_depend_on_no_other_example():
    model, costs = SequenceTagger("absolute", smoothing=0.3).fit(X, Y), np.abs(np.arange(3)[:, None] - np.arange(3))
    for features, labels, marginals in zip(X, model.predict(X), model.predict_proba(X), strict=True):
        data = 1.3 * node_scores(model, features), chain(len(features)), 1.3 * model.transitions_
        found = solve_graph(CostMatrix(costs * 0.75), *data, smoothing=0.3)
        assert_allclose(marginals, found.adversary, atol=5e-3)
        risks = found.adversary @ costs
        assert_allclose(risks[np.arange(len(labels)), labels], risks.min(axis=1), atol=0.02)
        assert model.predict_single(features) == labels


def test_transitions_help_where_labels_stick():
    (train, y), (test, truth) = sticky_sequences(150), sticky_sequences(150, seed=1)
    alone = GraphTagger().fit([(x, []) for x in train], y).score([(x, []) for x in test], truth)
    assert SequenceTagger().fit(train, y).score(test, truth) > alone + 0.05


def test_edge_features_carry_a_label_that_no_node_shows():
    rng = np.random.default_rng(0)
    flips = rng.integers(2, size=(40, 6))
    y = np.cumsum(np.column_stack([np.zeros(40, int), flips]), axis=1) % 2
    dense = [(np.zeros((7, 1)), row[:, None]) for row in flips]
    named = [([{}] * 7, [{"flip": bool(flip)} for flip in row]) for row in flips]
    for pairs in (dense, named):
        assert SequenceTagger(C=10).fit(pairs[:30], y[:30]).predict(pairs[30:]) == y[30:].tolist()


def test_a_grid_is_relaxed_says_so_and_removes_noise():
    rng, edges = np.random.default_rng(0), grid(8, 8)
    y = [np.repeat(np.arange(8) < cut, 8) for cut in rng.integers(1, 8, 12)]
    images = [((labels ^ (rng.random(64) < 0.15))[:, None], edges) for labels in y]
    model = GraphTagger().fit(images[:6], y[:6])
    assert not model.exact_
    assert model.score(images[6:], y[6:]) > 0.92
    on_chains = GraphTagger().fit([(x, chain(64)) for x, _ in images], y)
    assert on_chains.exact_
    with pytest.warns(UserWarning, match="Example 0 .* relaxed"):
        on_chains.predict(images)


def test_every_form_of_features_gives_one_model():
    forms = [
        [sparse.csr_matrix(x) if number % 2 else sparse.coo_array(x) for number, x in enumerate(X)],
        [pd.DataFrame(x, columns=list("abc")) for x in X],
        [[dict(zip("abc", row, strict=True)) for row in x] for x in X],
        [tuple(map(tuple, x)) for x in X],
    ]
    expected = SequenceTagger().fit(X, Y)
    for form in forms:
        model = SequenceTagger().fit(iter(form), iter(Y))
        assert_allclose(model.coef_, expected.coef_, atol=1e-9)
        assert model.predict(form) == expected.predict(X)


def test_feature_dicts_mean_what_they_do_to_crfsuite():
    token = {"word": "cat", "size": 2, "title": True, "upper": False, "near": {"word": "a", "n": 0.5}, "in": ["x", "y"]}
    flat = {"word:cat": 1.0, "size": 2.0, "title": 1.0, "near:word:a": 1.0, "near:n": 0.5, "in:x": 1.0, "in:y": 1.0}
    model, plain = (SequenceTagger().fit([[first, ["odd"]]], [["a", "b"]]) for first in (token, flat))
    assert model.feature_names_in_.tolist() == sorted([*flat, "odd"])
    assert_allclose(model.coef_, plain.coef_)
    marginals = model.predict_marginals_single([{"new": "word"}, {"odd": 1}])
    assert marginals == model.predict_marginals([[{}, ["odd"]]])[0]
    assert [sum(position.values()) for position in marginals] == pytest.approx([1, 1])
    assert marginals[1]["b"] > 0.5


def test_forbidden_transitions_never_come_out():
    text = sentences()
    train, y = [[{"word": t[0]} for t in s] for s in text], [[t[2] for t in s] for s in text]
    shuffled = [list(np.random.default_rng(n).permutation(words)) for n, words in enumerate(train)]

    def pairs(**options):
        predicted = SequenceTagger(**options).fit(train, y).predict(shuffled)
        return {pair for tags in predicted for pair in itertools.pairwise([None, *tags, None])}

    invalid = {(before, "I-NP") for before in (None, "O", "B-VP")}
    assert pairs() & invalid
    assert not pairs(forbidden="bio") & invalid
    assert not pairs(forbidden=[*invalid, ("B-NP", None)]) & {*invalid, ("B-NP", None)}
    with pytest.raises(ValueError, match="40 training example.* forbidden rules out, the first in example 0"):
        pairs(forbidden=[("B-VP", "B-NP")])


def test_labels_of_any_type_extra_actions_and_absent_levels():
    names = np.array(["low", "mid", "top"])
    y = [names[labels] for labels in Y]
    assert {tag for tags in SequenceTagger(Abstain(0.3)).fit(X, y).predict(X) for tag in tags} == {*names, "abstain"}
    model = SequenceTagger(Ordinal(["low", "mid", "high", "top"], power=2)).fit(X, y)
    assert "high" in np.concatenate(model.predict(X))
    assert model.score(X, y) == -model.metric(np.concatenate(y), np.concatenate(model.predict(X)))


def test_only_the_ratios_of_costs_and_of_node_weights_matter():
    costs, weights = np.array([[0, 1, 3], [1, 0, 1], [2, 1, 0]]), [np.arange(len(labels)) + 0.5 for labels in Y]
    model = SequenceTagger(CostMatrix(costs)).fit(X, Y, node_weights=weights)
    other = SequenceTagger(CostMatrix(64 * costs + 8)).fit(X, Y, node_weights=[part / 8 for part in weights])
    assert_allclose(other.coef_, model.coef_, atol=1e-9)
    assert other.predict(X, node_weights=[part / 8 for part in weights]) == model.predict(X, node_weights=weights)
    assert np.abs(SequenceTagger(CostMatrix(costs)).fit(X, Y).coef_ - model.coef_).max() > 0.01
    paid = costs[np.concatenate(Y), np.concatenate(model.predict(X, node_weights=weights))]
    assert model.score(X, Y, node_weights=weights) == pytest.approx(-np.average(paid, weights=np.concatenate(weights)))


def test_unscaled_features_converge():
    assert SequenceTagger().fit([x * [1e4, 1, 1e-3] + [0, 300, 0] for x in X], Y).dual_gap_ <= 0.01


def test_a_sequence_of_100_000_tokens_is_fitted_and_tagged():
    y = np.arange(100_000) // 50 % 2
    features = (y + 0.5 * np.random.default_rng(0).normal(size=len(y)))[:, None]
    assert SequenceTagger(tol=0.2, C=0.01).fit([features], [y]).score([features], [y]) > 0.98


def test_it_works_with_scikit_learn():
    search = GridSearchCV(SequenceTagger(), {"C": [1e-6, 1]}, cv=2).fit(X, Y, node_weights=[1.0 + y for y in Y])
    model = pickle.loads(pickle.dumps(search.best_estimator_))
    assert model.predict(X) == search.predict(X)
    assert (model.n_features_in_, model.classes_.tolist()) == (3, [0, 1, 2])
    assert not hasattr(clone(model), "coef_")
    assert not hasattr(SequenceTagger(smoothing=0), "predict_proba")
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


@pytest.mark.usefixtures("solver")
def test_stopping_early_warns_and_verbose_shows_the_gap(capsys):
    with pytest.warns(ConvergenceWarning, match="duality gap .* exceeds tol"):
        model = SequenceTagger(max_iter=2, verbose=1).fit(X, Y)
    assert (model.n_iter_, model.dual_gap_ > 0.01) == (2, True)
    assert "duality gap" in capsys.readouterr().err


TWO, LABELS = np.eye(2), [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (SequenceTagger(), ([], []), "X is empty"),
        (SequenceTagger(), (TWO, [0, 1]), r"Example 0, X\[0\] has shape \(2,\)"),
        (GraphTagger(), ([(TWO, []), ([], [])], [[0, 1], []]), "Example 1 is empty"),
        (SequenceTagger(), ([[], []], [[], []]), "nothing to learn"),
        (SequenceTagger(), ([TWO, TWO], [[0, 1]]), "X has 2 examples and y has 1"),
        (SequenceTagger(), ([TWO, TWO], [[0, 1], [0]]), r"Example 1 has 2 positions, but y\[1\] has 1"),
        (SequenceTagger(), ([TWO, TWO], [[0, 1], "ab"]), "Example 1: .* pass a list of 2 labels"),
        (SequenceTagger(), ([TWO, TWO], [[0, 1], [1, None]]), r"y\[1\]\[1\] is None"),
        (SequenceTagger(), ([TWO, TWO], [[0, 0], [0, 0]]), "one class only"),
        (SequenceTagger(), ([TWO, TWO], [[0, 1], ["a", "b"]]), "mix types"),
        (SequenceTagger(), ([TWO, TWO], [[0.0, 1.0], [0.5, 1.0]]), "continuous"),
        (SequenceTagger(), ([TWO, np.ones((2, 3))], LABELS), "Example 1.* has 3 features, but 2"),
        (SequenceTagger(), ([TWO, TWO * np.nan], LABELS), "Example 1.* is NaN"),
        (SequenceTagger(), ([TWO, sparse.csr_array(TWO) * np.inf], LABELS), "Example 1.* is inf"),
        (SequenceTagger(), ([TWO, TWO * 1e200], LABELS), "too large"),
        (SequenceTagger(), ([TWO, [{}, {}]], LABELS), "Example 0.* not a list of feature dicts"),
        (SequenceTagger(), ([[{}, {}], [{}, {"a": None}]], LABELS), "Example 1.*position 1: the feature 'a' is None"),
        (SequenceTagger(), ([{"a": 1}, {"b": 1}], [0, 1]), "Example 0.* is a dict"),
        (SequenceTagger(), ([["to", "be"], ["or", "not"]], LABELS), "Example 0.* words"),
        (SequenceTagger(), ([(TWO, TWO[:1]), TWO], LABELS), "Example 1 lacks edge features"),
        (SequenceTagger(), ([(TWO, TWO[:1]), (TWO, TWO)], LABELS), "Example 1 has 1 edges but 2 rows"),
        (SequenceTagger(), ([TWO, TWO], LABELS, [[1, 1], [1, 1]]), "one weight for each of the 2 examples"),
        (SequenceTagger("roc_auc"), ([TWO, TWO], LABELS), "a cost for each node"),
        (SequenceTagger(C=0), ([TWO, TWO], LABELS), "C is 0"),
        (SequenceTagger(forbidden="bio"), ([TWO, TWO], LABELS), "no label has a prefix"),
        (SequenceTagger(forbidden=[(0, 7)]), ([TWO, TWO], LABELS), "The label 7 is missing"),
        (SequenceTagger(forbidden=(0, 1)), ([TWO, TWO], LABELS), "pass pairs"),
        (GraphTagger(), ([TWO, TWO], LABELS), "Example 0 is a ndarray, not"),
        (GraphTagger(), ([(TWO, []), (TWO, [[0, 2]])], LABELS), "Example 1.* out of range"),
        (GraphTagger(), ([(TWO, []), (TWO, [[0, 1], [1, 1]])], LABELS), "Example 1.* edge 1 .* self-loop"),
        (GraphTagger(forbidden=[(None, 0)]), ([(TWO, []), (TWO, [])], LABELS), "no start or end"),
    ],
)
def test_bad_input_is_refused_and_the_example_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (np.ones((2, 3)), "Example 1.* has 3 features, but 2"),
        (pd.DataFrame(TWO, columns=["b", "a"]), "Example 1.* has the columns 'b', 'a'"),
        ([{"a": 1}], "Example 1.* takes matrices"),
        ((TWO, TWO[:1]), "Example 1 has edge features, unlike the training data"),
    ],
)
def test_predict_refuses_what_does_not_match_the_training_data(example, message):
    model = SequenceTagger().fit([pd.DataFrame(TWO, columns=["a", "b"])] * 2, LABELS)
    with pytest.raises(ValueError, match=message):
        model.predict([TWO, example])


def test_handwritten_words_are_read_with_the_default_settings():
    with np.load(shared("sequences/ocr_letters.npz")) as file:
        words, letters = (np.split(file[name], file["offsets"][1:-1]) for name in ("pixels", "labels"))
        train, test = (
            [[part[n] for n in np.flatnonzero((file["folds"] == 1) == use)] for part in (words, letters)]
            for use in (True, False)
        )
    assert SequenceTagger().fit(*train).score(*test) >= 0.81
