import itertools
import pickle

import numpy as np
import pytest
from matching_support import all_matchings, enumerated_value, linked_points
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

from metricfit import Matcher
from metricfit.games.matching import _game as _matching
from metricfit.games.matching import _network as _matching_network

X, Y = linked_points(40)


def total_score(table, unmatched, answer):
    return np.column_stack([table, np.full(len(table), unmatched)])[np.arange(len(table)), answer].sum()


def test_the_unsmoothed_fit_minimises_the_enumerated_objective():
    few, answers = linked_points(4, seed=3, sizes=(2, 4))

    def objective(w):
        losses = [
            enumerated_value(x @ w[:3], unmatched=w[3]) - total_score(x @ w[:3], w[3], answer)
            for x, answer in zip(few, answers, strict=True)
        ]
        return 0.5 * w @ w + 2 * sum(losses)

    model = Matcher(C=2, smoothing=0, allow_unmatched=True, tol=1e-7).fit(few, answers)
    weights = np.append(model.coef_, model.unmatched_score_)
    assert objective(weights) == pytest.approx(model.objective_, rel=1e-6)
    for step in np.random.default_rng(0).normal(size=(12, 4)):
        assert objective(weights + 0.01 * step) > model.objective_ * (1 - 1e-6)


def test_infinite_smoothing_on_single_rows_is_multinomial_logit():
    rng = np.random.default_rng(0)
    features, chosen = rng.normal(size=(30, 4, 2)), rng.integers(4, size=30)

    def objective(w):
        scores = features @ w
        return 0.5 * w @ w + (np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(30), chosen]).sum()

    expected = minimize(objective, np.zeros(2), tol=1e-9)
    model = Matcher(smoothing=np.inf, tol=1e-9).fit(features[:, None], chosen[:, None])
    assert_allclose(model.coef_, expected.x, atol=1e-4)
    assert model.objective_ == pytest.approx(expected.fun)


@pytest.mark.parametrize("smoothing", [0, 0.3, np.inf])
@pytest.mark.parametrize(("C", "scale"), [(1e-4, 1), (1, 1), (1e4, 1), (1, 1e4)])
def test_the_gap_bounds_the_distance_to_a_tighter_fit(C, scale, smoothing):
    scaled = [x * [scale, 1, 1] + scale for x in X]
    rough, tight = (Matcher(C=C, smoothing=smoothing, tol=tol).fit(scaled, Y) for tol in (1e-2, 1e-5))
    assert rough.dual_gap_ <= 1e-2
    assert rough.objective_ * (1 - rough.dual_gap_) <= tight.objective_ <= rough.objective_ * (1 + 1e-5)


def test_it_learns_which_features_matter_and_when_to_leave_a_row():
    model, (new, answers) = Matcher().fit(X, Y), linked_points(40, seed=1)
    assert model.coef_[:2].max() < -3 * abs(model.coef_[2])
    predicted = np.concatenate(model.predict(new))
    assert model.score(new, answers) == np.mean(predicted == np.concatenate(answers)) > 0.8
    assert 0.1 < np.mean(predicted < 0) < 0.35
    assert list(model.predict([np.full((2, 3, 3), 9.0)])[0]) == [-1, -1]


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_it_finds_the_best_answer_where_no_permutation_has_a_majority(smoothing):
    """The likeliest permutation is not the one with the fewest wrong rows, which a structured hinge would miss."""
    matchings = all_matchings(np.ones((4, 4), bool), partial=False)
    truths, chances = (
        np.array([[1, 0, 3, 2], [0, 1, 3, 2], [0, 2, 1, 3], [2, 1, 0, 3], [3, 1, 2, 0], [0, 3, 2, 1]]),
        [*(0.25, 0.1, 0.17, 0.16, 0.16, 0.16)],
    )
    best = matchings[((matchings[:, None] != truths).sum(axis=2) @ chances).argmin()]
    free = np.eye(16).reshape(4, 4, 16)
    model = Matcher(C=1e3, smoothing=smoothing, tol=1e-6).fit([free] * 6, truths, chances)
    assert list(best) != list(truths[0])
    assert_array_equal(model.predict([free])[0], best)
    if smoothing:
        assert_allclose(model.predict_marginals([free])[0], np.tensordot(chances, np.eye(4)[truths], 1), atol=0.01)


