"""Calibration: from held-out scores to the log-probabilities of the classes."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._curve import Curve
from metricfit.model._calibration import Calibration

# The least slope, for each standard deviation of the scores. It is above 0, so that calibration keeps their order.
_LEAST_SLOPE = 1e-3
_BINS = 1000


def fit_link(scores: Floats, positive: Ints, weights: Floats | None) -> Floats:
    """Return the log-odds of the positive class as a rising function of the score: knots of shape (2, n_knots).

    This is Platt's logistic fit, with two knots in the score. The outer knots lie far beyond any score.
    """
    scores, weights = _without_outliers(scores, positive > 0), _as_counts(weights, len(scores))
    curve = Curve.of(scores, positive > 0, weights).thinned(_BINS)
    hits, totals = np.diff(curve.tp), np.diff(curve.tp + curve.fp)
    bins = np.searchsorted(-curve.thresholds, -scores) - 1
    middles = np.bincount(bins, weights * scores, len(totals)) / totals

    # With each class given half of the mass, the knots part the scores in thirds.
    mass = hits / (2 * curve.ap) + (totals - hits) / (2 * curve.an)
    high, low = middles[np.searchsorted(np.cumsum(mass), [1 / 3 + 1e-9, 2 / 3 + 1e-9])]
    scale = float(np.sqrt(mass @ (middles - mass @ middles) ** 2)) or 1.0

    def features(points: Floats) -> Floats:
        pieces = np.minimum(points - low, 0), np.clip(points, low, high) - low, np.maximum(points - high, 0)
        return np.column_stack([np.ones(len(points)), *(piece / scale for piece in pieces)])

    # Platt's targets: one more row of each class keeps the slopes finite where the classes are separable.
    targets = hits * (curve.ap + 1) / (curve.ap + 2) + (totals - hits) / (curve.an + 2)
    design = features(middles)

    def objective(coef: Floats) -> tuple[float, Floats]:
        log_odds, kinks = design @ coef, np.append(0.0, coef[1:] - coef[1:].mean())
        loss = totals @ np.logaddexp(0, log_odds) - targets @ log_odds + kinks @ kinks / 2
        return loss, design.T @ (totals * expit(log_odds) - targets) + kinks

    start = [logit(curve.ap / (curve.ap + curve.an)), 1, 1, 1]
    coef = minimize(objective, start, jac=True, bounds=[(None, None), *[(_LEAST_SLOPE, None)] * 3], tol=1e-12).x
    reach = 1e3 * (scale + np.ptp(scores))
    knots = np.unique([low - reach, low, high, high + reach])
    return np.array([knots, features(knots) @ coef])


def _without_outliers(scores: Floats, positive: Array) -> Floats:
    """Pull in scores that lie far beyond the bulk of both classes, as a network's can. One would flatten the link."""
    ranked = [np.sort(scores[rows]) for rows in (positive, ~positive)]
    ends = [own[[len(own) // 20 + 1, -(len(own) // 20) - 2]] for own in ranked if len(own) > 2]
    if not ends or not (reach := 10 * np.ptp(ends)):
        return scores
    return scores.clip(np.min(ends) - reach, np.max(ends) + reach)


def _as_counts(weights: Floats | None, n_samples: int) -> Floats:
    """Return weights that count rows, against which a penalty can be set: ones that average below 1 are scaled up."""
    return np.ones(n_samples) if weights is None else weights / min(1.0, weights.mean())


def calibrate(scores: Floats, codes: Ints, weights: Floats | None, known: Array | None = None) -> Calibration:
    """Fit one column of scores by ``fit_link``, and a column for each class by ``fit_softmax``.

    ``known[row, class]`` is False if the model that scored the row never saw the class.
    """
    if scores.shape[1] > 1:
        return fit_softmax(scores, codes, weights, known)
    if known is not None and len(np.unique(codes[rows := known.all(axis=1)])) == 2:
        scores, codes, weights = scores[rows], codes[rows], None if weights is None else weights[rows]
    return Calibration(fit_link(scores[:, 0], codes, weights), 1.0, np.zeros(1))


def fit_softmax(scores: Floats, codes: Ints, weights: Floats | None, known: Array | None = None) -> Calibration:
    """Temperature scaling with an offset for each class. A standard normal prior holds the offsets of rare classes."""
    known = np.ones(scores.shape, bool) if known is None else known
    kept = known[np.arange(len(codes)), codes]
    if not kept.any():
        return Calibration(None, 1.0, np.zeros(scores.shape[1]))
    scores, known, weights, codes = scores[kept], known[kept], _as_counts(weights, len(codes))[kept], codes[kept]
    centred = np.where(known, scores - scores.mean(axis=1, keepdims=True, where=known), 0.0)
    scale = float(np.sqrt(np.average((centred**2).mean(axis=1), weights=weights))) or 1.0
    centred /= scale
    rows, barred = np.arange(len(codes)), np.where(known, 0.0, -np.inf)

    def objective(coef: Floats) -> tuple[float, Floats]:
        log_probabilities = log_softmax(coef[0] * centred + coef[1:] + barred, axis=1)
        residuals = np.exp(log_probabilities)
        residuals[rows, codes] -= 1
        residuals *= weights[:, None]
        penalised = np.append(0.01 * coef[0], coef[1:])
        loss = penalised @ coef / 2 - weights @ log_probabilities[rows, codes]
        return loss, np.append(np.vdot(residuals, centred), residuals.sum(axis=0)) + penalised

    k = scores.shape[1]
    coef = minimize(
        objective, np.eye(k + 1)[0], jac=True, bounds=[(_LEAST_SLOPE, None), *[(None, None)] * k], tol=1e-12
    ).x
    return Calibration(None, float(coef[0] / scale), coef[1:])


# Until torch/_decision.py calls ``calibrate`` and ``fit_softmax`` itself.
Calibration.fit = staticmethod(  # type: ignore[attr-defined]
    lambda scores, *rows: (calibrate if scores.shape[1] == 1 else fit_softmax)(scores, *rows)
)
