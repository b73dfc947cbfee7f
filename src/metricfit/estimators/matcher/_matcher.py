"""``Matcher``."""

import math
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from metricfit._checks import Floats, Ints, check_weights
from metricfit.estimators._convergence import record_convergence, solver_settings, solving, warn_if_short
from metricfit.estimators.matcher._candidates import Candidates, read_examples, read_matchings
from metricfit.games._losses import check_smoothing, temperature_of
from metricfit.games.matching._decoding import Decision, decide
from metricfit.games.matching._network import Network
from metricfit.solvers.matching._fit import fit_matching


def _has_marginals(model: "Matcher") -> bool:
    if model.smoothing == 0 or getattr(model, "_temperature", None) == 0:
        raise AttributeError("predict_marginals needs a fit with smoothing > 0 to estimate probabilities.")
    return True


class Matcher(BaseEstimator):
    """Learn to link the rows of each example to its columns, one to one, with as few wrong rows as possible.

    A pair's score is linear in its features. The fit minimises ``0.5 * ||w||^2 + C * sum of losses``, where the loss
    is the value of the matching game under Hamming loss.

    ``X`` is a list of examples, which may differ in size. Each is an array of shape (rows, columns, features), or a
    tuple ``(features, allowed)`` where ``allowed`` is a boolean (rows, columns) array that is False for forbidden
    pairs. ``y`` holds an array for each example, with each row's column, or -1 for none.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the penalty.
    smoothing : float, default=0.3
        0 is the published loss. Larger values are smoother and give marginals; ``inf`` is the Sinkhorn loss.
    allow_unmatched : "auto" or bool, default="auto"
        If True, any row or column may stay unmatched, at a learnt score. If False, every answer has as many pairs as
        possible. "auto" is False if training matches every row that has an allowed pair, or every such column.
    tol : float, default=1e-3
        The duality gap to reach, relative to the objective.
    max_iter : int, default=200
        The most interior-point steps.
    verbose : int, default=0
        If positive, show a progress bar on standard error.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    unmatched_score_ : float
        What a row and a column score together by both staying unmatched: the level that a pair has to beat. It is
        penalised like a weight, and is ``-inf`` if answers have as many pairs as possible.
    objective_ : float
        The value reached of what is minimised.
    dual_gap_ : float
        A proven bound on how far ``objective_`` is above its minimum, as a share of ``objective_``.
    n_iter_ : int
    n_features_in_ : int

    Examples
    --------
    >>> def distances(left, right):
    ...     return np.abs(np.subtract.outer(left, right))[:, :, None]
    >>> X = [distances([1, 5, 9], [5.2, 0.9]), distances([2, 7], [12, 2.1, 30])]
    >>> model = Matcher(C=10).fit(X, [[1, 0, -1], [1, -1]])
    >>> model.predict([distances([3, 20, 6], [6.1, 2.9, 11])])
    [array([ 1, -1,  0])]

    References
    ----------
    Fathony, Behpour, Zhang and Ziebart, "Efficient and Consistent Adversarial Bipartite Matching" (ICML 2018).
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        smoothing: float = 0.3,
        allow_unmatched: Literal["auto"] | bool = "auto",
        tol: float = 1e-3,
        max_iter: int = 200,
        verbose: int = 0,
    ) -> None:
        self.C = C
        self.smoothing = smoothing
        self.allow_unmatched = allow_unmatched
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose

    def _check_parameters(self) -> None:
        solver_settings(self)
        check_smoothing(self.smoothing)
        if not isinstance(self.allow_unmatched, bool | np.bool_) and self.allow_unmatched != "auto":
            raise ValueError(f"allow_unmatched is {self.allow_unmatched!r}; pass 'auto', True or False.")

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the examples ``X`` and their true matchings ``y``. A weight counts as that many examples."""
        self._check_parameters()
        candidates = read_examples(X)
        return self._fit(candidates, read_matchings(y, candidates), sample_weight)

    def _fit(self, candidates: Candidates, partners: Ints, sample_weight: ArrayLike | None = None) -> Self:
        pairs, weights = candidates.pairs, _row_weights(candidates, sample_weight)
        if not weights[pairs.rows].any():
            raise ValueError("X holds no allowed pair of any weight, so there is nothing to learn from.")
        partial = self._is_partial(candidates, partners, weights)
        with candidates.naming_large():
            network = Network(pairs, partial)
        if not weights[network.sizes[network.row_blocks] > 1].any():
            raise ValueError(
                "Every example has only one way to match as many pairs as possible, so there is nothing to learn "
                "from; add wrong candidates, or examples with rows left unmatched."
            )
        temperature, n_features = temperature_of(self.smoothing), candidates.features.shape[1]
        with solving(self) as settings:
            fit = fit_matching(network, candidates.features, pairs.indicator(partners), weights, temperature, settings)
        self.coef_ = fit.weights[0, :n_features]
        self.unmatched_score_ = float(fit.weights[0, -1]) if partial else -math.inf
        self.n_features_in_, self._temperature = n_features, temperature
        record_convergence(self, fit)
        warn_if_short(self)
        return self

    def _is_partial(self, candidates: Candidates, partners: Ints, weights: Floats) -> bool:
        pairs, counted = candidates.pairs, weights > 0
        if self.allow_unmatched == "auto":
            offered = np.bincount(pairs.rows[counted[pairs.rows]]), np.bincount(pairs.columns[counted[pairs.rows]])
            return bool(np.count_nonzero(partners[counted] >= 0) < min(map(np.count_nonzero, offered)))
        if not self.allow_unmatched:
            owners = candidates.owners
            short = (pairs.shortfalls(partners, owners)[owners] > 0) & counted
            if short.any():
                raise ValueError(
                    f"The true matching of {candidates.name(owners[np.argmax(short)])} has fewer pairs than it could, "
                    "but allow_unmatched is False; pass allow_unmatched=True."
                )
        return bool(self.allow_unmatched)

    def _read(self, X: Any) -> Candidates:
        check_is_fitted(self, "coef_")
        return read_examples(X, self.n_features_in_)

    def _decide(self, candidates: Candidates) -> Decision:
        partial = self.unmatched_score_ > -math.inf
        # Unlike a matrix product, this rounds a pair's score the same way wherever the pair stands.
        scores = np.einsum("ij,j->i", candidates.features, self.coef_)
        unmatched = np.full(candidates.pairs.n_rows, self.unmatched_score_ if partial else 0.0)
        with candidates.naming_large():
            return decide(candidates.pairs, partial, np.concatenate([scores, unmatched]), self._temperature)

    def predict(self, X: Any) -> list[Ints]:
        """Return an array for each example, with each row's column, or -1 for none."""
        candidates = self._read(X)
        return candidates.by_example(self._decide(candidates).partners)

    @available_if(_has_marginals)
    def predict_marginals(self, X: Any) -> list[Floats]:
        """Return a (rows, columns) array for each example, with the adversary's chance of each pair.

        What a row or a column lacks of summing to 1 is its chance of staying unmatched.
        """
        candidates = self._read(X)
        return candidates.tables(self._decide(candidates).marginals)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of all rows that get the right answer, be that a column or none."""
        candidates = self._read(X)
        partners, weights = read_matchings(y, candidates, obey=False), _row_weights(candidates, sample_weight)
        if not weights.any():
            raise ValueError("X holds no row of any weight, so there is nothing to score.")
        return float(np.average(self._decide(candidates).partners == partners, weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.target_tags.required = False, True
        return tags


def _row_weights(candidates: Candidates, sample_weight: ArrayLike | None) -> Floats:
    weights = check_weights(1.0 if sample_weight is None else sample_weight, len(candidates) or 1, what="example")
    return weights[candidates.owners]
