"""``Planning``: which rows are decided at once, and what they share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from metricfit._caller import in_terms
from metricfit._checks import Ints, listing, place_of
from metricfit.metrics._cost_formula import Program
from metricfit.metrics._labels import joint_codes
from metricfit.metrics._plan_formula import Across, PlanConstraint, named_columns, parse_plan_constraints, ties_rows


@dataclass(frozen=True)
class Planning:
    """The arguments of ``DecisionCost`` that concern plans. It is false if there are none.

    ``bounds`` are the columns, if any, that hold each row's lowest and highest action. ``joint`` has the terms of the
    cost that tie rows together.
    """

    together: tuple[str, ...] = ()
    item: str | None = None
    order: str | None = None
    constraints: tuple[PlanConstraint, ...] = ()
    solver: Callable[..., Any] | None = None
    bounds: tuple[str | None, str | None] = (None, None)
    joint: tuple[Program, ...] = ()

    @classmethod
    def of(cls, *, together: Any = None, subject_to: Any = None, **others: Any) -> Self:
        """Check the user's arguments."""
        texts = _texts(subject_to, "subject_to", "a constraint such as 'sum(price*action) <= 500'")
        constraints = {one.text: one for text in texts for one in parse_plan_constraints(text)}
        planning = cls(_texts(together, "together", "a column's name"), constraints=(*constraints.values(),), **others)
        for name in ("item", "order"):
            if not isinstance(value := getattr(planning, name), str | None):
                raise ValueError(f"{name} is {value!r}; pass a column's name.")
            if value in planning.together:
                raise ValueError(f"{_flag(name)} is {value!r}, which is the same in all rows of a plan; name another.")
        if planning.solver is not None and not callable(planning.solver):
            raise ValueError(f"solver is {planning.solver!r}; pass a function f(costs, rows) that returns the actions.")
        if planning.solver is not None and planning.joint:
            raise ValueError("A solver is given each row's own costs, so the cost cannot hold cumsum or diff with it.")
        return planning

    def __bool__(self) -> bool:
        return self != Planning()

    @cached_property
    def rules(self) -> tuple[PlanConstraint, ...]:
        """The constraints, and after them the bounds that are columns."""
        texts = [f"action {sign} `{name}`" for sign, name in zip((">=", "<="), self.bounds, strict=True) if name]
        bounds = (parse_plan_constraints(text)[0]._replace(text=text.replace("`", "")) for text in texts)
        return *self.constraints, *bounds

    @cached_property
    def steps(self) -> Program:
        return tuple(chain(*self.joint, *(one.program for rule in self.rules for one in rule.comparisons)))

    @property
    def needs_solving(self) -> bool:
        return bool(self.steps) or self.solver is not None

    @property
    def ties_rows(self) -> bool:
        """Whether one row's action can depend on another row."""
        return ties_rows(self.steps) or self.solver is not None

    @property
    def sequences(self) -> set[str | None]:
        """The ``by`` of each ``cumsum`` and ``diff``."""
        return {step.by for step in self.steps if isinstance(step, Across) and step.function != "sum"}

    @property
    def numbers(self) -> list[str]:
        return list(dict.fromkeys(named_columns(self.steps)[0]))

    @property
    def columns(self) -> list[str]:
        """All the columns that solving reads."""
        order = [] if self.order is None else [self.order]
        return list(dict.fromkeys([*self.together, *order, *self.numbers, *named_columns(self.steps)[1]]))

    def not_features(self, of_cost: Collection[str]) -> list[str]:
        """Return the columns that only say what a plan may do, and so nothing of the outcome."""
        return [name for name in self.columns if name not in (*of_cost, *self.together, self.item, self.order)]

    def plan_codes(self, context: Any, n_rows: int) -> Ints:
        """Number the plans in order of appearance. Rows that nothing ties or groups are each a plan of their own."""
        if not (self.together or self.ties_rows):
            return np.arange(n_rows)
        codes = np.zeros(n_rows, np.intp)
        for name in self.together:
            codes = joint_codes(codes, label_codes(pd.Series(context[name], name=name)))
        return codes


def label_codes(cells: pd.Series, sort: bool = False) -> Ints:
    codes = pd.factorize(cells, sort=sort)[0]
    if (codes < 0).any():
        raise ValueError(f"The plan needs a value in {cells.name!r}, but {place_of(cells.index, codes < 0)} has none.")
    return codes


def _flag(name: str) -> str:
    return in_terms(python=name, command="--" + name.replace("_", "-"))


def _texts(given: Any, name: str, example: str) -> tuple[str, ...]:
    texts = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise ValueError(f"{_flag(name)} is {listing(texts)}; pass {example}, or a list of those.")
    return texts
