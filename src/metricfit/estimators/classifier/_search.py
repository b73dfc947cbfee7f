"""``MetricClassifierCV``."""

import copy
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from metricfit._caller import in_terms
from metricfit._checks import Floats, Ints
from metricfit._warnings import warn_unconverged
from metricfit.estimators._base import Classifier
from metricfit.estimators._convergence import draw_seed, solving
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._cross_fitting import Spread, can_overfit, decide_from, needs_held_out
from metricfit.estimators.classifier._kernels import check_kernel_size, resolve_gamma
from metricfit.learning._cross_fit import cross_fit
from metricfit.learning._folds import Fold, held_out_rows, make_folds
from metricfit.learning._scoring import validation_value
from metricfit.learning._training import Given, Training, check_training, refuse_dask
from metricfit.metrics import Metric
from metricfit.metrics._lookup import MetricLike
from metricfit.model._policy import Policy
from metricfit.model._rules import Decision
from metricfit.problems import Fit, Problem, family
from metricfit.storage._records import Record, check_arrays

LINEAR_CS, KERNEL_CS = (0.01, 0.1, 1.0, 10.0, 100.0), (1.0, 10.0, 100.0)
GAMMA_FACTORS = (1 / 16, 1 / 4, 1.0, 4.0)
_SHARED = (
    "kernel",
    "degree",
    "coef0",
    "cache_size",
    "fit_intercept",
    "class_weight",
    "pos_label",
    "confidence",
    "tol",
    "max_iter",
)
# Fits on folds only rank the candidates, which a looser gap does as well.
_FOLD_TOL = 10

Params = dict[str, Any]


class _Trial(NamedTuple):
    """One candidate on one fold. Its held-out ``scores`` and its ``threshold`` count from its mean training score."""

    scores: Floats
    threshold: Floats
    decision: Decision
    seconds: float
    gap: float


