"""``MetricDecision``."""

import contextlib
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.validation import has_fit_parameter, validate_data

from metricfit._checks import Array, Floats, Ints, check_choice
from metricfit._warnings import warn
from metricfit.decisions._broken import FEWEST_ROWS
from metricfit.estimators._base import Classifier
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._outputs import Outputs, copies_for_outputs, fit_outputs
from metricfit.estimators.decision._responses import (
    Scale,
    in_order_of_classes,
    refuse_reversed,
    response,
    response_method,
)
from metricfit.learning._averaging import sibling_fold, stretch
from metricfit.learning._cross_fit import cross_fit
from metricfit.learning._deciding import fit_policy
from metricfit.learning._dependence import find_originals
from metricfit.learning._folds import Sampling, group_codes, make_folds
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import Given, Training, check_target, refuse_dask
from metricfit.metrics import Metric, PerOutput
from metricfit.metrics._lookup import MetricLike
from metricfit.model.schema._cells import as_table
from metricfit.storage._records import Record, check_arrays


class MetricDecision(MetaEstimatorMixin, Classifier):
    """The best decision for a metric, on the held-out scores of any classifier.

    It calibrates those scores, and sets on them a threshold, a threshold for each group, or the cheapest action.

    Parameters
    ----------
    estimator : classifier, FrozenEstimator or "precomputed"
        Any scikit-learn classifier, of which a copy is trained for each fold. A ``FrozenEstimator`` is not trained, and
        the rows of ``fit`` must be new to it. With ``"precomputed"``, ``X`` is itself the held-out scores or
        probabilities: a column for each class, named for it or else in sorted order, or one for the positive class.
    metric : str, callable or Metric, default="accuracy"
        Any metric. It may compare groups, as in ``"f2 given gap(pp/all) <= 0.02"``.
    cv : int, splitter or iterable, default=5
        If each row is held out once, the model is the average of the folds' models. With any other splitter, such as
        one by time, it is one more copy, trained on all rows.
    pos_label : label, optional
        The positive class of a binary metric; as in :class:`MetricClassifier`.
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

    _calibrates = True

    models_: list[Any]
    _scorer: Scale
    # The rows that a precomputed kernel's columns stand for.
    _columns: Ints | None = None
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

    @property
    def _trains(self) -> bool:
        return not isinstance(self.estimator, str | FrozenEstimator)

    def _check_parameters(self) -> Metric:
        if isinstance(self.estimator, str):
            check_choice(self.estimator, "estimator", ("precomputed",))
        elif not (hasattr(self.estimator, "fit") and hasattr(self.estimator, "predict")):
            raise TypeError(f"estimator is {self.estimator!r}; pass a scikit-learn classifier, or 'precomputed'.")
        if not self._trains and not (isinstance(self.cv, Integral) and self.cv == 5):
            raise ValueError("cv splits rows for training, but these scores are held out already; leave it out.")
        return super()._check_parameters()

    def _forget(self) -> None:
        output = self._output
        super()._forget()
        if output is not None:
            self._output = output

    def _fit(self, metric: Metric, X: Any, given: Given) -> None:
        refuse_dask(X, "MetricDecision")
        known = getattr(self.estimator, "classes_", None) if not self._trains and self._output is None else None
        data = check_target(metric, None, given.y, given.sample_weight, given.costs, known, self.pos_label)
        X = indexable(X, given.y)[0]
        siblings: list[Floats] = []
        if self._trains:
            held_out, siblings = self._cross_validate(X, data, given)
        else:
            held_out = self._score_given(X, data, given)
        for name in ("n_features_in_", "feature_names_in_"):
            if self.models_ and hasattr(self.models_[0], name):
                setattr(self, name, getattr(self.models_[0], name))

        values = held_out.rows.scores
        self._scorer = Scale.of(values) if self._gives_probabilities(len(data.classes)) else Scale(None)
        if values.shape[1] == 1 and data.classes[0] in (data.metric.pos_label, self.pos_label):
            # Some give the positive class's score, and some the second class's, as scikit-learn does; the rows tell.
            first = held_out.rows.codes == 0
            self._scorer = self._scorer._replace(sign=-1 if values[first].mean() > values[~first].mean() else 1)
        held_out = held_out.with_scores(self._scorer.scores(values))
        if not self._trains:
            refuse_reversed(held_out.rows.scores, held_out.rows.codes, data.classes)
        if siblings:
            own, of_sibling = map(self._scorer.scores, siblings)
            factor = stretch(own, of_sibling, len(self.models_))
            self._scorer = self._scorer._replace(stretch=factor, offset=(1 - factor) * held_out.rows.scores.mean())
        self._policy = fit_policy(held_out, data.metric, self.confidence)

    def _score_given(self, X: Any, data: Training, given: Given) -> HeldOut:
        """Return the responses of rows that are new to the model already. Each of a row's copies counts once."""
        self.models_ = [] if isinstance(self.estimator, str) else [self.estimator]
        values = self._response(X, data.classes, reset=True)
        copies = find_originals(X if self.models_ else values[:, -1:], np.asarray(given.y))
        sampling = Sampling(copies, group_codes(given.groups, data.n_given))[data.rows]
        rows = sampling.originals
        return HeldOut.of(values[data.rows[rows]], data, rows, sampling.groups, given.sensitive_features)

    def _gives_probabilities(self, n_classes: int) -> bool:
        return not self.models_ or response_method(self.models_[0], n_classes) != "decision_function"

    def _fit_outputs(self, outputs: PerOutput, X: Any, given: Given) -> Outputs:
        """Decide for each output of scores that are given, or that one frozen model gives."""
        if self._trains:
            return super()._fit_outputs(outputs, X, given)
        if isinstance(self.estimator, str) and np.shape(X)[1:] != (len(outputs.metrics),):
            raise ValueError(
                f"X has shape {np.shape(X)}; pass a column of scores for each of the {len(outputs.metrics)} outputs."
            )
        twins = copies_for_outputs(self, outputs)
        for output, twin in enumerate(twins):
            twin._output = output
        return fit_outputs(self, outputs, X, given, twins)

    def _cross_validate(self, X: Any, data: Training, given: Given) -> tuple[HeldOut, list[Floats]]:
        """Train the models. Return the responses of the held-out rows, and those of any pair of siblings."""
        splits = make_folds(
            self.cv, X, given.y, given.groups, draw_seed(self), data.rows, data.codes, self.confidence is not None
        )
        folds, pairwise = splits.folds, self.__sklearn_tags__().input_tags.pairwise
        tested = np.bincount(np.concatenate([test for _, test in folds]), minlength=len(data.rows))
        averages = (splits.are_shuffled or (tested == 1).all()) and not pairwise
        more: list[Any] = sibling_fold(folds, data.codes) if averages else [(np.arange(len(data.rows)), None)]
        weight_name = None if data.weights is None else _weight_name(self.estimator)
        jobs = [(clone(self.estimator), X, data, *fold, weight_name, pairwise) for fold in [*folds, *more]]
        models, values = zip(*cross_fit(_fit_fold, jobs, self.n_jobs), strict=True)
        self.models_ = list(models[: len(folds)] if averages else models[-1:])
        self._columns = data.rows if pairwise else None
        responses = np.vstack(values[: len(folds)])
        held_out = HeldOut.of_folds(responses, data, folds, splits.groups, given.sensitive_features)
        return held_out, [values[0], values[-1]] if averages and more else []

    def _response(self, X: Any, classes: Array, reset: bool = False) -> Floats:
        if self.models_:
            if self._columns is not None:
                X = _safe_indexing(X, self._columns, axis=1)
            return np.mean([response(model, X, classes, self._output) for model in self.models_], axis=0)
        values = np.asarray(X) if self._output is not None else in_order_of_classes(X, classes)
        values = validate_data(self, values[:, None] if values.ndim == 1 else values, dtype=np.float64, reset=reset)
        if self._output is not None:
            values = values[:, [self._output]]
        if values.shape[1] != len(classes) and (values.shape[1], len(classes)) != (1, 2):
            raise ValueError(
                f"X has {values.shape[1]} column(s) of scores, but y has {len(classes)} classes; pass one for each."
            )
        return values

    def _rows(self, X: Any) -> Floats:
        return self._response(X, self.classes_)

    def _is_table(self, X: Any) -> bool:
        """A wrapped model may also take texts, images or lists of anything."""
        if not (self.models_ and super()._is_table(X)):
            return False
        if isinstance(table := as_table(X), pd.DataFrame) or sparse.issparse(X):
            return table is X or not isinstance(X, list | np.ndarray)
        is_listed = isinstance(X, list) and all(isinstance(row, list) and len(row) == len(X[0]) for row in X)
        cells = np.asarray(X) if is_listed else X
        return isinstance(cells, np.ndarray) and cells.ndim == 2 and cells.dtype.kind in "biuf"

    def _raw(self, X: Any) -> Any:
        """Return the training columns of a frame, in their order, or else a matrix."""
        if self._profile is None and not self._is_table(X):
            return X
        rows, names = as_table(X), self._profile.names if self._profile else ()
        if isinstance(rows, pd.DataFrame):
            own = tuple(map(str, rows.columns))
            if names and own != names and {*names} <= {*own}:
                rows = rows.iloc[:, list(map(own.index, names))]
        else:
            rows = rows.tocsr() if sparse.issparse(rows) else np.asarray(rows)
        if self._profile and (width := len(self._profile.typical)) and rows.shape[1:] != (width,):
            raise ValueError(f"X has shape {rows.shape}, but the model was fitted on {width} columns.")
        return rows

    def _scores_of(self, rows: Any) -> Floats:
        return self._model.scores(self._rows(rows))

    def _raw_scores(self, X: Any) -> Floats:
        scores = self._scores_of(X)
        if self._profile and len(scores) >= FEWEST_ROWS:
            with contextlib.suppress(ValueError):  # the wrapped model took columns that cannot be compared
                self._warn_if_broken(self._raw(X))
        return scores

    def _saved_parameters(self) -> Record:
        if not isinstance(self.estimator, str):
            raise TypeError(
                f"A model file cannot hold the {type(self.estimator).__name__} inside this MetricDecision; use joblib "
                "or pickle, or save a MetricDecision('precomputed') of its scores."
            )
        return super()._saved_parameters()

    def _check_scorer(self, n_scores: int) -> None:
        floor, sign, *_ = self._scorer
        check_arrays(sound=(floor is None or 0 < floor < 1) and abs(sign) == 1 and not self.models_)
        check_arrays(sound=0 <= (self._output or 0) < self.n_features_in_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        else:
            tags.input_tags.sparse = False
        return tags


def _weight_name(estimator: Any) -> str | None:
    """Return the argument by which an estimator's fit takes weights; a pipeline's go to its last step."""
    if get_config()["enable_metadata_routing"] and isinstance(estimator, Pipeline | MetaEstimatorMixin):
        return "sample_weight"
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := _weight_name(last)) and f"{name}__{inner}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a search passes its arguments on
        return _weight_name(estimator.estimator)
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
