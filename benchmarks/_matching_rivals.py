"""Plain ways to learn a matching, with the interface of ``Matcher``."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from metricfit.games._jit import kernel, vector_kernel
from metricfit.report._classifiers import logistic_regression


def assign(gains):
    """Return the best matching, in which only pairs with a gain above 0 are made."""
    rows, columns = linear_sum_assignment(np.maximum(gains, 0), maximize=True)
    partners = np.full(len(gains), -1)
    partners[rows] = np.where(gains[rows, columns] > 0, columns, -1)
    return partners


class FirstFeature:
    """Assignment on the first feature alone, above a cut at some share of its range."""

    def __init__(self, share):
        self.share = share

    def fit(self, X, y):
        values = np.concatenate([x[:, :, 0].ravel() for x in X])
        self.cut = values.min() + self.share * np.ptp(values)
        return self

    def predict(self, X):
        return [assign(x[:, :, 0] - self.cut) for x in X]


class PairwiseLogistic:
    """Logistic regression on single pairs, then assignment on the log-odds above a cut."""

    def __init__(self, C, cut):
        self.C, self.cut = C, cut

    def fit(self, X, y):
        labels = [(answer[:, None] == np.arange(x.shape[1])).ravel() for x, answer in zip(X, y, strict=True)]
        features = np.concatenate([x.reshape(-1, x.shape[2]) for x in X])
        self.model = logistic_regression(self.C, solver="newton-cholesky").fit(features, np.concatenate(labels))
        return self

    def predict(self, X):
        return [assign(x @ self.model.coef_[0] + self.model.intercept_[0] - self.cut) for x in X]


@kernel
def _hungarian(gains, partners):
    """Shortest augmenting paths. The last column stands for none, and takes any number of rows."""
    n_rows, none = gains.shape[0], gains.shape[1] - 1
    prices, distances = np.zeros(none + 1), np.empty(none + 1)
    owners, parents, unseen = np.full(none + 1, -1), np.empty(none + 1, np.intp), np.empty(none + 1, np.intp)
    for start in range(n_rows):
        for column in range(none + 1):
            distances[column], unseen[column] = np.inf, column
        row, reached, n_unseen, column = start, 0.0, none + 1, 0
        while row >= 0:
            least, nearest = np.inf, 0
            for place in range(n_unseen):
                column = unseen[place]
                distance = reached + prices[column] - gains[row, column]
                if distance < distances[column]:
                    distances[column], parents[column] = distance, row
                if distances[column] < least:
                    least, nearest = distances[column], place
            column, n_unseen = unseen[nearest], n_unseen - 1
            unseen[nearest], unseen[n_unseen] = unseen[n_unseen], column
            row = owners[column]
            if row >= 0:
                reached = least - prices[column] + gains[row, column]
        for place in range(n_unseen, none + 1):
            prices[unseen[place]] += distances[column] - distances[unseen[place]]
        while row != start:
            row = parents[column]
            owners[column] = row
            column, partners[row] = partners[row], column
        owners[none] = -1


@vector_kernel
def _most_violated(scores, features, shapes, truth, unmatched):
    """Return the summed features of the loss-augmented best matchings, and their number of wrong rows."""
    totals, wrong, pair, first = np.zeros(features.shape[1] + 1), 0, 0, 0
    for n_rows, n_columns in shapes:
        gains, partners = np.empty((n_rows, n_columns + 1)), np.zeros(n_rows, np.intp)
        for row in range(n_rows):
            for column in range(n_columns):
                gains[row, column] = scores[pair + row * n_columns + column]
            gains[row, n_columns] = unmatched
            gains[row, truth[first + row]] -= 1
        _hungarian(gains, partners)
        for row in range(n_rows):
            wrong += partners[row] != truth[first + row] % (n_columns + 1)
            if partners[row] == n_columns:
                totals[-1] += 1
            else:
                for feature in range(features.shape[1]):
                    totals[feature] += features[pair + row * n_columns + partners[row], feature]
        pair, first = pair + n_rows * n_columns, first + n_rows
    return totals, wrong


@kernel
def _solve_planes(planes, losses, shares, tol):
    """Maximise ``shares . losses - |shares @ planes|^2 / 2`` over the simplex, by an active-set method."""
    active = shares > 0
    for _ in range(100):
        slopes = losses - planes @ (shares @ planes)
        if slopes.max() - slopes @ shares <= tol:
            return
        active[np.argmax(slopes)] = True
        while True:
            used = np.flatnonzero(active)
            system = np.ones((len(used) + 1, len(used) + 1))
            system[:-1, :-1], system[-1, -1] = planes[used] @ planes[used].T, 0.0
            for place in range(len(used)):
                system[place, place] *= 1 + 1e-13
            wanted = np.linalg.solve(system, np.append(losses[used], 1.0))[:-1]
            if wanted.min() > 0:
                shares[used] = wanted
                break
            steps = np.where(wanted > 0, np.inf, shares[used] / (shares[used] - wanted + 1e-300))
            shares[used] += steps.min() * (wanted - shares[used])
            shares[used[np.argmin(steps)]], active[used[np.argmin(steps)]] = 0.0, False


class StructuredSVM:
    """Margin rescaling under Hamming loss, by the one-slack cutting-plane method (Joachims, Finley and Yu, 2009).

    It has the objective, the score for unmatched rows and the relative duality gap of ``Matcher``, and its inner
    loops are compiled with the same options.
    """

    def __init__(self, C=1.0, allow_unmatched=True, tol=1e-3):
        self.C, self.allow_unmatched, self.tol = C, allow_unmatched, tol

    def fit(self, X, y):
        features = np.concatenate([x.reshape(-1, x.shape[2]) for x in X])
        shapes, truth = np.array([x.shape[:2] for x in X]), np.concatenate(y)
        true = sum(x[answer >= 0, answer[answer >= 0]].sum(axis=0) for x, answer in zip(X, y, strict=True))
        true = np.append(true, (truth < 0).sum())
        planes, losses, shares = np.zeros((1, len(true))), np.zeros(1), np.ones(1)
        self.objective_ = np.inf
        for self.n_iter_ in range(5000):
            weights = shares @ planes
            unmatched = weights[-1] if self.allow_unmatched else -1e9
            totals, wrong = _most_violated(features @ weights[:-1], features, shapes, truth, unmatched)
            objective = 0.5 * weights @ weights + self.C * (wrong + weights @ (totals - true))
            if objective < self.objective_:
                self.objective_, self.coef_, self.unmatched_score_ = objective, weights[:-1], unmatched
            gap = self.objective_ - (shares @ losses - 0.5 * weights @ weights)
            if gap <= self.tol * self.objective_:
                return self
            planes, losses = np.vstack([planes, self.C * (true - totals)]), np.append(losses, self.C * wrong)
            shares = np.append(shares, 0.0)
            _solve_planes(planes, losses, shares, 0.1 * self.tol * self.objective_)
        raise RuntimeError("The structured SVM did not converge.")

    def predict(self, X):
        return [assign(x @ self.coef_ - self.unmatched_score_) for x in X]