@pytest.mark.parametrize("smoothing", [0, 0.3])
@pytest.mark.parametrize("allow_unmatched", [True, False])
def test_a_shuffle_only_shuffles_the_answer_even_with_exact_ties(allow_unmatched, smoothing):
    data = linked_points(keep=0.8 if allow_unmatched else 1)
    model, rng = Matcher(smoothing=smoothing).fit(*data), np.random.default_rng(0)
    model.coef_, model.unmatched_score_ = np.array([-1.0, 0, 0]), -9.0 if allow_unmatched else -np.inf
    # Every way to match points that all lie to one side of their partners has the same total distance.
    tied = np.abs(np.subtract.outer([0.0, 0.25, 1.0], [1.5, 2.0, 3.25]))[:, :, None] * np.ones(3)
    for x in [tied] * 8 + X[:10]:
        rows, columns = rng.permutation(x.shape[0]), rng.permutation(x.shape[1])
        answer, shuffled = model.predict([x, x[rows][:, columns]])
        assert_array_equal(np.append(columns, -1)[shuffled], answer[rows])


def test_shuffled_training_data_gives_the_same_model():
    flipped = [np.where(y < 0, -1, x.shape[1] - 1 - y)[::-1] for x, y in zip(X, Y, strict=True)]
    assert_allclose(Matcher().fit([x[::-1, ::-1] for x in X], flipped).coef_, Matcher().fit(X, Y).coef_, atol=1e-9)


def test_an_answer_depends_on_no_other_example(monkeypatch):
    model = Matcher().fit(X, Y)
    alone = [model.predict_marginals([x])[0] for x in X[:8]]
    monkeypatch.setattr(_matching, "_WORK", 5e4)
    for expected, found in zip(alone, model.predict_marginals(X), strict=False):
        assert_allclose(found, expected, atol=1e-12)
    assert_allclose(Matcher().fit(X, Y).coef_, model.coef_)


def test_marginals_leave_room_for_staying_unmatched_and_match_the_training_counts():
    model = Matcher(C=100).fit(X, Y)
    marginals = model.predict_marginals(X)
    assert [found.shape for found in marginals] == [x.shape[:2] for x in X]
    assert max(found.sum(axis=axis).max(initial=0) for found in marginals for axis in (0, 1)) <= 1 + 1e-9
    assert sum(found.sum() for found in marginals) == pytest.approx((np.concatenate(Y) >= 0).sum(), rel=0.01)
    assert not hasattr(Matcher(smoothing=0), "predict_marginals")


def test_full_matchings_in_training_give_full_matchings():
    model = Matcher().fit(*linked_points(keep=1))
    assert model.unmatched_score_ == -np.inf
    for shape in itertools.product(range(4), repeat=2):
        answer = model.predict([np.full((*shape, 3), 50.0)])[0]
        assert len(answer) == shape[0]
        assert len(set(answer) - {-1}) == (answer >= 0).sum() == min(shape)
    assert model.predict([]) == []
    assert np.isfinite(Matcher(allow_unmatched=True).fit(*linked_points(keep=1)).unmatched_score_)
    with pytest.raises(ValueError, match=r"X\[\d+\] has fewer pairs than it could"):
        Matcher(allow_unmatched=False).fit(X, Y)


@pytest.mark.parametrize("keep", [0.8, 1])
def test_forbidden_pairs_are_never_read_or_made(keep):
    rng, (features, answers) = np.random.default_rng(0), linked_points(keep=keep)
    masks = [rng.random(x.shape[:2]) < 0.5 for x in features]
    true = [mask | (y[:, None] == np.arange(mask.shape[1])) for mask, y in zip(masks, answers, strict=True)]
    hidden = [(np.where(mask[:, :, None], x, np.nan), mask) for x, mask in zip(features, true, strict=True)]
    model, examples = Matcher().fit(hidden, answers), list(zip(features, masks, strict=True))
    for mask, answer, found in zip(masks, model.predict(examples), model.predict_marginals(examples), strict=True):
        assert mask[answer >= 0, answer[answer >= 0]].all()
        assert not found[~mask].any()
    assert model.score(examples, answers) < model.score(hidden, answers)


def test_a_sparse_problem_with_hardly_any_penalty_converges_and_has_a_gap_at_every_step():
    rng, (features, answers) = np.random.default_rng(0), linked_points(40, keep=1, noise=1, sizes=(3, 14))
    masks = [
        (rng.random(x.shape[:2]) < 0.3) | np.eye(len(y), dtype=bool)[y] for x, y in zip(features, answers, strict=True)
    ]
    examples = list(zip(features, masks, strict=True))
    model = Matcher(C=1e5, smoothing=0).fit(examples, answers)
    with pytest.warns(ConvergenceWarning):
        early = Matcher(C=1e5, smoothing=0, max_iter=1).fit(examples, answers)
    assert early.objective_ * (1 - early.dual_gap_) <= model.objective_ < early.objective_ < np.inf


