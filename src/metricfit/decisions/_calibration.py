"""Calibration: from held-out scores to the log-probabilities of the classes."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, ndtr, ndtri

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._clusters import WITHIN
from metricfit.decisions._curve import Curve
from metricfit.games._losses import class_scores
from metricfit.model._calibration import Calibration

# The least slope, for each standard deviation of the scores. It is above 0, so that calibration keeps their order.
_LEAST_SLOPE = 1e-3
_BINS = 1000
# Scores are long-tailed if they correlate less than this with their normal scores. The latter are then fitted too, and
# are kept if they raise the log-likelihood by this much.
_LONG_TAILED = 0.95
_EVIDENCE = 3.0


def calibrate(scores: Floats, codes: Ints, weights: Floats | None, known: Array | None = None) -> Calibration:
    """Fit one column of scores by ``fit_link``, and a column for each class by ``fit_softmax``.

    ``known[row, class]`` is False if the model that scored the row never saw the class.
    """
    weights, is_single = _as_counts(weights, len(codes)), scores.shape[1] == 1
    known = np.ones((len(codes), max(2, scores.shape[1])), bool) if known is None else known
    rows = known.all(axis=1) if is_single else known[np.arange(len(codes)), codes]
    if len(np.unique(codes[rows])) < 2:
        rows, known = np.ones_like(rows), np.ones_like(known)
    scores, codes, weights, known = scores[rows], codes[rows], weights[rows], known[rows]
    truth = codes[:, None] == (1 if is_single else np.arange(scores.shape[1]))

    def log_likelihood(calibration: Calibration) -> float:
        logs = calibration.apply(scores)
        logs = log_softmax(np.where(known, class_scores(logs), -np.inf), axis=1)
        return float(weights @ logs[np.arange(len(codes)), codes])

    if is_single:
        plain = Calibration(fit_link(scores[:, 0], codes, weights), 1.0, np.zeros(1))
    else:
        plain = fit_softmax(scores, codes, weights, known)
    cells = known[:, -scores.shape[1] :]
    link = _normal_scores(scores[cells], truth[cells], np.broadcast_to(weights[:, None], scores.shape)[cells])
    if link is None:
        return plain
    if is_single:
        inner = fit_link(np.interp(scores[:, 0], *link), codes, weights)
        knots = np.union1d(link[0], np.interp(inner[0], link[1], link[0]))
        ranked = replace(plain, link=np.array([knots, np.interp(np.interp(knots, *link), *inner)]))
    else:
        ranked = replace(fit_softmax(np.interp(scores, *link), codes, weights, known), link=link)
    return ranked if log_likelihood(ranked) > log_likelihood(plain) + _EVIDENCE else plain


def _normal_scores(scores: Floats, positive: Array, weights: Floats) -> Floats | None:
    """Return knots of the normal quantile of a score's rank, or None if the scores are nearly that already."""
    mass = weights / (2 * np.bincount(positive, weights))[positive * 1]
    values, places = np.unique(scores, return_inverse=True)
    mass = np.bincount(places, mass)
    below = np.cumsum(mass)
    levels = ndtri(np.clip(below - mass / 2, 1e-9, 1 - 1e-9))
    kept = np.unique(np.searchsorted(below, below[-1] * ndtr(np.linspace(-3, 3, 31))))
    if len(kept) < 3:
        return None
    covariance = np.cov(values / np.abs(values).max(), levels, aweights=mass, ddof=0)
    if covariance[0, 1] >= _LONG_TAILED * np.sqrt(covariance[0, 0] * covariance[1, 1]):
        return None
    # Each knot is rounded to a fraction of the distance to its neighbours, so that it is no row's score.
    gaps = np.diff(values[kept])
    steps = 2 ** np.floor(np.log2(np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) / 4))
    knots, levels = np.round(values[kept] / steps) * steps, levels[kept]
    # Beyond them the link grows as a logarithm, which keeps the order of any scores to come.
    far = np.arange(1.0, 21.0)
    lower = [knots[0] - (knots[1] - knots[0]) * 8**far, levels[0] - far / 4]
    upper = [knots[-1] + (knots[-1] - knots[-2]) * 8**far, levels[-1] + far / 4]
    return np.hstack([np.fliplr(lower), [knots, levels], upper])


def fit_link(scores: Floats, positive: Ints, weights: Floats | None, row_weights: Floats | None = None) -> Floats:
    """Return the log-odds of the positive class as a rising function of the score: at most 4 knots, as two rows.

    This is Platt's logistic fit, with two knots in the score. The outer knots lie far beyond any score.
    """
    weights = _as_counts(weights, len(scores), row_weights)
    scores = _without_outliers(scores, positive > 0, weights)
    curve = Curve.of(scores, positive > 0, weights).thinned(_BINS)
    hits, totals = np.diff(curve.tp), np.diff(curve.tp + curve.fp)
    bins = np.searchsorted(-curve.thresholds, -scores) - 1
    middles = np.bincount(bins, weights * scores, len(totals)) / totals

    # With each class given half of the mass, the knots part the scores in thirds.
    mass = hits / (2 * curve.ap) + (totals - hits) / (2 * curve.an)
    # They lie between two bins, so that neither is a row's score.
    edges = (middles[1:] + middles[:-1]) / 2 if len(middles) > 1 else middles
    high, low = edges.take(np.searchsorted(np.cumsum(mass), [1 / 3 + 1e-9, 2 / 3 + 1e-9]), mode="clip")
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
    reach = 1e3 * scale * 2 ** np.ceil(np.log2(1 + np.ptp(scores) / scale))
    knots = np.unique([low - reach, low, high, high + reach])
    return np.array([knots, features(knots) @ coef])


def _without_outliers(scores: Floats, positive: Array, weights: Floats) -> Floats:
    """Pull in scores that lie far beyond the bulk of both classes, as a network's can. One would flatten the link."""
    order, ends = np.argsort(scores), []
    for rows in (order[positive[order]], order[~positive[order]]):
        below = np.cumsum(weights[rows])
        if len(rows) and below[-1] > 2:
            tail = below[-1] // 20 + 1.5
            ends.append(scores[rows[np.searchsorted(below, [tail, below[-1] - tail])]])
    if not ends or not (reach := 10 * np.ptp(ends)):
        return scores
    return scores.clip(np.min(ends) - reach, np.max(ends) + reach)


def _as_counts(weights: Floats | None, n_samples: int, row_weights: Floats | None = None) -> Floats:
    """Return weights that count rows, against which a penalty can be set: rows lighter than 1 are scaled up."""
    if weights is None:
        return np.ones(n_samples)
    return weights / min(1.0, weights.mean(), np.inf if row_weights is None else row_weights[WITHIN].mean())


def fit_softmax(scores: Floats, codes: Ints, weights: Floats | None, known: Array | None = None) -> Calibration:
    """Temperature scaling with an offset for each class. A standard normal prior holds the offsets of rare classes.

    Each row chooses among its ``known`` classes, which must include its own.
    """
    known = np.ones(scores.shape, bool) if known is None else known
    weights = _as_counts(weights, len(codes))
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
