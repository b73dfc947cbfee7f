"""``DecisionCost``: what an action costs once a numeric outcome is known."""

import inspect
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from array_api_compat import array_namespace, device, to_device
from numpy.typing import ArrayLike

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, check_aligned, check_finite, check_flag, check_weights, listing, suggestion
from metricfit.metrics._actions import Actions
from metricfit.metrics._base import Metric
from metricfit.metrics._cost_formula import OutsideColumn, degree, evaluate_cost, parse_cost
from metricfit.metrics._labels import as_labels
from metricfit.metrics._lookup import MetricLike, get, register
from metricfit.metrics._plan_formula import split_cost
from metricfit.metrics._plan_table import PlanTable
from metricfit.metrics._planning import Planning
from metricfit.metrics._unsaved import UnsavedFunction, function_name
from metricfit.storage._records import Record, field

Context = Mapping[str, Any]

_ABSOLUTE, _SQUARED = "abs(outcome - action)", "(outcome - action)^2"
_LOG_SQUARED = "(log(1 + outcome) - log(1 + action))^2"
# Each name's cost of a row, and its lowest action. Models of classes have their own "absolute" and "squared".
_ERRORS: dict[str, tuple[str, float | None]] = {
    "absolute": (_ABSOLUTE, None),
    "squared": (_SQUARED, None),
    "rmse": (_SQUARED, None),
    "mape": (f"{_ABSOLUTE}/abs(outcome)", None),
    "msle": (_LOG_SQUARED, 0),
    "rmsle": (_LOG_SQUARED, 0),
    "poisson_deviance": ("2*(outcome*log((outcome + (outcome == 0))/action) - outcome + action)", 1e-6),
    "gamma_deviance": ("2*(log(action/outcome) + outcome/action - 1)", 1e-6),
    "r2": (f"-{_SQUARED}", None),
    "d2_absolute_error_score": (f"-{_ABSOLUTE}", None),
}
# Costs of ratios are learnt on log(outcome + shift). Each formula's shift, and what it is on that scale:
_ON_LOGS = {_LOG_SQUARED: (1.0, _SQUARED), _ERRORS["mape"][0]: (0.0, "abs(1 - exp(action - outcome))")}
# These report the root of the mean cost, and those the share of the best single action's cost that is saved.
_ROOTS = ("rmse", "rmsle")
_SHARES = ("r2", "d2_absolute_error_score")
_SCORERS = {
    "neg_mean_absolute_error": "absolute",
    "neg_mean_squared_error": "squared",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_absolute_percentage_error": "mape",
    "neg_mean_squared_log_error": "msle",
    "neg_root_mean_squared_log_error": "rmsle",
    "neg_mean_poisson_deviance": "poisson_deviance",
    "neg_mean_gamma_deviance": "gamma_deviance",
}