class MetricClassifierCV(Classifier):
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
        A number of shuffled, stratified folds, or anything that scikit-learn takes as ``cv``. Where the chosen model
        decides on held-out scores, it does so on these folds.
    n_jobs : int, optional
        The number of folds and values of gamma to work on at once. Each has its own kernel cache.
    random_state : int, RandomState or None, default=None
        Shuffles the folds. None gives a fixed shuffle.
    kernel, degree, coef0, cache_size, fit_intercept, class_weight, pos_label, confidence, tol, max_iter, verbose
        As in :class:`MetricClassifier`. Fits on folds stop at ten times ``tol``.

    Attributes
    ----------
    best_estimator_ : MetricClassifier
        The chosen model, fitted on every row. Its fitted attributes, such as ``coef_``, can be read from here too.
    best_params_ : dict
    best_score_ : float
        The mean over folds of the metric, negated if lower is better. With constraints, each fold is scored at its
        own best threshold that meets them.
    C_, smoothing_ : float
    cv_results_ : dict of ndarray
        As in ``GridSearchCV``, with ``max_dual_gap`` added.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = MetricClassifierCV("absolute", Cs=[0.1, 10]).fit(*load_iris(return_X_y=True))
    >>> sorted(model.best_params_)
    ['C', 'ordinal_form', 'smoothing']

    References
    ----------
    Fathony, Liu, Asif and Ziebart, `"Adversarial Multiclass Classification: A Risk Minimization Perspective"
    <https://papers.nips.cc/paper/6088-adversarial-multiclass-classification-a-risk-minimization-perspective>`__
    (NeurIPS 2016).

    Fathony and Kolter, `"AP-Perf: Incorporating Generic Performance Metrics in Differentiable Learning"
    <https://arxiv.org/abs/1912.00965>`__ (AISTATS 2020).
    """

    __module__ = "metricfit"

    best_estimator_: MetricClassifier
    best_index_: int
    best_params_: dict[str, Any]
    best_score_: float
    cv_results_: dict[str, Any]
    exact_: bool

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
        class_weight: Any = None,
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
        self.class_weight = class_weight
        self.pos_label = pos_label
        self.confidence = confidence
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def _grid(self, base: MetricClassifier, data: Training) -> tuple[list[Params], list[Params]]:
        """Return the forms of model, and the path of C and smoothing that each of them is fitted along."""

        def values(name: str, given: Any, default: Iterable[Any] | None = None) -> list[Any]:
            given = default if given is None else given
            listed = [] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
            if not listed:
                raise ValueError(f"{name}s is {given!r}; pass a list of the values of {name} to try.")
            for value in listed:
                clone(base).set_params(**{name: value})._check_parameters()
            return list(dict.fromkeys(listed))

        forms = {}
        if self.kernel in ("rbf", "poly"):
            scale = resolve_gamma("scale", data)
            forms["gamma"] = values("gamma", self.gammas, [factor * scale for factor in GAMMA_FACTORS])
        if data.metric.is_ordered and len(data.classes) > 2:
            forms["ordinal_form"] = values("ordinal_form", self.ordinal_forms)
        Cs = sorted(values("C", self.Cs, LINEAR_CS if self.kernel == "linear" else KERNEL_CS))
        smoothings = sorted(values("smoothing", self.smoothings), reverse=True)
        if family(data.metric).is_log_loss:
            smoothings = [math.inf]
        path = [{"C": C, "smoothing": smoothing} for smoothing in smoothings for C in Cs]
        return [dict(zip(forms, chosen, strict=True)) for chosen in itertools.product(*forms.values())], path

    def _base(self) -> MetricClassifier:
        shared = {name: getattr(self, name) for name in _SHARED}
        return MetricClassifier(self.metric, random_state=self.random_state, **shared)

    def _check_parameters(self) -> Metric:
        return self._base()._check_parameters()

    def _fit(self, metric: Metric, X: Any, given: Given) -> None:
        refuse_dask(X, "MetricClassifierCV")
        base, data = self._base(), check_training(self, metric, X, given.y, given.sample_weight, given.costs)
        if self.kernel != "linear":
            check_kernel_size(len(data.codes))
        forms, path = self._grid(base, data)
        folds = make_folds(
            self.cv, X, given.y, given.groups, draw_seed(base), data.rows, data.codes, self.confidence is not None
        ).folds
        loose = clone(base).set_params(tol=_FOLD_TOL * self.tol, random_state=draw_seed(base))

        jobs = [(clone(loose).set_params(**form), path, data, *fold) for form in forms for fold in folds]
        paths = cross_fit(_fit_path, jobs, self.n_jobs, self.verbose)
        # From a path for each form and fold, to a trial on each fold for each candidate.
        by_form = (paths[start : start + len(folds)] for start in range(0, len(paths), len(folds)))
        trials = [on_folds for form in by_form for on_folds in zip(*form, strict=True)]
        problem, has_kernel = data.problem(base._options()), self.kernel != "linear"
        pooled = problem.tunes_decision and not data.metric.constraints and can_overfit(problem, data, has_kernel)
        tested = [data.targets(test) for _, test in folds]
        values = np.array([_validate(own, problem if pooled else None, data, folds, tested) for own in trials]).T
        seconds, gaps = np.array([[(trial.seconds, trial.gap) for trial in on_folds] for on_folds in trials]).T
        self._record([point | form for form in forms for point in path], values, seconds, gaps)
        if n_short := np.count_nonzero(gaps > loose.tol):
            message = f"{n_short} of {gaps.size} fits on folds stopped early, at gaps up to {gaps.max():.1e}"
            remedy = in_terms(python="scale the features, or raise max_iter", command="pass -C and --smoothing")
            warn_unconverged(f"{message}; {remedy}.")
        base.set_params(**self.best_params_)
        problem, has_groups = data.problem(base._options()), given.sensitive_features is not None
        if has_groups or needs_held_out(problem, data, has_kernel) or can_overfit(problem, data, has_kernel):
            # An iterator of folds has been used up.
            used = [(data.rows[train], data.rows[test]) for train, test in folds]
            base.set_params(cv=used if isinstance(self.cv, Iterator) else self.cv)
        self.best_estimator_ = base.fit(X, *given)

    def _set_policy(self, policy: Policy) -> None:
        self.best_estimator_ = copy.copy(self.best_estimator_)
        self.best_estimator_._set_policy(policy)

    def _record(self, candidates: list[Params], values: Floats, seconds: Floats, gaps: Floats) -> None:
        """Choose the best candidate, given arrays of shape (n_folds, n_candidates)."""
        values = np.where(np.isnan(values), 0.0, values)  # what a fold leaves undefined is so for every candidate
        with np.errstate(invalid="ignore"):  # a ratio can be infinite
            means, deviations = values.mean(axis=0), values.std(axis=0)
        tied = np.flatnonzero(np.isclose(means, means.max(), rtol=1e-12, atol=0))
        # Of candidates that tie, one in the middle is the furthest from doing worse.
        self.best_index_ = int(tied[(len(tied) - 1) // 2])
        self.best_params_ = candidates[self.best_index_]
        self.best_score_ = float(means[self.best_index_])
        self.cv_results_ = {
            "params": candidates,
            **{f"param_{name}": np.array([one[name] for one in candidates]) for name in candidates[0]},
            **{f"split{number}_test_score": row for number, row in enumerate(values)},
            "mean_test_score": means,
            "std_test_score": deviations,
            "rank_test_score": rankdata(-means, method="min"),
            "mean_fit_time": seconds.mean(axis=0),
            "max_dual_gap": gaps.max(axis=0),
        }

    def _saved_parameters(self) -> Record:
        parameters = super()._saved_parameters()
        for name in ("Cs", "smoothings", "gammas", "ordinal_forms"):
            parameters[name] = list(parameters[name]) if isinstance(parameters[name], Iterable) else None
        return parameters

    def _check_scorer(self, n_scores: int) -> None:
        check_arrays(sound=self.best_estimator_.n_features_in_ == self.n_features_in_)

    def __getattr__(self, name: str) -> Any:
        best = self.__dict__.get("best_estimator_")
        if best is not None and name in ("C_", "smoothing_", "ordinal_form_"):
            return getattr(best, name[:-1])
        if best is not None and (name in ("_policy", "_scorer") or (name.endswith("_") and not name.startswith("_"))):
            return getattr(best, name)
        return object.__getattribute__(self, name)

    def _rows(self, X: Any) -> Any:
        return validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)


def _fit_path(model: MetricClassifier, path: list[Params], data: Training, train: Ints, test: Ints) -> list[_Trial]:
    """Fit each point of a path on one fold, each warm-started from a neighbour."""
    spaces = model._spaces(data)
    fold, y = spaces.of_rows(train), data.batch.of_rows(train)
    fits: dict[int, Fit] = {}
    trials = {}
    for place, neighbour in _visits(path):
        problem, started = data.problem(model.set_params(**path[place])._options()), time.perf_counter()
        with solving(model) as settings:
            fit = fits[place] = problem.fit(fold, y, settings, fits.get(neighbour))
        seconds = time.perf_counter() - started
        mean = Spread.of(fit, fold, y.weights).mean * problem.tunes_decision
        scores = spaces.held_out_scores(fit.coef, train, test) + (fit.intercept - mean)
        threshold = fit.decided.threshold - problem.sign * mean
        trials[place] = _Trial(scores, threshold, fit.decided.decision, seconds, fit.solution.gap)
    return [trials[place] for place in range(len(path))]


def _visits(path: list[Params]) -> Iterator[tuple[int, int]]:
    """Yield each place on the path, with the place to start from, which at first is off the path.

    Each smoothing begins at the middle C and works outwards, since later fits keep the multiplier that the first chose.
    """
    n_Cs = len({point["C"] for point in path})
    for first in range(0, len(path), n_Cs):
        middle = first + (n_Cs - 1) // 2
        yield middle, middle - n_Cs
        yield from ((place, place + 1) for place in reversed(range(first, middle)))
        yield from ((place, place - 1) for place in range(middle + 1, first + n_Cs))


def _validate(
    trials: Sequence[_Trial], pooling: Problem | None, data: Training, folds: list[Fold], tested: list[Training]
) -> list[float]:
    """Return one candidate's value on each fold.

    The threshold of a fold's own training rows would count against a candidate that overfits them, although the final
    model will not use it. Given a problem for ``pooling``, all folds share a threshold from their held-out scores.
    """
    thresholds: list[Any] = [trial.threshold for trial in trials]
    if pooling is not None:
        rows, places = held_out_rows(data, folds, once=False)
        scores = np.vstack([trial.scores for trial in trials])[places]
        shared = decide_from(pooling, scores, np.mean(thresholds, axis=0), rows.batch, rough=True)
        thresholds = [shared.threshold] * len(trials)
    return [
        validation_value(Policy(data.metric, data.classes, trial.decision), data.sign * trial.scores - threshold, rows)
        for trial, threshold, rows in zip(trials, thresholds, tested, strict=True)
    ]
