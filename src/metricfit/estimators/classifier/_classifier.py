"""``MetricClassifier``."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from metricfit._checks import (
    Floats,
    Ints,
    check_aligned,
    check_choice,
    check_count,
    check_flag,
    check_number,
    listing,
)
from metricfit.estimators._base import Classifier
from metricfit.estimators._convergence import draw_seed, record_convergence, solver_settings, solving, warn_if_short
from metricfit.estimators._outputs import partial_fit_outputs
from metricfit.estimators._stored import restored_function, saved_function
from metricfit.estimators.classifier._cross_fitting import (
    MOST_CLASSES_HELD_OUT,
    cross_fitted,
    needs_held_out,
    training_scores,
)
from metricfit.estimators.classifier._kernels import KernelExpansion, make_kernel
from metricfit.estimators.classifier._streaming import (
    RECENT,
    Stream,
)
from metricfit.games._losses import DEFAULT_SMOOTHING
from metricfit.learning._deciding import trained_policy
from metricfit.learning._folds import make_folds
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import Given, Training, check_training, refuse_dask
from metricfit.metrics import Metric
from metricfit.metrics._labels import as_labels
from metricfit.metrics._lookup import MetricLike
from metricfit.metrics._row_costs import pooled_costs
from metricfit.model._model import Linear
from metricfit.model.schema._cost_columns import row_costs
from metricfit.problems import Fit, Options, Problem
from metricfit.solvers.spaces._blocks import is_dask
from metricfit.solvers.spaces._gram import Kernel
from metricfit.solvers.spaces._spaces import Spaces
from metricfit.storage._codec import encode
from metricfit.storage._records import Record, check_arrays


def _is_linear(model: "MetricClassifier") -> bool:
    if model.kernel != "linear":
        raise AttributeError("partial_fit needs kernel='linear'; put a Nystroem or an RBFSampler before the model.")
    return True


class MetricClassifier(Classifier):
    """A linear or kernel classifier trained on the metric that it will be judged by.

    It minimises ``0.5 * ||w||^2 + C * sum of losses``, where the loss is the value of the metric's game.

    Parameters
    ----------
    metric : str, callable or Metric, default="accuracy"
        A name, a formula, ``"precision given recall >= 0.8"``, a function, a scorer, or an object of
        :mod:`metricfit.metrics`.
    C : float, default=1.0
        The weight of the loss against the penalty.
    smoothing : float, default=0.3
        0 is the published loss. Larger values are smoother and give probabilities; ``inf`` is logistic regression
        followed by the best decision.
    kernel : {"linear", "rbf", "poly", "precomputed"} or callable, default="linear"
        As in scikit-learn's ``SVC``: a callable takes two matrices of rows. A kernel takes up to 20,000 rows.
    gamma, degree, coef0, cache_size : default="scale", 3, 0.0, 200
        As in ``SVC``. ``cache_size`` is the megabytes of kernel values to keep.
    ordinal_form : {"levels", "cut_points"}, default="levels"
        For an ordinal metric: one weight vector for each level, or one direction with cut points.
    game : {"fixed_count", "free_count"}, default="fixed_count"
        The game of a confusion metric. ``"free_count"`` is the published AP-Perf game, played on a fixed, random
        partition of the rows. It is never smoothed and takes no weights.
    batch_size : int, default=25
        The rows in each free-count game, at most 256.
    fit_intercept : bool, default=True
        For a cost metric the intercept is a penalised constant feature; for a confusion metric it places the
        threshold. If False, ``intercept_`` is 0 and a two-class model keeps its threshold in ``threshold_``.
    class_weight : dict, "balanced" or list, optional
        As in scikit-learn: a factor on the ``sample_weight`` of each class's rows, which counts in the decision too.
        A target of several columns may have a list, with an entry for each.
    pos_label : label, optional
        The positive class of a confusion metric. Labels such as 0 and 1, or no and yes, settle it. Of other labels it
        is ``classes_[1]``, and must be given if that is the commoner one.
    confidence : float, optional
        A level from 0.5 up to 1. The threshold must then prove the constraints on held-out rows, so that they are
        about this likely to hold on new data. By default they need only hold on those rows.
    cv : "auto", int, splitter or iterable, default="auto"
        The folds whose held-out scores set a threshold, offsets or cut points, and serve ``retune``.
        ``"auto"`` takes five folds if the metric has constraints, or if the model can overfit: it has a kernel, or
        under ten rows of the rarer class for each feature. Otherwise, or with over 50 classes, it decides on the
        training scores.
    tol : float, default=1e-3
        The duality gap to reach, relative to the objective.
    max_iter : int, default=1000
        The most solver rounds, each of which ends by measuring the gap.
    random_state : int, RandomState or None, default=None
        Orders the rows, where a solver visits them one by one or in batches. None gives a fixed order.
    verbose : int, default=0
        If positive, show a progress bar on standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        Of a linear model only.
    support_, support_vectors_, dual_coef_, gamma_
        Of a kernel model only: the training rows that it keeps, by number and by value, and each one's coefficient
        in each score. At smoothing 0 it keeps only the rows on or inside the margin.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    threshold_ : float
        ``decision_function`` is ``X @ coef_.T + intercept_ - threshold_``. It is 0 if ``fit_intercept``. Under a
        metric of many classes' counts, ``decision_function`` turns these scores into each class's log expected gain.
    objective_ : float
        The value reached of what is minimised.
    dual_gap_ : float
        A proven bound on how far ``objective_`` is above its minimum, as a share of ``objective_``. Both are NaN
        after ``partial_fit``, which never sees all rows at once. ``"qwk"`` trains on a series of cost tables: both
        then refer to the table that was kept, which another ``tol`` can change.
    exact_ : bool
        False if training used a stand-in: F1 for Jaccard, say, or log loss for a Python function. The decision
        uses the true metric.
    constraints_ : list of dict
        For each constraint: its text (``"constraint"``), ``"value"`` on the training rows, ``"bound"`` and ``"met"``.
        If rows were held out, ``"held_out"`` is its value on those, ``"confidence_bound"`` the worst value that they
        allow, and ``"met"`` is about them.
    estimators_ : list
        For a target of several columns, the model of each, which holds the other attributes.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Set only if ``X`` has text column names.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0]], ["ok", "ok", "ill", "ok", "ill"]
    >>> MetricClassifier("f2", pos_label="ill").fit(X, y).predict([[0.5], [2.5]]).tolist()
    ['ok', 'ill']

    References
    ----------
    Asif, Xing, Behpour and Ziebart, "Adversarial Cost-Sensitive Classification" (UAI 2015).

    Fathony, Liu, Asif and Ziebart, `"Adversarial Multiclass Classification: A Risk Minimization Perspective"
    <https://papers.nips.cc/paper/6088-adversarial-multiclass-classification-a-risk-minimization-perspective>`__
    (NeurIPS 2016).

    Fathony, Bashiri and Ziebart, `"Adversarial Surrogate Losses for Ordinal Regression"
    <https://www.cs.uic.edu/~rfathony/pdf/fathony2017adversarial.pdf>`__ (NeurIPS 2017).

    Fathony and Kolter, `"AP-Perf: Incorporating Generic Performance Metrics in Differentiable Learning"
    <https://arxiv.org/abs/1912.00965>`__ (AISTATS 2020).
    """

    __module__ = "metricfit"

    coef_: Floats
    intercept_: Floats
    threshold_: float | Floats
    support_: Ints
    support_vectors_: Floats | sparse.csr_array
    dual_coef_: Floats
    gamma_: float
    exact_: bool
    objective_: float
    dual_gap_: float
    n_iter_: int
    # The fields of the ``Kernel`` of training.
    _kernel: dict[str, Any]
    # Where partial_fit would go on after fit: the solver's weights, the weight of the rows, and the threshold.
    _start: tuple[Floats, float, float | Floats]
    _stream: Stream

    def __init__(
        self,
        metric: MetricLike = "accuracy",
        *,
        C: float = 1.0,
        smoothing: float = DEFAULT_SMOOTHING,
        kernel: Any = "linear",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        cache_size: float = 200,
        ordinal_form: str = "levels",
        game: str = "fixed_count",
        batch_size: int = 25,
        fit_intercept: bool = True,
        class_weight: Any = None,
        pos_label: Any = None,
        confidence: float | None = None,
        cv: Any = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.C = C
        self.smoothing = smoothing
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.cache_size = cache_size
        self.ordinal_form = ordinal_form
        self.game = game
        self.batch_size = batch_size
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.confidence = confidence
        self.cv = cv
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def _check_parameters(self) -> Metric:
        solver_settings(self)
        self._options()
        if not callable(self.kernel):
            check_choice(self.kernel, "kernel", ("linear", "rbf", "poly", "precomputed"))
        if not (isinstance(self.gamma, str) and self.gamma in ("scale", "auto")):
            check_number(self.gamma, "gamma")
        check_count(self.degree, "degree")
        check_number(self.coef0, "coef0", zero=True)
        check_number(self.cache_size, "cache_size")
        check_flag(self.fit_intercept, "fit_intercept")
        return super()._check_parameters()

    def _options(self) -> Options:
        unsmoothed = self.game == "free_count" and self.smoothing == DEFAULT_SMOOTHING
        return Options(
            smoothing=0.0 if unsmoothed else self.smoothing,
            game=self.game,
            batch_size=self.batch_size,
            ordinal_form=self.ordinal_form,
            confidence=self.confidence,
        )

    def _spaces(self, data: Training) -> Spaces:
        if self.kernel == "linear":
            return Spaces(data.X, self.fit_intercept)
        kernel = make_kernel(self.kernel, self.gamma, self.degree, self.coef0, data)
        X = data.X.toarray() if self.kernel == "precomputed" and sparse.issparse(data.X) else data.X
        return Spaces(X, self.fit_intercept, kernel, self.cache_size)

    def _is_smoothed(self) -> bool:
        return self.smoothing != 0 and self.game != "free_count"

    def _fit(self, metric: Metric, X: Any, given: Given) -> None:
        if self.kernel != "linear":
            refuse_dask(X, "A kernel model")
        data = check_training(self, metric, X, given.y, given.sample_weight, given.costs)
        problem, spaces = self._problem(data, self._options()), self._spaces(data)
        splits = None
        if self._holds_out(problem, data, X, given):
            splits = make_folds(
                self._cv(),
                X,
                given.y,
                given.groups,
                draw_seed(self),
                data.rows,
                data.codes,
                self.confidence is not None,
            )
        with solving(self) as settings:
            fit = problem.fit(spaces, data.batch, settings)
            if splits is None:
                held_out = training_scores(fit, spaces, data, given)
            else:
                fit, held_out = cross_fitted(fit, spaces, data, splits, settings, given.sensitive_features)
        self._keep(data, fit, spaces.kernel, held_out)
        if spaces.kernel is None:
            self._start = fit.solution.weights, data.batch.total, fit.decided.threshold
        warn_if_short(self)

    def _problem(self, data: Training, options: Options) -> Problem:
        problem = data.problem(options)
        if problem.is_log_loss and self.smoothing not in (DEFAULT_SMOOTHING, np.inf):
            raise ValueError(
                f"smoothing={self.smoothing:g} has no effect, since {problem.metric} trains on log loss; leave it out."
            )
        return problem

    def _cv(self) -> Any:
        """Return the folds that were asked for, or None if that was left open."""
        if isinstance(self.cv, str):
            check_choice(self.cv, "cv", ("auto",))
            return None
        return self.cv

    def _holds_out(self, problem: Problem, data: Training, X: Any, given: Given) -> bool:
        asked = {"cv": self._cv(), "sensitive_features": given.sensitive_features}
        for name, value in (asked | {"confidence": self.confidence, "groups": given.groups}).items():
            if value is not None:
                refuse_dask(X, f"With {name}, a model")
        if any(value is not None for value in asked.values()):
            return True
        if len(data.classes) > MOST_CLASSES_HELD_OUT and not (data.metric.constraints or data.metric.is_ordered):
            return False
        return not is_dask(X) and needs_held_out(problem, data, self.kernel != "linear")

    def _keep(self, data: Training, fit: Fit, kernel: Kernel | None = None, held_out: HeldOut | None = None) -> None:
        sign, decided = fit.settled.sign, fit.decided
        if kernel is None:
            self.coef_ = np.ascontiguousarray(sign * fit.coef)
        else:
            used = np.flatnonzero(fit.coef.any(axis=0))
            self.support_ = data.rows[used]
            self.support_vectors_ = np.empty((0, 0)) if kernel.kind == "precomputed" else data.X[used]
            self.dual_coef_ = sign * fit.coef.take(used, axis=1)
            self.gamma_ = kernel.gamma
            self._kernel = dict(vars(kernel))
        self.intercept_ = sign * fit.intercept - decided.threshold * self.fit_intercept
        self.threshold_ = 0.0 if self.fit_intercept else decided.threshold
        self.exact_ = bool(fit.exact)
        record_convergence(self, fit.solution)
        if held_out is not None:
            held_out = held_out.with_scores(sign * held_out.rows.scores - decided.threshold)
        self._policy = trained_policy(data, decided, held_out)

    @available_if(_is_linear)
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
    ) -> Self:
        """Take one pass of stochastic steps over one more piece of the data.

        This method exists for a linear model only. Thresholds and offsets are the best on the last 8,192 rows. With
        ``confidence``, a fifth of the rows is kept out of training to prove the constraints.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows should be scaled and shuffled.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true labels.
        classes : array-like, optional
            Every label of the data. The first call needs it, unless it follows ``fit``. A target of several columns
            needs a list of labels for each, or ``[0, 1]`` for all.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            As in :meth:`fit`.

        Returns
        -------
        self
            The fitted model.
        """
        metric, first = self._check_parameters(), not self.__sklearn_is_fitted__()
        refuse_dask(X, "partial_fit")
        check_aligned(X, y=y, sample_weight=sample_weight)
        costs = row_costs(metric, X) if costs is None else costs
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit: list every label of the data.")
        if outputs := (metric if first else self._metric).per_output(y):
            return self._keep_outputs(partial_fit_outputs(self, outputs, X, Given(y, sample_weight, costs), classes))
        if not first and classes is not None and set(as_labels(classes, "classes")) != set(self.classes_):
            raise ValueError(f"classes is not the same as on the last call, when it was {listing(self.classes_)}.")
        known = classes if first else self.classes_
        data = check_training(self, metric if first else self._metric, X, y, sample_weight, costs, known, reset=first)
        if self._cv() is not None:
            raise ValueError("cv is for fit; partial_fit sets its threshold on recent rows, so leave cv out.")
        stream = vars(self).get("_stream") or ("_start" in vars(self) and Stream.starting_at(*self._start))
        if costs is not None and stream:
            data = replace(data, metric=pooled_costs(self._metric, stream.seen, data.metric, data.counted.sum()))
        problem, spaces = self._problem(data, replace(self._options(), queue=RECENT)), self._spaces(data)
        stream = stream or Stream.starting_at(problem.space(spaces).zeros(problem.n_outputs))
        self._keep(data, stream.advance(problem, spaces, data.batch, self.C, draw_seed(self)))
        self._stream = stream
        self.__dict__.pop("_start", None)
        return self

    @property
    def _scorer(self) -> Linear | KernelExpansion:
        intercept = self.intercept_ - self.threshold_
        if hasattr(self, "coef_"):
            return Linear(self.coef_, intercept)
        return KernelExpansion(Kernel(**self._kernel), self.support_, self.support_vectors_, self.dual_coef_, intercept)

    def _rows(self, X: Any) -> Any:
        return validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)

    def _fitted_record(self) -> Record:
        record = super()._fitted_record()
        return record | {"_stream": encode(self._stream.without_rows())} if "_stream" in record else record

    def _to_record(self) -> Record:
        record = super()._to_record()
        if kernel := record["fitted"].get("_kernel"):
            kernel["kind"] = saved_function(kernel["kind"])
        return record

    def _check_scorer(self, n_scores: int) -> None:
        check_arrays((self.intercept_, (n_scores,)), (np.zeros(n_scores) + self.threshold_, (n_scores,)))
        if "_kernel" not in vars(self):
            check_arrays((self.coef_, (n_scores, self.n_features_in_)))
            return
        self._kernel["kind"] = restored_function(self._kernel["kind"], "kernel")
        kernel, support, rows = Kernel(**self._kernel), self.support_, self.support_vectors_
        MetricClassifier(
            kernel=kernel.kind, gamma=kernel.gamma, degree=kernel.degree, coef0=kernel.coef0
        )._check_parameters()
        check_arrays(
            (self.dual_coef_, (n_scores, len(support))), sound=support.ndim == 1 and not hasattr(self, "coef_")
        )
        if kernel.kind == "precomputed":
            check_arrays(sound=bool(((support >= 0) & (support < self.n_features_in_)).all()))
        else:
            values = rows.data if sparse.issparse(rows) else rows
            check_arrays((values, np.shape(values)), sound=rows.shape == (len(support), self.n_features_in_))
