"""Whether new rows are like those of training: column by column, in their base rate, and in their calibration."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtrc, expit, log_softmax, logsumexp, softmax

from metricfit._checks import Array, Floats, Ints
from metricfit.games._losses import class_scores
from metricfit.model._calibration import Calibration
from metricfit.model._profile import RARE, UNKNOWN, Profile

# A column has moved if the test says so at this level, over all columns, and this share of its rows changed bins.
_LEVEL, _LEAST_SHIFT = 0.001, 0.1
ROWS_FOR_BASE_RATE = 300
# The prior variances of a class's offset, and of the change in slope. Two classes' log-odds move by N(0, 1).
_OFFSET_VARIANCE, _SLOPE_VARIANCE = 0.5, 0.09


class Shifts:
    """Each column's ``counts[column, bin]`` against those of training, with its classes mixed in the given shares.

    With shares f of n new rows, h of N old ones and m of both, the statistic is ``sum((f - h)**2 / m) / (1/n + 1/N)``.
    ``distances`` are ``sum(abs(f - h)) / 2``, and ``excess`` is the part of the sums that chance does not explain.
    """

    def __init__(self, profile: Profile, counts: Ints, shares: Floats | None = None) -> None:
        trained, counts = _with_unknown_as_rare(profile.counts), _with_unknown_as_rare(counts)
        sizes, n_new = trained[:, 0].sum(axis=1), counts[0].sum()
        weights = (sizes / sizes.sum() if shares is None else shares) / np.maximum(sizes, 1)
        n_old = 1 / (weights**2 @ sizes)
        self.before, self.after = np.tensordot(weights, trained, 1), counts / n_new
        pooled = (n_old * self.before + n_new * self.after) / (n_old + n_new)
        # The bins that expect under five rows count as one.
        is_small = pooled * min(n_old, n_new) < 5
        gaps, pooled = (
            np.column_stack([own * ~is_small, (own * is_small).sum(axis=1)])
            for own in (self.after - self.before, pooled)
        )
        noise, freedom = 1 / n_new + 1 / n_old, np.maximum((pooled > 0).sum(axis=1) - 1, 1)
        sums = (gaps**2 / np.where(pooled > 0, pooled, 1)).sum(axis=1)
        self.p_values = np.minimum(chdtrc(freedom, sums / noise) * len(sums), 1)
        self.distances = np.abs(gaps).sum(axis=1) / 2
        self.excess = float((sums - freedom * noise).sum())

    @property
    def moved(self) -> Array:
        return (self.p_values < _LEVEL) & (self.distances > _LEAST_SHIFT)


def _with_unknown_as_rare(counts: Ints) -> Ints:
    """A category that occurs once is unknown even in training, and which are rare depends on the sample."""
    counts = counts.copy()
    counts[..., RARE] += counts[..., UNKNOWN]
    counts[..., UNKNOWN] = 0
    return counts


def new_base_rate(
    profile: Profile, counts: Ints, log_probabilities: Floats, shares: Floats, n_held_out: int
) -> Floats | None:
    """Return the classes' new shares, if a change in those alone explains how the rows differ. Otherwise None.

    The probabilities are calibrated for the old ``shares``. The new ones are the likeliest, which is the fixed point
    of Saerens, Latinne and Decaestecker's EM (2002). That is misled by any other drift, so the shares must differ by
    three standard errors, every column must fit their mixture, and the mixture must explain half of the columns' shift.
    """
    n_rows = len(log_probabilities)
    if n_rows < ROWS_FOR_BASE_RATE or len(profile.counts) != len(shares) or not (profile.kinds and shares.all()):
        return None

    def loss(log_ratios: Floats) -> tuple[float, Floats]:
        logits = log_probabilities + log_ratios
        value = logsumexp(log_ratios, b=shares) - logsumexp(logits, axis=1).mean()
        return value, softmax(log_ratios + np.log(shares)) - softmax(logits, axis=1).mean(axis=0)

    best = minimize(loss, np.zeros(len(shares)), jac=True, bounds=[(-1.5, 1.5)] * len(shares), tol=1e-10)
    likeliest = softmax(best.x + np.log(shares))
    if chdtrc(len(shares) - 1, max(0.0, -2 * n_rows * best.fun) / (1 + n_rows / n_held_out)) > 0.0027:
        return None
    old, new = Shifts(profile, counts, shares), Shifts(profile, counts, likeliest)
    return likeliest if new.p_values.min() > 0.01 and new.excess < old.excess / 2 else None


def recalibrated(
    calibration: Calibration, scores: Floats, codes: Ints, weights: Floats, shares: Floats
) -> tuple[Calibration, float]:
    """Return the calibration for recent labelled rows, and the log of the Bayes factor that it has changed.

    Log-probabilities z become ``z + a + b * (z - log(shares))``, with normal priors on the offsets a and on b. The
    change is then shrunk by the probability that there is one, from Laplace's approximation.
    """
    logs = log_softmax(class_scores(calibration.apply(scores)), axis=1)
    centres = np.log(np.maximum(shares, 1e-6))
    leads, rows, weights = logs - centres, np.arange(len(codes)), weights * weights.sum() / (weights @ weights)
    precisions = 1 / np.append(np.full(len(shares), _OFFSET_VARIANCE), _SLOPE_VARIANCE)

    def changed(change: Floats) -> Floats:
        return log_softmax(logs + change[:-1] + change[-1] * leads, axis=1)

    def loss(change: Floats) -> tuple[float, Floats]:
        new = changed(change)
        residuals = np.exp(new)
        residuals[rows, codes] -= 1
        gradient = np.append(weights @ residuals, weights @ (residuals * leads).sum(axis=1))
        return precisions @ change**2 / 2 - weights @ new[rows, codes], gradient + precisions * change

    nothing = np.zeros(len(precisions))
    best = minimize(loss, nothing, jac=True, bounds=[(None, None)] * len(shares) + [(-0.9, None)], tol=1e-12)
    probabilities = np.exp(changed(best.x))
    weighted = weights[:, None] * probabilities
    centred = leads - (probabilities * leads).sum(axis=1, keepdims=True)
    hessian = np.diag(precisions + np.append(weighted.sum(axis=0), (weighted * centred**2).sum()))
    hessian[:-1, :-1] -= weighted.T @ probabilities
    hessian[-1, :-1] = hessian[:-1, -1] = (weighted * centred).sum(axis=0)
    evidence = loss(nothing)[0] - best.fun + (np.log(precisions).sum() - np.linalg.slogdet(hessian)[1]) / 2

    change = expit(evidence) * best.x
    factor = 1 + float(change[-1])
    scaled = replace(calibration, slope=factor * calibration.slope, offsets=factor * calibration.offsets)
    return scaled.with_odds(np.exp(change[:-1] - change[-1] * centres)), float(evidence)
