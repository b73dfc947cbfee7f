"""``MetricClassifierCV``."""

import itertools
import math
import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from metricfit._checks import Floats, Ints
from metricfit._warnings import warn_unconverged
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._folds import make_folds, validation_value
from metricfit.estimators._outputs import fit_outputs, forget, outputs_of
from metricfit.estimators._predictor import Predictor
from metricfit.estimators._progress import count_progress
from metricfit.estimators._training import Training, check_training, refuse_dask
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._spaces import Spaces, check_kernel_size, resolve_gamma
from metricfit.metrics import Ordinal
from metricfit.metrics._lookup import MetricLike
from metricfit.metrics._multiclass import QuadraticKappa

LINEAR_CS, KERNEL_CS = (0.01, 0.1, 1.0, 10.0, 100.0), (1.0, 10.0, 100.0)
GAMMA_FACTORS = (1 / 16, 1 / 4, 1.0, 4.0)
_SHARED = ("kernel", "degree", "coef0", "cache_size", "fit_intercept", "pos_label", "confidence", "tol", "max_iter")
# Fits on folds only rank the candidates, which a looser gap does as well.
_FOLD_TOL = 10


class MetricClassifierCV(Predictor):
    """A :class:`MetricClassifier` whose settings are chosen by cross-validation of its own metric.

    Parameters
    ----------
    metric : str, callable or Metric, default="accuracy"
    Cs : list of float, optional
        By default 0.01 to 100 in steps of 10; with a kernel, 1 to 100.
    smoothings : list of float, default=(0.1, 1.0, inf)
        ``inf`` is logistic regression followed by the best decision, so the plain rival is always a candidate.
    gammas : list of float, optional
        For ``"rbf"`` and ``"poly"``. By default 1/16, 1/4, 1 and 4 times what ``gamma="scale"`` gives.
    ordinal_forms : list of str, default=("cut_points", "levels")
        Tried only if the metric is ordinal.
    cv : int, splitter or iterable, default=5
        A number of shuffled, stratified folds, or anything that scikit-learn takes as ``cv``.
    n_jobs : int, optional
        The number of folds and values of gamma to work on at once. Each has its own kernel cache.
    random_state : int, RandomState or None, default=None
        Shuffles the folds. None gives a fixed shuffle.
    kernel, degree, coef0, cache_size, fit_intercept, pos_label, confidence, tol, max_iter, verbose
        As in :class:`MetricClassifier`. Fits on folds stop at ten times ``tol``.

    Attributes
    ----------
    best_estimator_ : MetricClassifier
        The chosen model, fitted on every row. Its fitted attributes, such as ``coef_``, can be read from here too.
    best_params_ : dict
    best_score_ : float
        The mean over folds of the metric, negated if lower is better. With constraints, each fold is scored at its
        own best cut that meets them.
    C_, smoothing_ : float
    cv_results_ : dict of ndarray
        As in ``GridSearchCV``, with ``max_dual_gap`` added.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = MetricClassifierCV("absolute", Cs=[0.1, 10]).fit(*load_iris(return_X_y=True))
    >>> sorted(model.best_params_)
    ['C', 'ordinal_form', 'smoothing']
    """

    def __init__(
        self,
        metric: MetricLike = "accuracy",
        *,
        Cs: Iterable[float] | None = None,
        smoothings: Iterable[float] = (0.1, 1.0, math.inf),
        gammas: Iterable[float] | None = None,
        ordinal_forms: Iterable[str] = ("cut_points", "levels"),
        cv: Any = 5,
        n_jobs: int | None = None,
        kernel: Any = "linear",
        degree: int = 3,
        coef0: float = 0.0,
        cache_size: float = 200,
        fit_intercept: bool = True,
        pos_label: Any = None,
        confidence: float | None = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.Cs = Cs
        self.smoothings = smoothings
        self.gammas = gammas
        self.ordinal_forms = ordinal_forms
        self.cv = cv
        self.n_jobs = n_jobs
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.cache_size = cache_size
        self.fit_intercept = fit_intercept
        self.pos_label = pos_label
        self.confidence = confidence
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def _grid(self, base: MetricClassifier, data: Training) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Return the settings that need a path of their own, and the path, along which each fit starts the next."""

        def values(name: str, given: Any) -> list[Any]:
            found = [] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
            if not found:
                raise ValueError(f"{name}s is {given!r}; pass a list of the values of {name} to try.")
            for value in found:
                clone(base).set_params(**{name: value})._check_parameters()
            return list(dict.fromkeys(found))

        own = {}
        if self.kernel in ("rbf", "poly"):
            default = [factor * resolve_gamma("scale", data) for factor in GAMMA_FACTORS]
            own["gamma"] = values("gamma", default if self.gammas is None else self.gammas)
        if isinstance(data.metric, Ordinal | QuadraticKappa) and len(data.classes) > 2:
            own["ordinal_form"] = values("ordinal_form", self.ordinal_forms)
        Cs = sorted(values("C", (LINEAR_CS if self.kernel == "linear" else KERNEL_CS) if self.Cs is None else self.Cs))
        smoothings = sorted(values("smoothing", self.smoothings), reverse=True)
        path = [{"C": C, "smoothing": smoothing} for smoothing in smoothings for C in Cs]
        return [dict(zip(own, chosen, strict=True)) for chosen in itertools.product(*own.values())], path

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the settings, then fit on every row. ``groups`` goes to the splitter."""
        shared = {name: getattr(self, name) for name in _SHARED}
        base = MetricClassifier(self.metric, random_state=self.random_state, **shared)
        metric = base._check_parameters()
        if outputs := outputs_of(metric, y):
            return fit_outputs(self, outputs, X, y, sample_weight=sample_weight, costs=costs, groups=groups)
        refuse_dask(X, "MetricClassifierCV")
        forget(self)
        data = check_training(self, metric, X, y, sample_weight, costs)
        if self.kernel != "linear":
            check_kernel_size(len(data.codes))
        (owners, path), folds = self._grid(base, data), make_folds(self.cv, data, X, y, groups, draw_seed(base))
        loose = clone(base).set_params(metric=data.metric, tol=_FOLD_TOL * self.tol, random_state=draw_seed(base))
        jobs = [delayed(_walk)(clone(loose).set_params(**own), data, *fold, path) for own in owners for fold in folds]
        with count_progress(self.verbose, len(jobs)) as tick:
            walks = [tick(walk) for walk in Parallel(n_jobs=self.n_jobs, return_as="generator")(jobs)]
        candidates = [step | own for own in owners for step in path]
        found = np.reshape(walks, (len(owners), len(folds), len(path), 3)).transpose(3, 1, 0, 2)
        values, seconds, gaps = found.reshape(3, len(folds), -1)

        means = values.mean(axis=0)
        tied = np.flatnonzero(means >= means.max() - 1e-12 * abs(means.max()))
        # Of candidates that tie, one in the middle is the furthest from doing worse.
        self.best_index_ = int(tied[(len(tied) - 1) // 2])
        self.best_params_, self.best_score_ = candidates[self.best_index_], float(means[self.best_index_])
        self.cv_results_ = {
            "params": candidates,
            **{f"param_{name}": np.array([one[name] for one in candidates]) for name in candidates[0]},
            **{f"split{number}_test_score": row for number, row in enumerate(values)},
            "mean_test_score": means,
            "std_test_score": values.std(axis=0),
            "rank_test_score": rankdata(-means, method="min"),
            "mean_fit_time": seconds.mean(axis=0),
            "max_dual_gap": gaps.max(axis=0),
        }
        if short := np.count_nonzero(gaps > loose.tol):
            message = f"{short} of {gaps.size} fits on folds stopped early, at gaps up to {gaps.max():.1e}"
            warn_unconverged(f"{message}; scale the features, or raise max_iter.")
        self.best_estimator_ = base.set_params(**self.best_params_).fit(X, y, sample_weight, costs)
        return self

    def __getattr__(self, name: str) -> Any:
        best = self.__dict__.get("best_estimator_")
        if best is not None and name in ("C_", "smoothing_", "ordinal_form_"):
            return getattr(best, name[:-1])
        if best is not None and (name in ("_rule", "_metric") or (name.endswith("_") and not name.startswith("_"))):
            return getattr(best, name)
        return object.__getattribute__(self, name)

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self.best_estimator_._apply(validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False))

    def _is_smoothed(self) -> bool:
        return self.best_estimator_._is_smoothed() if hasattr(self, "best_estimator_") else True


def _walk(model: MetricClassifier, data: Training, train: Ints, test: Ints, path: Sequence[dict[str, Any]]) -> Floats:
    """Return the validation value, the seconds and the gap of each step of a path, on one fold."""
    X, held_out, fitted, tested = data.X[train], data.X[test], data.targets(train), data.targets(test)
    if model.kernel == "precomputed":
        X, held_out = X[:, train], held_out[:, train]
    # A fold may lack a class, so its labels are coded afresh.
    part = check_training(model, data.metric, X, fitted.labels, fitted.weights, fitted.costs)
    spaces, found, first = Spaces(model, part), [], None
    for step in path:
        if step["C"] == path[0]["C"]:
            spaces.guess = first
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the last fit gives any warning that concerns its own model
            model.set_params(**step)._fit(part, spaces)
        seconds, first = time.perf_counter() - start, spaces.guess if step["C"] == path[0]["C"] else first
        found.append([validation_value(model, model._apply(held_out), tested), seconds, model.dual_gap_])
    return np.nan_to_num(found, nan=0.0)  # a metric that a fold leaves undefined is so for every candidate
