"""Weights for the members' held-out scores: a non-negative logistic regression, shrunk towards equal weights."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from metricfit._checks import Floats, Ints

# The precision of the normal prior on each weight.
_SHRINKAGE = 5.0


def fit_blend(scores: Floats, codes: Ints, sample_weight: Floats | None) -> tuple[Floats, Floats, Floats]:
    """Return the slope that calibrates each member, its weight after that, and the intercept of their sum.

    ``scores`` is (n_members, n_samples, n_outputs).
    """
    row_weights = np.ones(len(codes)) if sample_weight is None else sample_weight / sample_weight.mean()
    means = scores.mean(axis=1, keepdims=True)
    centred = scores - means
    scales = np.array([one.std() or 1.0 for one in centred])
    centred /= scales[:, None, None]
    slopes = np.array([_regress(one[None], codes, row_weights, 0.1)[0][0] for one in centred])
    weights, intercept = _regress(centred * slopes[:, None, None], codes, row_weights, _SHRINKAGE)
    slopes /= scales
    return slopes, weights, intercept - (weights * slopes) @ means[:, 0]


def _regress(scores: Floats, codes: Ints, row_weights: Floats, shrinkage: float) -> tuple[Floats, Floats]:
    n_members, n_samples, n_outputs = scores.shape
    prior = np.append(np.full(n_members, 1 / n_members), np.zeros(n_outputs))
    precision = np.append(np.full(n_members, shrinkage), np.full(n_outputs, 0.01))

    def objective(coef: Floats) -> tuple[float, Floats]:
        blended = np.tensordot(coef[:n_members], scores, 1) + coef[n_members:]
        if n_outputs == 1:
            losses = np.logaddexp(0, blended[:, 0]) - codes * blended[:, 0]
            residuals = expit(blended) - codes[:, None]
        else:
            logs = log_softmax(blended, axis=1)
            losses = -logs[np.arange(n_samples), codes]
            residuals = np.exp(logs)
            residuals[np.arange(n_samples), codes] -= 1
        residuals *= row_weights[:, None]
        pull = precision * (coef - prior)
        gradient = np.append(np.tensordot(scores, residuals, 2), residuals.sum(axis=0))
        return row_weights @ losses + pull @ (coef - prior) / 2, gradient + pull

    bounds = [(0, None)] * n_members + [(None, None)] * n_outputs
    coef = minimize(objective, prior, jac=True, bounds=bounds, tol=1e-7).x
    return coef[:n_members], coef[n_members:]
