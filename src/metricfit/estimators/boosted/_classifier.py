"""``BoostedMetricClassifier``."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from metricfit._checks import Array, Floats, Matrix, check_choice, check_confidence, check_count, check_number
from metricfit._warnings import warn
from metricfit.decisions._constraints import idle_confidence
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._encoder import read_rows, read_training
from metricfit.estimators._outputs import fit_outputs, forget
from metricfit.estimators._predictor import Predictor
from metricfit.estimators.boosted._parameters import main_parameters
from metricfit.games._losses import check_smoothing
from metricfit.learning._folds import Fold, held_out_rows, make_folds
from metricfit.learning._progress import count_progress
from metricfit.learning._scoring import Judge
from metricfit.learning._training import Training, check_target, refuse_dask
from metricfit.learning.trees._backends import BACKENDS
from metricfit.learning.trees._target import Target
from metricfit.metrics import get
from metricfit.metrics._lookup import MetricLike
from metricfit.model._matrix import coded_places, tree_matrix
from metricfit.model.schema._schema import Schema
from metricfit.problems import family

# The metric is measured after every so many rounds, and judged by the mean of that and its two neighbours.
_STRIDE = 10


class _Plan(NamedTuple):
    """What every booster of a fit shares: the library's parameters, the most rounds, and the rounds without gain."""

    options: dict[str, Any]
    n_rounds: int
    patience: int | None


class _Run(NamedTuple):
    """The boosters of one smoothing, cut back to their best round, and their held-out scores then."""

    value: float
    smoothing: float
    n_rounds: int
    scores: Floats
    start: Floats
    saved: list[Array]