@register
class DecisionCost(Metric):
    """The mean cost, or gain, of an action that is taken before a numeric outcome is known.

    Parameters
    ----------
    formula_or_callable : str or callable
        A formula of ``outcome``, ``action``, outside columns, numbers, ``+ - * / ^``, ``max``, ``min``, ``abs``,
        ``sqrt``, ``exp``, ``log`` and comparisons, which give 0 or 1. A column whose name is not one word goes between
        backticks. Or a function ``f(outcome, action, ...)`` of NumPy vectors that returns each row's cost. Its further
        arguments get the outside columns of their names; one called ``context`` gets them all, as a data frame.
        A formula may add convex terms of ``cumsum`` or ``diff`` without the outcome, such as ``10*diff(action)^2``.
    bounds : pair of float, str or None, optional
        The lowest and the highest action, with None for an open side. Text names a column that has each row's own.
    actions : "integer", list or dict, optional
        Only whole numbers, or only the listed ones. A dict gives each a name, as ``{"sell": -1, "hold": 0, "buy": 1}``
        does, and models then answer with the names. A function may also take a list of names.
    greater_is_better : bool, default=False
        True for a gain, such as revenue.
    together : str or list of str, optional
        The columns that name a *plan*: rows that are decided at once. By default, one call of ``predict`` is one plan.
    item : str, optional
        The column of what recurs across plans, such as a product. Each item gets its own coefficients and residuals.
    order : str, optional
        The column of numbers or dates that orders a plan's rows for ``cumsum`` and ``diff``. By default, the table's.
    subject_to : str or list of str, optional
        Constraints that every plan meets, linear in the action, such as ``"sum(price*action) <= budget"`` or
        ``"abs(diff(action)) <= 0.4"``. ``sum``, ``cumsum`` and ``diff`` take ``by=column``.
    solver : callable, optional
        A function ``f(costs, rows)`` that returns one plan's actions, in place of HiGHS. ``rows`` is the plan's part of
        the table. ``costs`` is each row's expected cost for a unit of action if the formula is linear in the action,
        and otherwise a data frame of each row's expected cost (down) of each action (across).

    References
    ----------
    Donti, Amos and Kolter, `"Task-based End-to-end Model Learning in Stochastic Optimization"
    <https://arxiv.org/abs/1703.04529>`__ (NIPS 2017).

    Examples
    --------
    >>> cost = DecisionCost("50*max(outcome - action, 0) + price*max(action - outcome, 0)")
    >>> cost([10.0, 10.0], [9.0, 12.0], context={"price": [3.0, 4.0]})
    29.0
    """

    __module__ = "metricfit.metrics"

    takes_outcomes = True
    takes_fractional_labels = True

    def __init__(
        self,
        formula_or_callable: str | Callable[..., Any],
        *,
        bounds: tuple[float | str | None, float | str | None] | None = None,
        actions: Any = None,
        greater_is_better: bool = False,
        together: str | Sequence[str] | None = None,
        item: str | None = None,
        order: str | None = None,
        subject_to: str | Sequence[str] | None = None,
        solver: Callable[..., Any] | None = None,
    ) -> None:
        self.formula_or_callable = formula_or_callable
        fixed_bounds, bound_columns = _split_bounds(bounds)
        self.open_actions = Actions.of(fixed_bounds, actions)
        self.bounds = bounds
        self.actions = actions
        self.greater_is_better = check_flag(greater_is_better, "greater_is_better")
        self.name: str | None = None
        # The part of the cost that each row pays alone.
        self._of_row: str | Callable[..., Any]
        self._of_row, joint = (
            split_cost(formula_or_callable) if isinstance(formula_or_callable, str) else (formula_or_callable, ())
        )
        self.planning = Planning.of(
            together=together,
            item=item,
            order=order,
            subject_to=subject_to,
            solver=solver,
            bounds=bound_columns,
            joint=joint,
        )
        if isinstance(self._of_row, str):
            self.columns = _formula_columns(self._of_row)
            if not self.open_actions.has_numbers:
                raise ValueError("A formula needs a number for each action; pass a dict, as in {'sell': -1, 'buy': 1}.")
        elif callable(formula_or_callable):
            self.columns = _function_columns(formula_or_callable)
        else:
            raise TypeError(f"The cost is {formula_or_callable!r}; pass a formula, or a function f(outcome, action).")

    def __call__(
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None, context: Any = None
    ) -> float:
        """Return the mean cost, or gain, of the actions ``y_pred``.

        Parameters
        ----------
        y_true, y_pred : array-like of shape (n_samples,)
            The outcomes, and the actions that were taken.
        sample_weight : array-like of shape (n_samples,), optional
        context : DataFrame or dict, optional
            The outside columns that the cost names.

        Returns
        -------
        float
        """
        check_aligned(None, y_true=y_true, y_pred=y_pred, sample_weight=sample_weight, context=context)
        outcome, action = as_outcomes(y_true, "y_true"), self.open_actions.as_numbers(y_pred, "y_pred")
        if len(outcome) != len(action):
            raise ValueError(f"y_true has {len(outcome)} rows and y_pred has {len(action)}; they must agree.")
        weights = None if sample_weight is None else check_weights(sample_weight, len(outcome))
        return float(
            self.reported(np.average(self.realised(outcome, action, context), weights=weights), outcome, weights)
        )

    def realised(self, outcome: Floats, action: Floats, context: Any) -> Floats:
        """Return each row's cost, or minus its gain, with its part of any terms that tie rows together."""
        costs = self.costs(outcome, action, self.read_context(context, len(outcome)))
        self.check_costs(costs, outcome, action)
        if self.planning.joint:
            table = PlanTable.of(replace(self.planning, constraints=(), bounds=(None, None)), context, len(outcome))
            costs[table.rows] -= self.sign * table.joint_costs(action[table.rows], self.open_actions)
        return costs

    def reported(self, mean_cost: Any, outcome: Floats, weights: Floats | None = None) -> Any:
        """Return the metric's value, given one or more means of ``costs`` over rows that have these outcomes."""
        if self.name in _SHARES:
            median = np.quantile(outcome, 0.5, weights=weights, method="inverted_cdf")
            best = np.average(outcome, weights=weights) if self.name == "r2" else median
            single = np.average(self.costs(outcome, np.full(1, best), {}), weights=weights)
            return 1 - mean_cost / single if single else 1.0 * (mean_cost == 0)  # as in scikit-learn
        return mean_cost**0.5 if self.name in _ROOTS else 0.0 - self.sign * mean_cost

    def costs(self, outcome: Any, action: Any, context: Context) -> Any:
        """Return the cost of each action, or minus its gain. The arrays, of any library, must broadcast together."""
        with np.errstate(all="ignore"):
            if isinstance(self._of_row, str):
                values = evaluate_cost(parse_cost(self._of_row), outcome, action, context)
            else:
                values = self._call_function(self._of_row, outcome, action, context)
            return -values if self.greater_is_better else values

    def degree(self, word: str) -> float:
        """Return the degree of a row's cost in the outcome or the action. It is infinite if that is no polynomial."""
        return degree(parse_cost(self._of_row), word) if isinstance(self._of_row, str) else math.inf

    def _call_function(self, function: Callable[..., Any], outcome: Any, action: Any, context: Context) -> Any:
        arrays = np.broadcast_arrays(*(_on_host(array) for array in (outcome, action, *context.values())))
        outcomes, actions, *columns = (array.flatten() for array in arrays)
        if not self.open_actions.has_numbers:
            actions = self.open_actions.as_written(actions)
        named = dict(zip(context, columns, strict=True))
        arguments = {name: pd.DataFrame(named) if name == "context" else named[name] for name in self.columns}
        try:
            values = np.asarray(function(outcomes, actions, **arguments), np.float64)
        except ValueError as error:
            if "truth value of an array" not in str(error):
                raise
            raise ValueError(
                f"The cost {self.text!r} gets arrays; use np.maximum and np.where in it, in place of max and if."
            ) from error
        if values.shape != outcomes.shape:
            raise ValueError(
                f"The cost {self.text!r} returned the shape {values.shape} for {len(outcomes)} rows; it must return "
                "one cost for each row."
            )
        xp = array_namespace(action)
        return xp.asarray(values.reshape(arrays[0].shape), dtype=action.dtype, device=device(action))

    def check_costs(self, costs: Floats, outcome: Floats, action: Floats) -> None:
        """Refuse costs that are not finite."""
        if (wrong := ~np.isfinite(costs)).any():
            value, outcome, action = (np.broadcast_to(part, costs.shape)[wrong][0] for part in (costs, outcome, action))
            raise ValueError(
                f"The cost {self.text!r} is {-self.sign * value} for the outcome {outcome:g} and the action "
                f"{action:g}; correct it, or set {in_terms(python='bounds', command='--bounds')} that keep it finite."
            )

    def read_context(self, context: Any, n_rows: int) -> dict[str, Floats]:
        """Return the outside columns that the cost names, from a data frame of any library or from a dict."""
        if not self.columns:
            return {}
        is_table = isinstance(context, Mapping) or hasattr(context, "columns")
        present = list(getattr(context, "columns", context)) if is_table else []
        named = [name for name in self.columns if name != "context" or isinstance(self.formula_or_callable, str)]
        if not present:
            raise ValueError(
                f"The cost needs the outside column(s) {listing(self.columns)}; pass a data frame of them as context."
            )
        if absent := [name for name in named if name not in present]:
            hint = suggestion(absent[0], map(str, [*present, "outcome", "action"]))
            raise ValueError(
                f"The cost needs the outside column(s) {listing(absent)}, but context (or else X) has "
                f"{listing(present)}.{hint}"
            )
        wanted = named if len(named) == len(self.columns) else present
        return {str(name): _checked_column(context[name], name, n_rows) for name in wanted}

    def for_classes(self, n_classes: int) -> Metric:
        remedy = in_terms(python="use MetricRegressor", command="fit a model with --cost")
        raise ValueError(f"The metric {self.text!r} judges a number, where this model predicts classes; {remedy}.")

    @property
    def text(self) -> str:
        """The cost's name, its formula, or the name of its function."""
        given = self.formula_or_callable
        return self.name or (given if isinstance(given, str) else function_name(given))

    @classmethod
    def _named(cls, name: str, formula: str, low: float | None = None) -> "DecisionCost":
        metric = cls(formula, bounds=None if low is None else (low, None), greater_is_better=name in _SHARES)
        metric.name = name
        return metric

    def within(self, bounds: Any, actions: Any) -> "DecisionCost":
        """Return the same cost with fewer open actions."""
        least, asked = self.open_actions.low, Actions.of(_split_bounds(bounds)[0], None)
        low, high = (None, None) if bounds is None else bounds
        if asked.low < least and not isinstance(low, str):
            bounds = least, high
        return self.planned(bounds=bounds, actions=actions)

    def planned(self, **changes: Any) -> "DecisionCost":
        """Return the same cost, with other values of some of its arguments."""
        given: dict[str, Any] = {
            "formula_or_callable": self.formula_or_callable,
            "greater_is_better": self.greater_is_better,
        }
        given |= {"bounds": self.bounds, "actions": self.actions}
        metric = DecisionCost(**given | self._plan_options | changes)
        metric.name = self.name
        if isinstance(metric.formula_or_callable, UnsavedFunction):
            metric.columns = self.columns
        return metric

    def of_rows(self) -> "DecisionCost":
        """Return what each row pays when it is decided alone."""
        if not self.planning:
            return self
        fixed = _split_bounds(self.bounds)[0]
        bounds = None if any(self.planning.bounds) and fixed == (None, None) else fixed
        return self.planned(formula_or_callable=self._of_row, bounds=bounds, **dict.fromkeys(self._plan_options))

    def at_least(self, floor: float | None) -> "DecisionCost":
        """Return the same cost without the actions below a floor."""
        if floor is None or self.open_actions.low >= floor:
            return self
        return self.within((floor, self.open_actions.high), self.actions)

    @property
    def _plan_options(self) -> dict[str, Any]:
        """The arguments of a plan that were given."""
        own = self.planning
        options = {"together": list(own.together), "item": own.item, "order": own.order}
        options |= {"subject_to": [one.text for one in own.constraints]}
        given: dict[str, Any] = {name: value for name, value in options.items() if value}
        return given if own.solver is None else given | {"solver": own.solver}

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        if isinstance(spec, str) and spec in _ERRORS and spec not in ("absolute", "squared", *_SHARES):
            return cls._named(spec, *_ERRORS[spec])
        if not isinstance(spec, str) or not (match := re.fullmatch(r"pinball\s*@\s*(.*)", spec)):
            return None
        if not re.fullmatch(r"0?\.[0-9]+|[1-9](\.[0-9]+)?e-[0-9]+", match[1]) or not 0 < float(match[1]) < 1:
            raise ValueError(f"{spec!r} needs a quantile between 0 and 1, as in 'pinball@0.9'.")
        level = float(match[1])
        return cls._named(
            f"pinball@{level!r}", f"max({level!r}*(outcome - action), (1 - {level!r})*(action - outcome))"
        )

    def _to_record(self) -> Record:
        is_formula, actions = isinstance(self.formula_or_callable, str), self.open_actions
        is_named = actions.has_numbers and actions.labels != actions.listed
        fixed = [None if actions.listed or math.isinf(end) else end for end in (actions.low, actions.high)]
        ends = [column or end for column, end in zip(self.planning.bounds, fixed, strict=True)]
        plan = {name: function_name(own) if name == "solver" else own for name, own in self._plan_options.items()}
        return ({"plan": plan} if plan else {}) | {
            "kind": "decision cost",
            "name": self.name,
            "formula": self.formula_or_callable if is_formula else None,
            "function": None if is_formula else self.text,
            "columns": list(self.columns),
            "bounds": None if ends == [None, None] else ends,
            "actions": "integer" if actions.is_whole else list(actions.labels) or None,
            "numbers": list(actions.listed) if is_named else None,
            "greater_is_better": self.greater_is_better,
        }

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        if not isinstance(record, dict) or record.get("kind") != "decision cost":
            return None
        formula, bounds, actions = field(record, "formula", str | None), record["bounds"], record["actions"]
        plan = dict(record.get("plan", {}))
        if "solver" in plan:
            plan["solver"] = UnsavedFunction(field(plan, "solver", str), "solver")
        metric = cls(
            UnsavedFunction(field(record, "function", str), "metric") if formula is None else formula,
            bounds=None if bounds is None else tuple(bounds),
            actions=actions if record["numbers"] is None else dict(zip(actions, record["numbers"], strict=True)),
            greater_is_better=record["greater_is_better"],
            **plan,
        )
        metric.name = field(record, "name", str | None)
        if formula is None:
            metric.columns = tuple(field(record, "columns", list[str]))
        return metric

    @property
    def own_function(self) -> Any:
        function = None if isinstance(self._of_row, str) or self.unsaved_function else self._of_row
        return function if self.planning.solver is None else (function, self.planning.solver)

    @property
    def unsaved_function(self) -> str | None:
        return self.text if isinstance(self.formula_or_callable, UnsavedFunction) else None

    def with_function(self, function: Any) -> "DecisionCost":
        """Return the same actions under another function, such as the one that a model file could not store."""
        function, solver = function if isinstance(function, tuple) else (function, self.planning.solver)
        return self.planned(formula_or_callable=function or self.formula_or_callable, solver=solver)

    def unrestricted(self) -> "DecisionCost":
        """Return the same cost with every number open as an action."""
        return DecisionCost(self._of_row, greater_is_better=self.greater_is_better)

    def on_logs(self) -> "tuple[float, DecisionCost] | None":
        """For a cost of ratios, return a shift, and the cost of ``log(outcome + shift)`` and the action's like."""
        if not isinstance(self.formula_or_callable, str) or self.open_actions.listed or self.greater_is_better:
            return None
        found = _ON_LOGS.get(self.formula_or_callable)
        return found and (found[0], self._named(self.text, found[1]))

    def _key(self) -> Hashable:
        cost = parse_cost(self._of_row) if isinstance(self._of_row, str) else self._of_row
        return cost, self.open_actions, self.greater_is_better, self.name in _ROOTS + _SHARES, self.planning

    def __repr__(self) -> str:
        if self.name and not self.planning:
            return self.name
        cost = repr(self.text) if isinstance(self.formula_or_callable, str) else self.text
        options = {"bounds": self.bounds, "actions": self.actions, "greater_is_better": self.greater_is_better or None}
        given = (f", {name}={value!r}" for name, value in (options | self._plan_options).items() if value is not None)
        return f"DecisionCost({cost}{''.join(given)})"


