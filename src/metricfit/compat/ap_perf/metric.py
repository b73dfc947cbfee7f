"""Metrics defined by subclassing, and their game."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Floats, check_finite
from metricfit._warnings import warn_unsolved
from metricfit.compat.ap_perf.expression import (
    Bound,
    CM_Category,
    CM_Entity,
    CM_Expression,
    CM_Type,
    InputMismatch,
    UnsupportedMetric,
    sqrt,
)
from metricfit.games._batch_losses import FREE_COUNT_TOL
from metricfit.games.free_count._game import FreeCountGame, Table, check_size, tabulate
from metricfit.metrics._counts import Counts, evaluate

__all__ = [
    "CM_Category",
    "CM_Entity",
    "CM_Expression",
    "CM_Type",
    "Confusion_Matrix",
    "InputMismatch",
    "PerformanceMetric",
    "UnsupportedMetric",
    "sqrt",
]

_OPTIONS = ("max_iter", "rho")


class Confusion_Matrix:
    """The symbolic counts ``tp fp fn tn``, ``ap an`` (actual), ``pp pn`` (predicted) and ``all``.

    Examples
    --------
    >>> C = Confusion_Matrix()
    >>> precision = C.tp / C.pp
    >>> floor_on_recall = C.tp / C.ap >= 0.8

    References
    ----------
    Fathony and Kolter, `"AP-Perf: Incorporating Generic Performance Metrics in Differentiable Learning"
    <https://arxiv.org/abs/1912.00965>`__ (AISTATS 2020).
    """

    def __init__(self) -> None:
        self.tp, self.fp, self.fn, self.tn, self.ap, self.an, self.pp, self.pn, self.all = map(CM_Entity, CM_Type)


def check_options(options: dict[str, Any]) -> None:
    for name in options:
        if name not in _OPTIONS:
            raise TypeError(f"Unknown solver option {name!r}; the options are 'max_iter' and 'rho'.")


def _labels(values: ArrayLike, name: str) -> Floats:
    labels = check_finite(values, name)
    if not (labels.ndim == 1 or labels.shape[1:] == (1,)) or labels.size == 0:
        raise ValueError(f"{name} has shape {labels.shape}; pass a vector that is not empty.")
    if (wrong := labels[(labels != 0) & (labels != 1)]).size:
        raise ValueError(f"{name} holds {wrong[0]:g}; pass labels of 0 and 1 only.")
    return labels.ravel()


def _special(values: Floats, pp: Any, ap: Any, n: int, flags: tuple[bool, bool]) -> Floats:
    """Apply the special cases: 1 if truth and prediction are both constant in the flagged way, 0 if only one is."""
    for flag, constant in ((flags[1], n), (flags[0], 0)):  # the positive case has the last word
        if flag:
            values = np.where((pp == constant) | (ap == constant), pp == ap, values)
    return values


def _table(expression: CM_Expression, n: int, flags: tuple[bool, bool]) -> Table:
    table = tabulate(expression, n)
    if table is None:
        raise UnsupportedMetric(
            "The expression must be finite, and linear in tp once the numbers of actual and predicted positives are "
            "known. For other metrics, use metricfit.torch.MetricLoss."
        )
    ap, pp = np.indices(table.offsets.shape)
    return Table(table.slopes, _special(table.offsets, pp, ap, n, flags))


class PerformanceMetric:
    """A metric of the binary confusion matrix, defined as in ``ap_perf``.

    Subclass it, write ``define`` and perhaps ``constraint``, and then call ``initialize``.

    Examples
    --------
    >>> class F1(PerformanceMetric):
    ...     def define(self, C):
    ...         return 2 * C.tp / (C.ap + C.pp)
    >>> f1 = F1()
    >>> f1.initialize()
    >>> f1.enforce_special_case_positive()
    >>> float(f1.compute_metric([1, 0, 1], [1, 1, 0]))
    0.5

    References
    ----------
    Fathony and Kolter, `"AP-Perf: Incorporating Generic Performance Metrics in Differentiable Learning"
    <https://arxiv.org/abs/1912.00965>`__ (AISTATS 2020).
    """

    # Subclasses need not call __init__, so the state starts as class attributes.
    _expression: CM_Expression | None = None
    _bounds: tuple[Bound, ...] = ()
    _positive = _negative = False
    _cs_positive: tuple[bool, ...] = ()
    _cs_negative: tuple[bool, ...] = ()
    _games: dict[Any, FreeCountGame]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_games"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _games={})

    def define(self, C: Confusion_Matrix) -> Any:
        """Return the expression to maximise.

        Parameters
        ----------
        C : Confusion_Matrix
            The symbolic counts.

        Returns
        -------
        expression
            Arithmetic on the counts, such as ``C.tp / C.pp``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define its metric in a method define(self, C).")

    def constraint(self, C: Confusion_Matrix) -> Any:
        """Return the constraints. By default there are none.

        Parameters
        ----------
        C : Confusion_Matrix
            The symbolic counts.

        Returns
        -------
        None, constraint or list of constraints
            A constraint compares an expression with a number, as in ``C.tp / C.ap >= 0.8``.
        """
        return None

    def initialize(self) -> None:
        """Read the metric and its constraints. Special cases that are already set are kept."""
        counts = Confusion_Matrix()
        expression = self.define(counts)
        declared = self.constraint(counts)
        bounds = [] if declared is None else declared if isinstance(declared, list) else [declared]
        if not isinstance(expression, CM_Expression):
            raise UnsupportedMetric(f"define returned {expression!r}; return an expression of the counts.")
        if not all(isinstance(bound, Bound) for bound in bounds):
            raise UnsupportedMetric("constraint must return None, 'expression >= number', or a list of those.")
        if not np.abs(_table(expression, 12, (False, False)).slopes).max() > 1e-14:
            raise UnsupportedMetric("The metric ignores whether predictions are right; use tp, fp, fn or tn in it.")
        for bound in bounds:
            _table(bound.expression, 12, (False, False))
        self._expression = expression
        self._bounds = tuple(bounds)
        self._games = {}
        if len(self._cs_positive) != len(bounds):
            self._cs_positive = self._cs_negative = (False,) * len(bounds)

    def enforce_special_case_positive(self) -> None:
        """Score 1 if truth and prediction are both all zeros, and 0 if only one is."""
        self._positive = True

    def enforce_special_case_negative(self) -> None:
        """Score 1 if truth and prediction are both all ones, and 0 if only one is."""
        self._negative = True

    def set_cs_special_case_positive(self, sc_list: bool | list[bool]) -> None:
        """Apply the positive special case to the constraints.

        Parameters
        ----------
        sc_list : bool or list of bool
            One value for all the constraints, or one for each.
        """
        self._cs_positive = self._flags(sc_list)

    def set_cs_special_case_negative(self, sc_list: bool | list[bool]) -> None:
        """Apply the negative special case to the constraints.

        Parameters
        ----------
        sc_list : bool or list of bool
            One value for all the constraints, or one for each.
        """
        self._cs_negative = self._flags(sc_list)

    def _initialized(self) -> CM_Expression:
        if self._expression is None:
            raise RuntimeError(f"Call initialize() on this {type(self).__name__} first.")
        return self._expression

    def _flags(self, flags: Any) -> tuple[bool, ...]:
        self._initialized()
        each = [flags] * len(self._bounds) if isinstance(flags, bool) else flags
        if not isinstance(each, list) or len(each) != len(self._bounds):
            raise InputMismatch(f"sc_list is {flags!r}; pass a bool, or a list of {len(self._bounds)} of them.")
        return tuple(map(bool, each))

    def _constraints(self) -> list[tuple[Bound, tuple[bool, bool]]]:
        return list(zip(self._bounds, zip(self._cs_positive, self._cs_negative, strict=True), strict=True))

    def _compute(
        self, expression: CM_Expression, flags: tuple[bool, bool], yhat: ArrayLike, y: ArrayLike
    ) -> np.float64:
        predicted, truth = _labels(yhat, "yhat"), _labels(y, "y")
        if len(predicted) != len(truth):
            raise ValueError(f"yhat has {len(predicted)} rows and y has {len(truth)}; they must agree.")
        counts = Counts.from_margins(predicted @ truth, predicted.sum(), truth.sum(), len(truth))
        return _special(evaluate(expression, counts), counts.pp, counts.ap, len(truth), flags)[0]

    def compute_metric(self, yhat: ArrayLike, y: ArrayLike) -> np.float64:
        """Return the metric of the predictions. Constraints play no part.

        Parameters
        ----------
        yhat, y : array-like of shape (n_samples,)
            The predicted and the true labels, of 0 and 1. The predictions come first.

        Returns
        -------
        float
        """
        return self._compute(self._initialized(), (self._positive, self._negative), yhat, y)

    def compute_constraints(self, yhat: ArrayLike, y: ArrayLike) -> Floats:
        """Return the value of each constraint's expression.

        Parameters
        ----------
        yhat, y : array-like of shape (n_samples,)
            The predicted and the true labels, of 0 and 1. The predictions come first.

        Returns
        -------
        ndarray of shape (n_constraints,)
        """
        self._initialized()
        return np.array([self._compute(bound.expression, flags, yhat, y) for bound, flags in self._constraints()])

    def _game(self, n: int) -> FreeCountGame:
        expression = self._initialized()
        key = n, self._positive, self._negative, self._cs_positive, self._cs_negative
        if key not in self._games:
            check_size(n)
            if len(self._games) >= 8:
                self._games.clear()
            slacks = [_table(b.expression, n, flags).slack(b.sign, b.threshold) for b, flags in self._constraints()]
            self._games[key] = FreeCountGame(_table(expression, n, (self._positive, self._negative)), slacks)
        return self._games[key]

    def objective(self, psi: ArrayLike, y: ArrayLike, **kwargs: Any) -> tuple[float, Floats]:
        """Solve the game at the given scores.

        Constraints bind the predictor while the adversary's strategy is found. The value is that of this strategy
        without them.

        Parameters
        ----------
        psi : array-like of shape (n_samples,)
            The scores.
        y : array-like of shape (n_samples,)
            Labels of 0 and 1, against which the constraints are measured.
        **kwargs
            ``max_iter`` and ``rho`` are accepted and have no effect: the game is solved to a proven gap.

        Returns
        -------
        value : float
            ``min_Q max_P E[metric] - psi . q``.
        q : ndarray of shape (n_samples,)
            The adversary's probability that each row is positive.
        """
        check_options(kwargs)
        scores = check_finite(psi, "psi")
        truth = _labels(y, "y")
        if scores.shape not in (truth.shape, (len(truth), 1)):
            raise ValueError(f"psi has shape {scores.shape}, but y has {len(truth)} rows; they must agree.")
        game = self._game(len(truth))
        solution = game.play_batch(scores.ravel(), truth, 1e-10 if len(truth) <= 16 else FREE_COUNT_TOL)
        if not solution.gap <= FREE_COUNT_TOL * game.unit:
            warn_unsolved(solution.gap)
        return -solution.unconstrained, solution.adversary
