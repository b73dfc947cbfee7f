import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax

from metricfit.decisions._calibration import calibrate, fit_link, fit_softmax

TAILS = {
    "odds": lambda scores: np.exp(1.5 * scores),
    "mirrored": lambda scores: -np.exp(-2 * scores),
    "both ways": lambda scores: np.sinh(2 * scores),
    "saturated": lambda scores: expit(3 * scores),
    "huge": lambda scores: 1e30 * np.exp(4 * scores),
}


def draw(n_samples, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    scores = 2 * rng.normal(size=(n_samples, n_columns)) - 1
    return scores, (with_zero(scores) + rng.gumbel(size=(n_samples, max(2, n_columns)))).argmax(axis=1)


def with_zero(scores):
    return np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores


def log_loss(scores, y):
    return -log_softmax(with_zero(scores), axis=1)[np.arange(len(y)), y].mean()


@pytest.mark.parametrize("n_columns", [1, 4])
@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
def test_a_long_tail_loses_little_against_the_true_probabilities(tail, n_columns):
    (scores, y), (new, y_new) = draw(2000, n_columns), draw(10_000, n_columns, 1)
    calibration = calibrate(tail(scores), y, None)
    assert log_loss(calibration.apply(tail(new)), y_new) < log_loss(new, y_new) + 0.015
    assert (np.diff(calibration.link) > 0).all()
    assert not np.isin(calibration.link[0], tail(scores)).any()


def test_ordinary_scores_keep_the_plain_fit_which_holds_none_of_them():
    scores, y = draw(300, 1)
    link = calibrate(scores, y, None).link
    assert_array_equal(link, fit_link(scores[:, 0], y, None))
    assert np.abs(link[0] - scores).min() > 1e-6
    scores, y = draw(300, 3)
    assert calibrate(scores, y, None).slope == fit_softmax(scores, y, None).slope


@pytest.mark.parametrize("tail", [np.positive, np.exp])
def test_binned_rows_calibrate_as_their_rows_do(tail):
    scores, y = draw(3000, 1)
    scores = tail(scores.round(1))
    bins, counts = np.unique(np.column_stack([scores, y]), axis=0, return_counts=True)
    binned = calibrate(bins[:, :1], bins[:, 1].astype(int), counts * 1.0)
    assert_allclose(binned.apply(scores), calibrate(scores, y, None).apply(scores), atol=1e-4)


@pytest.mark.parametrize("n_columns", [1, 3])
def test_rows_say_nothing_of_a_class_that_their_model_never_saw(n_columns):
    (scores, y), (new, y_new) = draw(3000, n_columns), draw(5000, n_columns, 1)
    known = np.ones((3000, max(2, n_columns)), bool)
    known[:1500, -1], scores[:1500, -1] = False, -30.0
    assert log_loss(calibrate(scores, y, None, known).apply(new), y_new) < log_loss(new, y_new) + 0.005
    assert log_loss(calibrate(scores, y, None).apply(new), y_new) > log_loss(new, y_new) + 0.02
