"""``Matcher``."""

import math
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from metricfit._checks import Floats, Ints, check_weights, naming
from metricfit.decisions._constraints import check_confidence_for
from metricfit.decisions._links import (
    count_links,
    link_metric,
    link_prices,
    link_probabilities,
    select_links,
    tune_links,
)
from metricfit.estimators._convergence import record_convergence, solver_settings, solving, warn_if_short
from metricfit.estimators._stored import Stored
from metricfit.estimators.matcher._candidates import Candidates, read_examples, read_matchings
from metricfit.estimators.matcher._linear import MatchTraining, choice_scores
from metricfit.games._losses import check_smoothing, temperature_of
from metricfit.games.matching._decoding import LinkChoice, decide
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import Counts
from metricfit.metrics._lookup import MetricLike, get
from metricfit.storage._records import check_arrays

# With this many links for each feature, the model overfits too little for cross-fitting to move the threshold.
_LINKS_PER_FEATURE = 200


def _has_marginals(model: "Matcher") -> bool:
    if model.smoothing == 0 or getattr(model, "_temperature", None) == 0:
        raise AttributeError("predict_marginals needs a fit with smoothing > 0 to estimate probabilities.")
    return True


class Matcher(Stored):
    """Learn to link the rows of each example to its columns, one to one, for few wrong rows or a high F1.

    A pair's score is linear in its features. The fit minimises ``0.5 * ||w||^2 + C * sum of losses``, where the loss
    is the value of the matching game. For accuracy it counts wrong rows. For a metric of links, such as F1, it charges
    the metric's own prices for a missed link and a false one. The model then predicts the matching with the largest sum
    of ``probability - threshold_``, and sets that threshold on held-out rows.

    ``X`` is a list of examples, which may differ in size. Each is an array of shape (rows, columns, features), or a
    tuple ``(features, allowed)`` where ``allowed`` is a boolean (rows, columns) array that is False for forbidden
    pairs. ``y`` holds an array for each example, with each row's column, or -1 for none.

    Parameters
    ----------
    metric : str or Metric, default="accuracy"
        "accuracy" is the share of rows with the right answer. Any other metric of counts judges the links, among the
        allowed pairs: ``"f1"``, ``"f0.5"``, ``"recall given precision >= 0.95"``.
    C : float, default=1.0
        The weight of the loss against the penalty.
    smoothing : float, default=0.3
        0 is the published loss. Larger values are smoother and give marginals; ``inf`` is the Sinkhorn loss.
    allow_unmatched : "auto" or bool, default="auto"
        If True, any row or column may stay unmatched, at a learnt score. If False, every answer has as many pairs as
        possible. "auto" is False if training matches every row that has an allowed pair, or every such column,
        and True for a metric of links.
    confidence : float, optional
        Ask that the metric's constraints hold on new data with this probability, such as 0.9.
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
    threshold_ : float or None
        The probability that a link has to exceed. None for accuracy.
    held_out_score_ : float or None
        The score on the rows that set the threshold, which is optimistically biased.
    constraints_ : list of dict
        How each constraint fared on those rows.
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
    Fathony, Behpour, Zhang and Ziebart, `"Efficient and Consistent Adversarial Bipartite Matching"
    <https://proceedings.mlr.press/v80/fathony18a.html>`__ (ICML 2018).
    """

    __module__ = "metricfit"

    objective_: float
    dual_gap_: float
    n_iter_: int
    coef_: Floats
    unmatched_score_: float
    threshold_: float | None
    held_out_score_: float | None
    constraints_: list[ConstraintReport]
    _link_metric: ConfusionMetric | None
    _temperature: float

    def __init__(
        self,
        metric: MetricLike = "accuracy",
        *,
        C: float = 1.0,
        smoothing: float = 0.3,
        allow_unmatched: Literal["auto"] | bool = "auto",
        confidence: float | None = None,
        tol: float = 1e-3,
        max_iter: int = 200,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.C = C
        self.smoothing = smoothing
        self.allow_unmatched = allow_unmatched
        self.confidence = confidence
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose

    def _check_restored(self) -> None:
        is_sound = 0 <= self._temperature <= 1 and self.unmatched_score_ < math.inf and self.n_features_in_ > 0
        check_arrays((self.coef_, (self.n_features_in_,)), sound=is_sound)
        check_arrays(sound=(self._link_metric is None) == (self.threshold_ is None))
        check_arrays(sound=self.threshold_ is None or 0 <= self.threshold_ <= 1)

    def _check_parameters(self) -> ConfusionMetric | None:
        """Return the metric of links, or None for the accuracy of rows."""
        solver_settings(self)
        check_smoothing(self.smoothing)
        if not isinstance(self.allow_unmatched, bool | np.bool_) and self.allow_unmatched != "auto":
            raise ValueError(f"allow_unmatched is {self.allow_unmatched!r}; pass 'auto', True or False.")
        metric = link_metric(self.metric)
        check_confidence_for(self.confidence, get(self.metric))
        if metric is not None and not self.allow_unmatched:
            raise ValueError(
                f"The metric {str(metric)!r} leaves out doubtful links, but allow_unmatched is False; pass 'auto'."
            )
        return metric

    def fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, *, X_dev: Any = None, y_dev: Any = None
    ) -> Self:
        """Fit the model, and set its threshold.

        Parameters
        ----------
        X : list
            The examples. Each is an array of shape (rows, columns, features), or a tuple ``(features, allowed)``.
        y : list of array-like
            For each example, each row's true column, or -1 for none.
        sample_weight : array-like of shape (n_examples,), optional
            A weight counts as that many examples.
        X_dev, y_dev : list, optional
            Held-out examples and their matchings, on which a metric of links sets its threshold. Their true links may
            be forbidden pairs, which count as misses. Without them, the threshold is set on the training examples or on
            folds of them.

        Returns
        -------
        self
            The fitted model.
        """
        metric = self._check_parameters()
        candidates = read_examples(X)
        partners = read_matchings(y, candidates)
        dev = None
        if X_dev is not None or y_dev is not None:
            if metric is None:
                raise ValueError("X_dev and y_dev set a threshold, which accuracy does not have; pass metric='f1'.")
            dev = _read_dev(X_dev, y_dev, candidates.features.shape[1])
        return self._fit(candidates, partners, sample_weight, dev)

    def _fit(
        self,
        candidates: Candidates,
        partners: Ints,
        sample_weight: ArrayLike | None = None,
        dev: tuple[Candidates, Ints] | None = None,
    ) -> Self:
        metric = self._check_parameters()
        row_weights = _row_weights(candidates, sample_weight)
        if not row_weights[candidates.pairs.rows].any():
            raise ValueError("X holds no allowed pair of any weight, so there is nothing to learn from.")
        partial = metric is not None or self._is_partial(candidates, partners, row_weights)
        prices = None if metric is None else link_prices(metric)
        training = MatchTraining(candidates, partners, row_weights, partial, temperature_of(self.smoothing), prices)
        n_features = candidates.features.shape[1]
        threshold, result = None, None
        with solving(self) as settings:
            fit = training.fit(settings)
            if metric is not None:
                n_links = np.count_nonzero(partners[row_weights > 0] >= 0)
                if dev is not None:
                    held_out = [training.held_out(fit, *dev, np.ones(len(dev[1])))]
                elif self.confidence is None and n_links >= _LINKS_PER_FEATURE * n_features:
                    held_out = [training.held_out(fit, candidates, partners, row_weights)]
                else:
                    held_out = training.cross_fit(settings)
                threshold, result = tune_links(metric, held_out, self.confidence)

        self.coef_, self.unmatched_score_ = training.coefficients(fit)
        self.n_features_in_ = n_features
        self.threshold_ = threshold
        self.held_out_score_ = metric.sign * result.value if metric and result else None
        self.constraints_ = result.constraints if result else []
        self._link_metric = metric
        self._temperature = training.temperature
        record_convergence(self, fit)
        warn_if_short(self)
        return self

    def _is_partial(self, candidates: Candidates, partners: Ints, row_weights: Floats) -> bool:
        pairs = candidates.pairs
        counted = row_weights > 0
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

    def _decide(self, candidates: Candidates) -> LinkChoice:
        partial = self.unmatched_score_ > -math.inf
        scores = choice_scores(candidates, self.coef_, self.unmatched_score_)
        with candidates.naming_large():
            if self.threshold_ is None:
                return decide(candidates.pairs, partial, scores, self._temperature)
            probabilities = link_probabilities(candidates.pairs, partial, scores, self._temperature)
        return LinkChoice(select_links(candidates.pairs, probabilities, self.threshold_), probabilities)

    def predict(self, X: Any) -> list[Ints]:
        """Return the matching that is best for the metric.

        Parameters
        ----------
        X : list
            The examples. Each is an array of shape (rows, columns, features), or a tuple ``(features, allowed)``.

        Returns
        -------
        list of ndarray of shape (rows,)
            For each example, each row's column, or -1 for none.
        """
        candidates = self._read(X)
        return candidates.by_example(self._decide(candidates).partners)

    @available_if(_has_marginals)
    def predict_marginals(self, X: Any) -> list[Floats]:
        """Return the probability of each pair. This method exists only if ``smoothing > 0``.

        Parameters
        ----------
        X : list
            The examples. Each is an array of shape (rows, columns, features), or a tuple ``(features, allowed)``.

        Returns
        -------
        list of ndarray of shape (rows, columns)
            What a row or a column lacks of summing to 1 is its probability of staying unmatched.
        """
        candidates = self._read(X)
        return candidates.tables(self._decide(candidates).marginals)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the model's own metric over all the examples.

        Parameters
        ----------
        X : list
            The examples. Each is an array of shape (rows, columns, features), or a tuple ``(features, allowed)``.
        y : list of array-like
            For each example, each row's true column, or -1 for none.
        sample_weight : array-like of shape (n_examples,), optional
            A weight counts as that many examples.

        Returns
        -------
        float
            Greater is always better, so a cost or an error is negated. Constraints play no part.
        """
        candidates = self._read(X)
        truth = read_matchings(y, candidates, obey=False)
        row_weights = _row_weights(candidates, sample_weight)
        if not row_weights.any():
            raise ValueError("X holds no row of any weight, so there is nothing to score.")
        predicted = self._decide(candidates).partners
        metric = self._link_metric
        if metric is None:
            return float(np.average(predicted == truth, weights=row_weights))
        counts = Counts(*count_links(candidates.pairs, truth, predicted) @ row_weights)
        return metric.sign * float(metric.value(counts)[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.target_tags.required = True
        return tags


def _row_weights(candidates: Candidates, sample_weight: ArrayLike | None) -> Floats:
    weights = check_weights(1.0 if sample_weight is None else sample_weight, len(candidates) or 1, what="example")
    return weights[candidates.owners]


def _read_dev(X_dev: Any, y_dev: Any, n_features: int) -> tuple[Candidates, Ints]:
    if X_dev is None or y_dev is None:
        raise ValueError("X_dev and y_dev go together; pass both or neither.")
    with naming("In X_dev and y_dev"):
        candidates = read_examples(X_dev, n_features)
        return candidates, read_matchings(y_dev, candidates, obey=False)
