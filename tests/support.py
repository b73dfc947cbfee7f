"""Independent routes to the games' values, and data for tests. Nothing here calls metricfit."""

import itertools
import linecache
import os
import re
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("METRICFIT_DATA", ROOT.parent / "shared" / "data"))

PAPER_MIXTURE = (
    "0.3 * ((0.7*tp + 0.3*tn)/all - (0.7*ap*pp + 0.3*an*pn)/all^2) / (1 - (0.7*ap*pp + 0.3*an*pn)/all^2) + 0.7*mcc"
)


def private_files(pickle):
    """Return the private modules that a pickle names, and that could then never move."""
    return re.findall(rb"metricfit(?:\.\w+)*?\._\w+", pickle)


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the data set {name} is not beside the checkout")
    return SHARED / name


@contextmanager
def refusals():
    """Let pass a ValueError that metricfit or scikit-learn's checks raise, but none that leaks from elsewhere."""
    try:
        yield
    except ValueError as error:
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        ours = frame.f_globals["__name__"].startswith(("metricfit.", "sklearn.utils.validation"))
        if not (ours and "raise " in linecache.getline(frame.f_code.co_filename, line)):
            raise


def matrix_game(payoffs):
    """Return the most that the row player can guarantee."""
    n_rows, n_columns = payoffs.shape
    result = linprog(
        np.append(np.zeros(n_rows), -1),
        A_ub=np.column_stack([-payoffs.T, np.ones(n_columns)]),
        b_ub=np.zeros(n_columns),
        A_eq=[np.append(np.ones(n_rows), 0)],
        b_eq=[1],
        bounds=[(0, None)] * n_rows + [(None, None)],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    assert result.success, result.message
    return -result.fun


def _ratio(top, bottom, empty):
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), empty)


def _mcc(tp, k, ap, n):
    return _ratio(n * tp - k * ap, np.sqrt(k * ap * (n - k) * (n - ap)), k == ap)


def _mixture(tp, k, ap, n):
    chance = (0.7 * ap * k + 0.3 * (n - ap) * (n - k)) / n**2
    return 0.3 * ((0.7 * tp + 0.3 * (n - k - ap + tp)) / n - chance) / (1 - chance) + 0.7 * _mcc(tp, k, ap, n)


# Each metric as a function of true, predicted and actual positives and the number of rows, empty cases written out.
GAINS = {
    "f1": lambda tp, k, ap, n: _ratio(2 * tp, k + ap, 1),
    "2*tp/(2*tp+fp+fn)": lambda tp, k, ap, n: _ratio(2 * tp, k + ap, 1),
    "2*precision*recall/(precision+recall)": lambda tp, k, ap, n: _ratio(2 * tp, k + ap, 1),
    "3*f1 - 7": lambda tp, k, ap, n: 3 * _ratio(2 * tp, k + ap, 1) - 7,
    "f2": lambda tp, k, ap, n: _ratio(5 * tp, k + 4 * ap, 1),
    "f0.5": lambda tp, k, ap, n: _ratio(1.25 * tp, k + 0.25 * ap, 1),
    "precision": lambda tp, k, ap, n: _ratio(tp, k, np.where(ap == 0, 1, ap / n)),
    "gpr": lambda tp, k, ap, n: _ratio(tp, np.sqrt(k * ap), k == ap),
    "accuracy": lambda tp, k, ap, n: (n - k - ap + 2 * tp) / n,
    "informedness": lambda tp, k, ap, n: _ratio(n * tp - k * ap, ap * (n - ap) + 0 * k, k == ap),
    "markedness": lambda tp, k, ap, n: _ratio(n * tp - k * ap, k * (n - k) + 0 * ap, k == ap),
    "kappa": lambda tp, k, ap, n: _ratio(2 * (n * tp - k * ap), k * (n - ap) + ap * (n - k), 1),
    "mcc": _mcc,
    "(all*tp - ap*pp) / sqrt(ap*pp*an*pn)": _mcc,
    PAPER_MIXTURE: _mixture,
    "f1 - 2*(pp/all - 0.3)**2": lambda tp, k, ap, n: _ratio(2 * tp, k + ap, 1) - 2 * (k / n - 0.3) ** 2,
    "mcc + 3*(pp/all - 0.5)**2": lambda tp, k, ap, n: _mcc(tp, k, ap, n) + 3 * (k / n - 0.5) ** 2,
}


def all_labellings(n):
    return np.array(list(itertools.product([0.0, 1.0], repeat=n)))


def gain_table(metric, truths, predictions):
    n = truths.shape[1]
    return GAINS[metric](truths @ predictions.T, predictions.sum(axis=1), truths.sum(axis=1, keepdims=True), n)


def enumerated_value(metric, scores, n_positive=None):
    """Return the value of the matrix game between every labelling and every prediction."""
    predictions = truths = all_labellings(len(scores))
    if n_positive is not None:
        truths = truths[truths.sum(axis=1) == n_positive]
    gains = truths @ scores
    return gains.max() + matrix_game((gains - gains.max())[:, None] - gain_table(metric, truths, predictions))


def binary_data(n_samples=300, n_features=4, seed=0, offset=-1.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    return X, (rng.random(n_samples) < expit(2 * X[:, 0] - X[:, 1] + offset)).astype(int)


def multiclass_data(n_samples=200, n_classes=4, n_features=3, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_samples) % n_classes
    return rng.normal(size=(n_classes, n_features))[y] + rng.normal(size=(n_samples, n_features)), y


def random_costs(n_classes, n_extra=0, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 1, (n_classes, n_classes + n_extra)) * (
        1 - np.eye(n_classes, n_classes + n_extra)
    )
