"""``MetricDecision``."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter, validate_data

from metricfit._checks import Array, Floats, Ints, check_choice
from metricfit._warnings import warn
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._deciding import DecidingClassifier
from metricfit.estimators._outputs import copies_for_outputs, fit_outputs, forget
from metricfit.estimators.decision._responses import Scale, response, response_method
from metricfit.learning._folds import held_out_rows, make_folds
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import Training, check_target, refuse_dask
from metricfit.metrics import PerOutput
from metricfit.metrics._lookup import MetricLike


class MetricDecision(MetaEstimatorMixin, DecidingClassifier):
    """The best decision for a metric, on the held-out scores of any classifier.

    It calibrates those scores, and sets on them a threshold, a threshold for each group, or the cheapest action.

    Parameters
    ----------
    estimator : classifier, FrozenEstimator or "precomputed"
        Any scikit-learn classifier, of which a copy is trained for each fold. A ``FrozenEstimator`` is not trained, and
        the rows of ``fit`` must be new to it. With ``"precomputed"``, ``X`` is itself the held-out scores or
        probabilities: a column for each class in sorted order, or one column for the positive class.
    metric : str, callable or Metric, default="accuracy"
        Any metric. It may compare groups, as in ``"f2 given gap(pp/all) <= 0.02"``.
    cv : int, splitter or iterable, default=5
        If each row is held out once, the model is the average of the folds' models, and nothing more is trained.
        With any other splitter, such as one by time, one more copy is trained on all rows.
    pos_label : label, optional
        The positive class of a binary metric; ``classes_[1]`` by default.
    confidence : float, optional
        A level from 0.5 up to 1: how likely the constraints must be to hold on new data.
    n_jobs : int, optional
        The number of folds to train at once.
    random_state : int, RandomState or None, default=None
        Shuffles the folds. None gives a fixed shuffle.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    models_ : list
        The fitted classifiers whose answers are averaged.
    held_out_score_ : float
        The metric on the held-out rows, negated if lower is better. It is optimistically biased, because the same
        rows set the decision.
    constraints_ : list of dict
        For each constraint: its text (``"constraint"``), its ``"bound"``, its value on the held-out rows (``"value"``
        and ``"held_out"``), the worst value that they allow at ``confidence`` (``"confidence_bound"``), and ``"met"``.
    groups_ : DataFrame or None
        Given ``sensitive_features``, how each group of the held-out rows is treated.
    estimators_ : list
        For a target of several columns, the ``MetricDecision`` of each, which holds the other attributes.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = MetricDecision(GaussianNB(), "precision given recall >= 0.95", pos_label=0, confidence=0.9).fit(X, y)
    >>> model.constraints_[0]["met"]
    True
    >>> model.retune("f1").predict(X[:3]).tolist()
    [0, 0, 0]

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, `"Learn then Test: Calibrating Predictive Algorithms to Achieve Risk
    Control" <https://arxiv.org/abs/2110.01052>`__ (2021).

    Narasimhan, Ramaswamy, Saha and Agarwal, `"Consistent Multiclass Algorithms for Complex Performance Measures"
    <https://proceedings.mlr.press/v37/narasimhanb15.html>`__ (ICML 2015).
    """

    __module__ = "metricfit"

    # The column of the scores that this model decides on, if they are those of several outputs.
    _output: int | None = None

    def __init__(
        self,
        estimator: Any,
        metric: MetricLike = "accuracy",
        *,
        cv: Any = 5,
        pos_label: Any = None,
        confidence: float | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.cv = cv
        self.pos_label = pos_label
        self.confidence = confidence
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sensitive_features: Any = None,
    ) -> Self:
        """Get held-out scores, and decide on them.

        Parameters
        ----------
        X : array-like
            What the estimator takes or, with ``"precomputed"``, the scores.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            A table of costs for each row, in place of the metric. Its classes are in sorted order, unless the metric
            is a ``CostMatrix`` of the same shape, whose labels it then takes.
        groups : array-like of shape (n_samples,), optional
            Goes to the splitter of ``cv``, and keeps the rows of a group in one fold.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            The groups that ``gap`` and ``worst`` compare, and that ``groups_`` reports on.

        Returns
        -------
        self
            The fitted model.
        """
        metric, trains = self._checked_metric(sensitive_features), self._check_estimator(groups)
        refuse_dask(X, "MetricDecision")
        arguments = {"sample_weight": sample_weight, "costs": costs, "sensitive_features": sensitive_features}
        if outputs := metric.per_output(y):
            if trains:
                return fit_outputs(self, outputs, X, y, groups=groups, **arguments)
            return self._fit_columns(outputs, X, y, arguments)
        forget(self)
        y = column_or_1d(y, warn=True) if np.asarray(y, dtype=object).ndim == 2 else y
        known = getattr(self.estimator, "classes_", None) if not trains and self._output is None else None
        data = check_target(metric, None, y, sample_weight, costs, known, self.pos_label)
        X = indexable(X, y)[0]
        self.models_ = [] if isinstance(self.estimator, str) else [self.estimator]
        if trains:
            values, rows = self._cross_validate(X, y, data, groups)
        else:
            values, rows = self._response(X, data.classes, reset=True)[data.rows], np.arange(len(data.rows))
        for name in ("n_features_in_", "feature_names_in_"):
            if self.models_ and hasattr(self.models_[0], name):
                setattr(self, name, getattr(self.models_[0], name))

        self._scale = Scale.of(values) if self._gives_probabilities(len(data.classes)) else Scale(None)
        if values.shape[1] == 1 and data.classes[0] in (metric.pos_label, self.pos_label):
            # Some give the positive class's score, and some the second class's, as scikit-learn does; the rows tell.
            first = data.codes == 0
            self._scale = self._scale._replace(sign=-1 if values[first].mean() > values[~first].mean() else 1)
        self._decide(HeldOut.of(self._scale.scores(values), data, rows, y, sensitive_features))
        return self

    def _check_estimator(self, groups: Any) -> bool:
        """Return whether the estimator is to be trained."""
        if isinstance(self.estimator, str):
            check_choice(self.estimator, "estimator", ("precomputed",))
        elif not (hasattr(self.estimator, "fit") and hasattr(self.estimator, "predict")):
            raise TypeError(f"estimator is {self.estimator!r}; pass a scikit-learn classifier, or 'precomputed'.")
        trains = not isinstance(self.estimator, str | FrozenEstimator)
        if not trains and (groups is not None or not (isinstance(self.cv, Integral) and self.cv == 5)):
            raise ValueError(
                "cv and groups split rows for training, but these scores are held out already; leave them out."
            )
        return trains

    def _gives_probabilities(self, n_classes: int) -> bool:
        return not self.models_ or response_method(self.models_[0], n_classes) != "decision_function"

    def _fit_columns(self, outputs: PerOutput, X: Any, y: Any, arguments: dict[str, Any]) -> Self:
        """Decide for each output of scores that are given, or that one frozen model gives."""
        if isinstance(self.estimator, str) and np.shape(X)[1:] != (len(outputs.metrics),):
            raise ValueError(
                f"X has shape {np.shape(X)}; pass a column of scores for each of the {len(outputs.metrics)} outputs."
            )
        twins = copies_for_outputs(self, outputs)
        for output, twin in enumerate(twins):
            twin._output = output
        return fit_outputs(self, outputs, X, y, twins, **arguments)

    def _cross_validate(self, X: Any, y: Any, data: Training, groups: Any) -> tuple[Floats, Ints]:
        """Train the models, and return the responses of the held-out rows, and which of the checked rows those are."""
        folds = make_folds(self.cv, data, X, y, groups, draw_seed(self))
        held_out, places = held_out_rows(data, folds, once=self.confidence is not None)
        pairwise = self.__sklearn_tags__().input_tags.pairwise
        tested = np.bincount(np.concatenate([test for _, test in folds]), minlength=len(data.rows))
        averages = (tested == 1).all() and not pairwise
        everything = [] if averages else [(np.arange(len(data.rows)), None)]
        weight_name = None if data.weights is None else _weight_name(self.estimator)
        jobs = (
            delayed(_fit_fold)(clone(self.estimator), X, data, *fold, weight_name, pairwise)
            for fold in [*folds, *everything]
        )
        models, values = zip(*Parallel(n_jobs=self.n_jobs)(jobs), strict=True)
        self.models_ = list(models if averages else models[-1:])
        self._columns = data.rows if pairwise else None
        return np.vstack(values[: len(folds)])[places], held_out.rows

    def _response(self, X: Any, classes: Array, reset: bool = False) -> Floats:
        if self.models_:
            if (columns := getattr(self, "_columns", None)) is not None:
                X = _safe_indexing(X, columns, axis=1)
            return np.mean([response(model, X, classes, self._output) for model in self.models_], axis=0)
        values = np.asarray(X)
        values = validate_data(self, values[:, None] if values.ndim == 1 else values, dtype=np.float64, reset=reset)
        if self._output is not None:
            values = values[:, [self._output]]
        if values.shape[1] != len(classes) and (values.shape[1], len(classes)) != (1, 2):
            raise ValueError(
                f"X has {values.shape[1]} column(s) of scores, but y has {len(classes)} classes; pass one for each."
            )
        return values

    def _raw_scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._scale.scores(self._response(X, self.classes_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        else:
            tags.input_tags.sparse = False
        return tags


def _weight_name(estimator: Any) -> str | None:
    """Return the argument by which an estimator's fit takes weights; a pipeline's go to its last step."""
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return (inner := _weight_name(last)) and f"{name}__{inner}"
    if has_fit_parameter(estimator, "sample_weight") or any(
        has_fit_parameter(estimator, name) for name in ("params", "fit_params")
    ):
        return "sample_weight"
    warn(
        f"{type(estimator).__name__} takes no sample_weight, so the weights count in the decision, but not in training."
    )
    return None


def _fit_fold(
    estimator: Any, X: Any, data: Training, train: Ints, test: Ints | None, weight_name: str | None, pairwise: bool
) -> tuple[Any, Floats | None]:
    def features(rows: Ints) -> Any:
        part = _safe_indexing(X, data.rows[rows])
        return _safe_indexing(part, data.rows[train], axis=1) if pairwise else part

    weights = {} if weight_name is None else {weight_name: data.counted[train]}
    estimator.fit(features(train), data.labels[train], **weights)
    return estimator, None if test is None else response(estimator, features(test), data.classes)