def as_decision_cost(metric: MetricLike) -> DecisionCost:
    """Return what a metric means where the target is a number. Text that names the outcome is a formula."""
    if isinstance(metric, str) and re.search(r"(?i)\b(outcome|action)\b", metric):
        return DecisionCost(metric)
    if callable(metric) and not isinstance(metric, Metric):
        raise ValueError(
            f"The metric is the function {function_name(metric)!r}; wrap a function of each row's outcome and action "
            "in DecisionCost."
        )
    found = get(metric)
    if isinstance(found, DecisionCost):
        return found
    name = _SCORERS.get(str(found), str(found))
    if name not in _ERRORS:
        remedy = in_terms(python="a DecisionCost", command="a formula of outcome and action")
        raise ValueError(
            f"The metric {name!r} cannot be trained on a numeric outcome; use {listing(_ERRORS, 10)}, "
            f"'pinball@0.9' or {remedy}."
        )
    return DecisionCost._named(name, *_ERRORS[name])


def as_outcomes(y: Any, name: str) -> Floats:
    outcomes = check_finite(as_labels(y, name), name)
    if (largest := np.abs(outcomes).max()) > 1e100:
        raise ValueError(f"{name} holds numbers as large as {largest:g}; rescale it.")
    return outcomes


def _split_bounds(bounds: Any) -> tuple[Any, tuple[str | None, str | None]]:
    """Return the bounds that are numbers, and those that are columns."""
    if not (isinstance(bounds, tuple | list) and len(bounds) == 2 and any(isinstance(end, str) for end in bounds)):
        return bounds, (None, None)
    low, high = (end if isinstance(end, str) else None for end in bounds)
    return (None if low else bounds[0], None if high else bounds[1]), (low, high)


