"""``MetricClassifier``."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from metricfit._checks import Floats, check_choice, check_count, check_flag, check_number, listing
from metricfit.estimators._convergence import draw_seed, record_convergence, solver_settings, solving, warn_if_short
from metricfit.estimators._dispatch import train
from metricfit.estimators._outputs import fit_outputs, forget, outputs_of
from metricfit.estimators._predictor import Predictor
from metricfit.estimators._trainers import Trained
from metricfit.estimators._training import Training, check_blocks, check_training, refuse_dask
from metricfit.estimators.classifier._spaces import Spaces
from metricfit.estimators.classifier._streaming import Stream, advance, new_stream, stream_design, with_earlier_costs
from metricfit.games._losses import DEFAULT_SMOOTHING, check_smoothing
from metricfit.games.free_count._game import check_options, check_size
from metricfit.metrics import ConfusionMetric, Metric, get
from metricfit.metrics._costs import CostMetric
from metricfit.metrics._labels import as_labels
from metricfit.metrics._lookup import MetricLike
from metricfit.solvers.spaces._blocks import is_dask
from metricfit.solvers.spaces._design import Matrix
from metricfit.solvers.spaces._gram import Kernel


def _is_linear(model: "MetricClassifier") -> bool:
    if model.kernel != "linear":
        raise AttributeError("partial_fit needs kernel='linear'; put a Nystroem or an RBFSampler before the model.")
    return True


class MetricClassifier(Predictor):
    """A linear or kernel classifier trained on the metric that it will be judged by.

    It minimises ``0.5 * ||w||^2 + C * sum of losses``, where the loss is the value of the metric's game.

    Parameters
    ----------
    metric : str, callable or Metric, default="accuracy"
        A name, a formula, ``"precision given recall >= 0.8"``, or an object of :mod:`metricfit.metrics`.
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
        For a cost metric the intercept is a penalised constant feature; for a confusion metric it is the best cut.
        If False, ``intercept_`` is 0 and a two-class model keeps its cut in ``threshold_``.
    pos_label : label, optional
        The positive class of a confusion metric; ``classes_[1]`` by default.
    confidence : float, optional
        A level from 0.5 up to 1. The cut then meets each constraint with a binomial margin, so that it is about
        this likely to hold in the population. By default constraints need only hold on the training rows.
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
        ``decision_function`` is ``X @ coef_.T + intercept_ - threshold_``. It is 0 if ``fit_intercept``.
    objective_ : float
        The value reached of what is minimised.
    dual_gap_ : float
        A proven bound on how far ``objective_`` is above its minimum, as a share of ``objective_``. Both are NaN
        after ``partial_fit``, which never sees all rows at once.
    exact_ : bool
        False if the direction was trained on a stand-in metric, as Jaccard is on F1. The cut uses the true one.
    constraints_ : list of dict
        For each constraint: its text (``"constraint"``), ``"value"`` on the training rows, ``"bound"`` and ``"met"``.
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
    """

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
        pos_label: Any = None,
        confidence: float | None = None,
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
        self.pos_label = pos_label
        self.confidence = confidence
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def _check_parameters(self) -> Metric:
        solver_settings(self)
        check_smoothing(self.smoothing)
        if not callable(self.kernel):
            check_choice(self.kernel, "kernel", ("linear", "rbf", "poly", "precomputed"))
        if not (isinstance(self.gamma, str) and self.gamma in ("scale", "auto")):
            check_number(self.gamma, "gamma")
        check_count(self.degree, "degree")
        check_number(self.coef0, "coef0", zero=True)
        check_number(self.cache_size, "cache_size")
        check_choice(self.ordinal_form, "ordinal_form", ("levels", "cut_points"))
        if check_choice(self.game, "game", ("fixed_count", "free_count")) == "free_count":
            check_size(check_count(self.batch_size, "batch_size"))
            check_options(smoothing=0.0 if self.smoothing == DEFAULT_SMOOTHING else self.smoothing)
        check_flag(self.fit_intercept, "fit_intercept")
        if self.confidence is not None and not 0.5 <= check_number(self.confidence, "confidence") < 1:
            raise ValueError(f"confidence is {self.confidence!r}; pass a level from 0.5 up to 1, such as 0.9.")
        return get(self.metric, pos_label=self.pos_label)

    def _is_smoothed(self) -> bool:
        return self.smoothing != 0 and self.game != "free_count"

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, costs: ArrayLike | None = None
    ) -> Self:
        """Fit to dense, sparse or Dask features ``X`` and labels ``y``. A weight counts as that many rows.

        ``costs``, of shape (n_samples, n_classes, n_actions), gives each row its own table in place of the metric.
        Its classes are in sorted order, unless the metric is a ``CostMatrix`` of the same shape, whose labels it takes.
        """
        metric = self._check_parameters()
        if outputs := outputs_of(metric, y):
            return fit_outputs(self, outputs, X, y, sample_weight=sample_weight, costs=costs)
        if self.kernel != "linear":
            refuse_dask(X, "A kernel model")
        forget(self)
        data = check_training(self, metric, X, y, sample_weight, costs)
        self._fit(data, Spaces(self, data))
        warn_if_short(self)
        return self

    def _fit(self, data: Training, spaces: Spaces) -> None:
        with solving(self) as settings:
            trained = train(self, data, spaces, settings)
        self._keep(data, trained, None if spaces.gram is None else spaces.gram.kernel)
        if spaces.gram is None:
            # partial_fit would go on from here.
            self._start = trained.fit.weights, float(data.counted.sum()), trained.cut

    def _keep(self, data: Training, trained: Trained, kernel: Kernel | None = None) -> None:
        if kernel is None:
            self.coef_ = np.ascontiguousarray(trained.coef)
        else:
            used = np.flatnonzero(trained.coef.any(axis=0))
            self.support_, self.dual_coef_ = data.rows[used], trained.coef.take(used, axis=1)
            self.support_vectors_: Matrix = np.empty((0, 0)) if kernel.kind == "precomputed" else data.X[used]
            self._kernel, self.gamma_ = kernel, kernel.gamma
        self.intercept_ = trained.intercept - trained.cut * self.fit_intercept
        self.threshold_ = 0.0 if self.fit_intercept else trained.cut
        self.classes_, self._metric, self._rule = data.classes, data.metric, trained.rule
        self.exact_, self.constraints_ = trained.exact, trained.constraints
        record_convergence(self, trained.fit)

    @available_if(_is_linear)
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
    ) -> Self:
        """Take one pass of stochastic steps over one more piece of the data, which should be scaled and shuffled.

        The first call needs every label in ``classes``, unless it follows ``fit``. A confusion metric's cut is the
        best one on the last 8,192 rows.
        """
        metric, first = self._check_parameters(), not self.__sklearn_is_fitted__()
        if not isinstance(metric, CostMetric | ConfusionMetric):
            raise ValueError(
                f"partial_fit takes costs and confusion metrics, and not {metric}; use fit, or MetricLoss."
            )
        refuse_dask(X, "partial_fit")
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit: list every label of the data.")
        if not first and classes is not None and set(as_labels(classes, "classes")) != set(self.classes_):
            raise ValueError(f"classes is not the same as on the last call, when it was {listing(self.classes_)}.")
        known = classes if first else self.classes_
        data = check_training(self, metric if first else self._metric, X, y, sample_weight, costs, known, reset=first)
        zeros = stream_design(self, data).zeros(1 if len(data.classes) == 2 else len(data.classes))
        stream = vars(self).get("_stream") or new_stream(*vars(self).get("_start", (zeros, 0.0)))
        if costs is not None and not first:
            data = with_earlier_costs(data, self._metric, stream.seen)
        if stream.weights.shape != zeros.shape:
            raise ValueError("The model's form has changed since it was last fitted; clone it to start again.")
        trained = advance(self, data, stream, draw_seed(self))
        self._keep(data, trained)
        self.__dict__.pop("_start", None)
        self._stream: Stream = stream
        return self

    def _apply(self, X: Matrix) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            if hasattr(self, "coef_"):
                scores = X @ self.coef_.T
            elif self._kernel.kind == "precomputed":
                scores = X[:, self.support_] @ self.dual_coef_.T
            else:
                scores = self._kernel.times(X, self.support_vectors_, self.dual_coef_)
        if not np.isfinite(scores).all():
            row = np.argmin(np.isfinite(scores).all(axis=1))
            raise ValueError(f"Row {row} of X has features too large to compute with; scale them down.")
        return scores + (self.intercept_ - self.threshold_)

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        if is_dask(X) and hasattr(self, "coef_"):
            return self._apply(check_blocks(self, X, reset=False))
        return self._apply(validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False))
