"""``BoostedMetricClassifier``."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from metricfit._checks import Array, Floats, Matrix, check_choice, check_count, check_number
from metricfit.estimators._base import Classifier
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._encoder import read_training
from metricfit.estimators.boosted._parameters import main_parameters
from metricfit.games._losses import check_smoothing
from metricfit.learning._averaging import sibling_fold, stretch
from metricfit.learning._deciding import trained_policy
from metricfit.learning._folds import Fold, held_out_rows, make_folds
from metricfit.learning._held_out import HeldOut
from metricfit.learning._progress import count_progress
from metricfit.learning._scoring import validation_value
from metricfit.learning._training import Given, Training, check_target, refuse_dask
from metricfit.learning.trees._backends import BACKENDS
from metricfit.learning.trees._boosters import Boosters
from metricfit.learning.trees._target import Target
from metricfit.metrics import Metric
from metricfit.metrics._lookup import MetricLike
from metricfit.model._matrix import coded_places, tree_matrix
from metricfit.model._policy import Policy
from metricfit.problems import family
from metricfit.storage._records import check_arrays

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


class BoostedMetricClassifier(Classifier):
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
        alias. Monotone constraints act on the score of the positive class.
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

    _scorer: Boosters
    exact_: bool
    smoothing_: float
    n_estimators_: int
    best_score_: float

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
        return np.all(np.asarray(self.smoothing) != 0).item()

    def _check_parameters(self) -> Metric:
        self._smoothings()
        BACKENDS[check_choice(self.backend, "backend", tuple(BACKENDS))]()
        return super()._check_parameters()

    def _fit(self, metric: Metric, X: Any, given: Given) -> None:
        refuse_dask(X, "BoostedMetricClassifier")
        table = read_training(self, X, free_text=False, counters=True)
        self._schema, is_sparse = getattr(table, "schema", None), sparse.issparse(table)
        data = check_target(
            metric, tree_matrix(table, is_sparse), given.y, given.sample_weight, given.costs, pos_label=self.pos_label
        )
        seed = draw_seed(self)
        plan = self._plan(seed)
        splits = make_folds(
            self.cv, table, given.y, given.groups, seed, data.rows, data.codes, self.confidence is not None
        )
        smoothings = [math.inf] if family(data.metric).is_log_loss else self._smoothings()
        with count_progress(self.verbose, len(smoothings)) as tick:
            runs = [tick(self._grow(data, splits.folds, smoothing, plan)) for smoothing in smoothings]
        best = max(runs, key=lambda run: run.value)

        held_out = HeldOut.of_folds(best.scores, data, splits.folds, splits.groups, given.sensitive_features)
        rows, places = held_out_rows(data, splits.folds, once=self.confidence is not None)
        target = Target(rows, best.smoothing, self.confidence)
        target.start, target.y = best.start, held_out.batch_of(rows)
        head, decided = target.decide(best.scores[places])
        # Folds in time never train on the latest rows.
        saved = [self._regrown(data, data.X, best, plan).saved(best.n_rounds)] if splits.are_in_time else best.saved
        factor = 1.0
        for train, test in [] if splits.are_in_time else sibling_fold(splits.folds, data.codes):
            sibling = self._regrown(data.targets(train), data.X[train], best, plan)
            factor = stretch(best.scores[: len(test)], sibling.scores(data.X[test]), len(saved))
        intercept = head.intercept + (1 - factor) * head.coef @ best.scores.mean(axis=0)
        self._scorer = Boosters(self.backend, saved, is_sparse, factor * head.coef, intercept)
        self.exact_ = bool(target.problem.is_exact(target.state, target.y))
        self.smoothing_ = best.smoothing
        self.n_estimators_ = best.n_rounds
        self.best_score_ = best.value
        self._policy = trained_policy(data, decided, held_out.with_scores(head.apply(held_out.rows.scores)))

    def _started(self, rows: Training, X: Matrix, smoothing: float, start: Floats, plan: _Plan) -> tuple[Any, Target]:
        booster, target = BACKENDS[self.backend](), Target(rows, smoothing)
        target.start = start
        booster.start(X, coded_places(self._schema), target.n_outputs, plan.options)
        return booster, target

    def _regrown(self, rows: Training, X: Matrix, run: _Run, plan: _Plan) -> Any:
        """Return a booster of other rows, with the smoothing and the rounds of a run."""
        booster, target = self._started(rows, X, run.smoothing, run.start, plan)
        for _ in range(run.n_rounds):
            booster.grow(target.derivatives)
        return booster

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

    def _grow(self, data: Training, folds: list[Fold], smoothing: float, plan: _Plan) -> _Run:
        held_out, places = held_out_rows(data, folds, once=False)
        validation = Target(held_out, smoothing)
        validation.start = start = Target(data, smoothing).best_start()
        started = [self._started(data.targets(train), data.X[train], smoothing, start, plan) for train, _ in folds]
        boosters, targets = zip(*started, strict=True)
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
            head, _ = validation.decide(pooled[places], rough=True)
            values.append(
                validation_value(Policy(data.metric, data.classes, head.rule), head.apply(pooled[places]), held_out)
            )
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

    @property
    def _n_threads(self) -> int:
        return 0 if self.n_jobs is None else super()._n_threads  # 0 leaves it to the library

    def _check_scorer(self, n_scores: int) -> None:
        coef, n_features = self._scorer.coef, self.n_features_in_ if self._schema is None else len(self._schema.names)
        shapes = {booster.shape() for booster in self._scorer.parsed(self._n_threads)}
        check_arrays((self._scorer.intercept, (n_scores,)), sound=shapes == {(n_features, coef.shape[1])})

    @property
    def boosters_(self) -> list[Any]:
        check_is_fitted(self)
        if self._outputs is not None:
            raise AttributeError("This model has several outputs; each of estimators_ has its own boosters_.")
        return [backend.booster for backend in self._scorer.parsed(self._n_threads)]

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
        model = self._outputs.first_trained if self._outputs else self
        return tree_matrix(model._rows(X), model._scorer.is_sparse)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