def test_a_weight_counts_as_repeats():
    counts = np.arange(len(X)) % 3
    repeated = np.repeat(np.arange(len(X)), counts)
    copies = [X[k] for k in repeated], [Y[k] for k in repeated]
    model = Matcher(tol=1e-8).fit(X, Y, counts)
    assert_allclose(model.coef_, Matcher(tol=1e-8).fit(*copies).coef_, atol=1e-3)
    assert model.score(X, Y, counts) == pytest.approx(model.score(*copies))


def test_it_works_with_scikit_learn():
    with pytest.raises(NotFittedError):
        Matcher().predict(X)
    search = GridSearchCV(Matcher(), {"C": [1e-4, 1]}, cv=2).fit([(x, np.ones(x.shape[:2], bool)) for x in X], Y)
    assert search.best_params_ == {"C": 1}
    assert pickle.loads(pickle.dumps(search.best_estimator_)).score(X, Y) == clone(Matcher()).fit(X, Y).score(X, Y)


def test_an_early_stop_warns_and_progress_goes_to_standard_error(capsys):
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model = Matcher(max_iter=2, verbose=1).fit(X, Y)
    assert (model.n_iter_, model.dual_gap_ > 1e-3) == (2, True)
    shown = capsys.readouterr()
    assert (shown.out, "duality gap" in shown.err) == ("", True)


GOOD = np.arange(12.0).reshape(2, 3, 2)


@pytest.mark.parametrize(
    ("example", "answer", "message"),
    [
        (GOOD, [2, 2], r"example 1, y\[1\] matches row 1 to column 2, which is then matched twice"),
        (GOOD, [0, 3], r"example 1, y\[1\] matches row 1 to column 3, out of range for 3 columns"),
        (GOOD, [-2, 0], "row 0 to column -2, out"),
        (GOOD, [0.5, 1], "row 0 to column 0.5, out"),
        (GOOD, [0, np.nan], "row 1 to column nan, out"),
        (GOOD, [0, None], r"y\[1\] holds values of type object"),
        (GOOD, [0], r"y\[1\] has shape \(1,\)"),
        (np.where(GOOD == 9, np.nan, GOOD), [0, 1], r"example 1, X\[1\]\[1, 1, 1\] is NaN"),
        (GOOD[0], [0, 1], r"X\[1\] has shape \(3, 2\)"),
        (GOOD[:, :, :1], [0, 1], r"X\[1\] has 1 features, but X\[0\] has 2"),
        ([[[1, 2], [3]]], [0], r"X\[1\] must be a dense"),
        (np.ma.masked_less(GOOD, 1), [0, 1], r"X\[1\] has masked cells"),
        ((GOOD, np.ones((2, 3))), [0, 1], r"allowed pairs of X\[1\] are float64"),
        ((GOOD, np.eye(2, 3, dtype=bool)), [0, 2], "example 1.* row 1 to column 2, a forbidden pair"),
        (GOOD * 1e200, [0, 1], "too large"),
    ],
)
def test_a_bad_example_is_named(example, answer, message):
    with pytest.raises(ValueError, match=message):
        Matcher().fit([GOOD, example], [[0, 1], answer])


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, ([], []), "nothing to learn"),
        ({}, ([GOOD[:1, :1]], [[0]]), "only one way"),
        ({}, ([GOOD], []), "X has 1 examples, but y has 0"),
        ({}, ([GOOD], None), "y is a NoneType"),
        ({}, ([GOOD], [[0, 1]], [1, 2]), "each of the 1 examples"),
        ({"allow_unmatched": "yes"}, (X, Y), "allow_unmatched is 'yes'"),
        ({"C": 0}, (X, Y), "C is 0"),
        ({"max_iter": 0}, (X, Y), "max_iter is 0"),
    ],
)
def test_bad_arguments_are_refused(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        Matcher(**options).fit(*arguments)


def test_the_size_limit_applies_to_linked_parts(monkeypatch):
    model, large = Matcher().fit(X, Y), np.ones((8, 8, 3))
    monkeypatch.setattr(_matching_network, "MAX_CELLS", 50)
    with pytest.raises(ValueError, match=r"In X\[2\], 8 rows and 8 columns .* forbid unlikely pairs"):
        model.predict([*X[:2], large, X[2]])
    assert len(model.predict([(large, np.kron(np.eye(2), np.ones((4, 4))) > 0)])[0]) == 8
    with pytest.raises(ValueError, match="has 2 features, but the model was fitted on 3"):
        model.predict([GOOD])