def _formula_columns(formula: str) -> tuple[str, ...]:
    program = parse_cost(formula)
    columns = tuple(dict.fromkeys(step.name for step in program if isinstance(step, OutsideColumn)))
    for word, meaning in (("action", "what the model decides"), ("outcome", "the value that the target takes")):
        if word not in program:
            raise ValueError(f"The cost {formula!r} ignores the {word}; write `{word}` in it, for {meaning}.")
    return columns


def _function_columns(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return the names of the arguments that a function needs after its first two."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-in functions have no signature
        return ()
    try:
        first_two = signature.bind_partial(None, None).arguments
    except TypeError:
        raise ValueError(f"The cost {function_name(function)!r} must take the outcome and the action.") from None
    return tuple(
        name
        for name, one in signature.parameters.items()
        if name not in first_two and one.default is one.empty and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    )


def _checked_column(values: Any, name: Any, n_rows: int) -> Floats:
    column = check_finite(values, f"context[{name!r}]")
    if column.shape not in ((), (n_rows,)):
        raise ValueError(f"context[{name!r}] has shape {column.shape}; pass one number for each of the {n_rows} rows.")
    return np.full(n_rows, column)


def _on_host(array: Any) -> Array:
    if isinstance(array, np.ndarray):
        return array
    return np.asarray(to_device(array.detach() if hasattr(array, "detach") else array, "cpu"), np.float64)