class BoostedMetricClassifier(Predictor):
    """Boosted trees trained on the metric that they will be judged by.

    One booster is grown for each fold. Their held-out scores choose the smoothing, the number of rounds and the
    threshold, all by the metric, and the model is their average. Features may hold NaN. A DataFrame's text and
    categorical columns are split on as categories, and its dates as days.

    Parameters
    ----------
    metric : str, callable or Metric, default="accuracy"
    backend : {"lightgbm", "xgboost"}, default="lightgbm"
    smoothing : float or list of float, default=(1.0, inf)
        The values to try. ``inf`` is log loss followed by the best decision.
    n_estimators : int, default=1000
        The most rounds.
    learning_rate : float, default=0.1
    early_stopping_rounds : int or None, default=50
        Stop after this many rounds without gain. None grows and keeps every round.
    cv : int, splitter or iterable, default=5
        For large data, one ``ShuffleSplit`` is five times as fast.
    params : dict, optional
        More parameters for the back end, such as ``{"num_leaves": 63}``. They override the arguments here, under any
        alias. Monotone constraints act on the score of ``classes_[1]``.
    n_jobs : int, optional
        The back end's threads, counted as in scikit-learn. By default the back end decides.
    pos_label, confidence, random_state, verbose
        As in :class:`~metricfit.MetricClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    boosters_ : list of lightgbm.Booster or xgboost.Booster
        One for each fold. They take what :meth:`encode` gives, and SHAP can read them.
    exact_ : bool
        False if the trees were trained on a stand-in metric.
    smoothing_ : float
    n_estimators_ : int
    best_score_ : float
        The held-out metric, negated if lower is better. It is optimistically biased, because the same rows chose the
        settings.
    constraints_ : list of dict
        Each constraint, on the held-out scores.

    Examples
    --------
    >>> X = [[age] for age in range(100)]
    >>> y = ["ill" if age >= 70 else "ok" for age in range(100)]
    >>> model = BoostedMetricClassifier("f2", pos_label="ill", n_estimators=20, cv=2).fit(X, y)
    >>> model.predict([[20], [90]]).tolist()
    ['ok', 'ill']

    References
    ----------
    Friedman, `"Greedy Function Approximation: A Gradient Boosting Machine" <https://doi.org/10.1214/aos/1013203451>`__
    (Annals of Statistics, 2001).

    Fathony and Kolter, `"AP-Perf: Incorporating Generic Performance Metrics in Differentiable Learning"
    <https://arxiv.org/abs/1912.00965>`__ (AISTATS 2020).
    """

    __module__ = "metricfit.boosting"

    _schema: Schema | None
    _sparse: bool

    def __init__(
        self,
        metric: MetricLike = "accuracy",
        *,
        backend: str = "lightgbm",
        smoothing: float | Sequence[float] = (1.0, math.inf),
        n_estimators: int = 1000,
        learning_rate: float = 0.1,
        early_stopping_rounds: int | None = 50,
        cv: Any = 5,
        params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        pos_label: Any = None,
        confidence: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.backend = backend
        self.smoothing = smoothing
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.early_stopping_rounds = early_stopping_rounds
        self.cv = cv
        self.params = params
        self.n_jobs = n_jobs
        self.pos_label = pos_label
        self.confidence = confidence
        self.random_state = random_state
        self.verbose = verbose

    def _smoothings(self) -> list[float]:
        listed: list[Any] = list(self.smoothing) if isinstance(self.smoothing, Iterable) else [self.smoothing]
        return [check_smoothing(value) for value in listed or [self.smoothing]]

    def _is_smoothed(self) -> bool:
        return self.smoothing_ > 0 if hasattr(self, "smoothing_") else np.all(np.asarray(self.smoothing) != 0).item()

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Grow a booster for each fold, and set the decision on their held-out scores.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            It may hold missing values, and a frame may hold categories, text and dates.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            A table of costs for each row, in place of the metric. Its classes are in sorted order, unless the metric
            is a ``CostMatrix`` of the same shape, whose labels it then takes.
        groups : array-like of shape (n_samples,), optional
            Goes to the splitter of ``cv``, and keeps the rows of a group in one fold.

        Returns
        -------
        self
            The fitted model.
        """
        metric, smoothings = get(self.metric, pos_label=self.pos_label), self._smoothings()
        check_confidence(self.confidence)
        BACKENDS[check_choice(self.backend, "backend", tuple(BACKENDS))]()
        refuse_dask(X, "BoostedMetricClassifier")
        if outputs := metric.per_output(y):
            return fit_outputs(self, outputs, X, y, sample_weight=sample_weight, costs=costs, groups=groups)

        forget(self)
        y = column_or_1d(y, warn=True) if np.ndim(np.asarray(y)) == 2 else y
        table = read_training(self, X, free_text=False, counters=True)
        self._schema, self._sparse = getattr(table, "schema", None), sparse.issparse(table)
        data = check_target(metric, tree_matrix(table, self._sparse), y, sample_weight, costs, pos_label=self.pos_label)
        seed = draw_seed(self)
        plan = self._plan(seed)
        folds = make_folds(self.cv, data, X, y, groups, seed)
        held_out = held_out_rows(data, folds, once=False)[0]
        if complaint := idle_confidence(metric, self.confidence):
            warn(complaint)
        if family(data.metric).is_log_loss:
            smoothings = [math.inf]
        with count_progress(self.verbose, len(smoothings)) as tick:
            runs = [tick(self._grow(data, folds, held_out, smoothing, plan)) for smoothing in smoothings]
        best = max(runs, key=lambda run: run.value)

        self._set_boosters(best.saved)
        rows, places = held_out_rows(data, folds, once=self.confidence is not None)
        target = Target(rows, best.smoothing, self.confidence)
        target.start = best.start
        self._head, decided = target.decide(best.scores[places])
        self._metric = data.metric
        self._rule = decided.decision
        self.classes_ = data.classes
        self.exact_ = bool(target.problem.is_exact(target.state, target.y))
        self.smoothing_ = best.smoothing
        self.n_estimators_ = best.n_rounds
        self.best_score_ = best.value
        self.constraints_ = decided.constraints
        for message in decided.warnings:
            warn(message)
        return self

    def _plan(self, seed: int) -> _Plan:
        options: dict[str, Any] = {"learning_rate": check_number(self.learning_rate, "learning_rate"), "seed": seed}
        if self.n_jobs is not None:
            options["num_threads"] = effective_n_jobs(self.n_jobs)
        options |= main_parameters(
            self.backend, self.params, getattr(self, "feature_names_in_", ()), self.n_features_in_
        )
        n_rounds = check_count(options.pop("n_estimators", self.n_estimators), "n_estimators")
        if "early_stopping_rounds" in options:  # to the libraries, 0 or less means never
            patience = max(0, options.pop("early_stopping_rounds") or 0) or None
        else:
            patience = self.early_stopping_rounds
        return _Plan(options, n_rounds, None if patience is None else check_count(patience, "early_stopping_rounds"))

    def _grow(self, data: Training, folds: list[Fold], held_out: Training, smoothing: float, plan: _Plan) -> _Run:
        targets = [Target(data.targets(train), smoothing) for train, _ in folds]
        boosters = [BACKENDS[self.backend]() for _ in folds]
        validation = Target(held_out, smoothing)
        validation.start = start = Target(data, smoothing).best_start()
        categorical = coded_places(self._schema)
        for booster, target, (train, _) in zip(boosters, targets, folds, strict=True):
            target.start = start
            booster.start(data.X[train], categorical, target.n_outputs, plan.options)
        is_additive = boosters[0].is_additive
        features = [data.X[test] for _, test in folds]
        parts = [np.zeros((len(test), validation.n_outputs)) for _, test in folds]

        values: list[float] = []
        best = last = _Run(-math.inf, smoothing, 0, np.empty(0), start, [])
        for done in range(0, plan.n_rounds, _STRIDE):
            n_rounds = min(done + _STRIDE, plan.n_rounds)
            for booster, target, X, scores in zip(boosters, targets, features, parts, strict=True):
                first = booster.n_rounds()
                for _ in range(done, n_rounds):
                    booster.grow(target.derivatives)
                if not is_additive:
                    scores[:] = booster.scores(X)
                elif booster.n_rounds() > first:
                    scores += booster.scores(X, first)
            pooled = np.vstack(parts)
            head, _ = validation.decide(pooled, rough=True)
            values.append(Judge(data.metric, data.classes, head.rule).validation_value(head.apply(pooled), held_out))
            if done and np.mean(values[-3:]) > best.value:
                best = last._replace(value=float(np.mean(values[-3:])))
            # A booster that is not additive cannot be cut back later.
            saved = [] if is_additive else [booster.saved(n_rounds) for booster in boosters]
            last = _Run(float(np.mean(values[-2:])), smoothing, n_rounds, pooled, start, saved)
            if done and last.n_rounds - best.n_rounds >= (plan.patience or math.inf):
                break
        if plan.patience is None or last.value > best.value:
            best = last
        return best._replace(saved=best.saved or [booster.saved(best.n_rounds) for booster in boosters])

    def _set_boosters(self, saved: list[Array], backend: str | None = None) -> None:
        self._backend, self._saved = backend or self.backend, saved
        self._boosters = [BACKENDS[self._backend](part) for part in saved]

    @property
    def boosters_(self) -> list[Any]:
        check_is_fitted(self)
        if hasattr(self, "estimators_"):
            raise AttributeError("This model has several outputs; each of estimators_ has its own boosters_.")
        return [backend.booster for backend in self._boosters]

    def encode(self, X: ArrayLike) -> Matrix:
        """Return the rows as ``boosters_`` take them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.

        Returns
        -------
        ndarray or sparse matrix of shape (n_samples, n_features)
            The same columns, with categories as codes and dates as days.
        """
        check_is_fitted(self)
        model = getattr(self, "estimators_", [self])[0]
        return tree_matrix(read_rows(model, model._schema, X), model._sparse)

    def _scores(self, X: Any) -> Floats:
        features = self.encode(X)
        return self._head.apply(np.mean([booster.scores(features) for booster in self._boosters], axis=0))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
