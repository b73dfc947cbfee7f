"""The linear programs of many plans, built at once by array operations and then cut apart."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Floats, Ints


@dataclass(frozen=True)
class Linear:
    """A ``constant`` for each row, to which each entry of the other arrays adds ``coef`` times a variable.

    The constant is NaN in a row that has no value. ``is_convex`` and ``is_concave`` describe the formula of the action
    that this stands for.
    """

    constant: Floats
    rows: Ints
    variables: Ints
    coefs: Floats
    is_convex: bool = True
    is_concave: bool = True

    @classmethod
    def of(cls, variables: Ints, coefs: Any = 1.0, constant: Any = 0.0) -> Self:
        """``variables`` has one, or a row of several, for each row."""
        rows = np.repeat(np.arange(len(variables)), variables.size // max(len(variables), 1))
        coefs = np.broadcast_to(coefs, variables.shape).ravel()
        return cls(constant + np.zeros(len(variables)), rows, variables.ravel(), coefs)

    @classmethod
    def fixed(cls, values: Floats) -> Self:
        return cls.of(np.empty((len(values), 0), np.intp), constant=values)

    def __add__(self, other: "Linear") -> "Linear":
        rows, variables = np.append(self.rows, other.rows), np.append(self.variables, other.variables)
        curvature = self.is_convex and other.is_convex, self.is_concave and other.is_concave
        return Linear(self.constant + other.constant, rows, variables, np.append(self.coefs, other.coefs), *curvature)

    def __sub__(self, other: "Linear") -> "Linear":
        return self + other * -1.0

    def __mul__(self, factors: Any) -> "Linear":
        factors = np.broadcast_to(factors, self.constant.shape)
        keeps, flips = bool((factors > 0).any()), bool((factors < 0).any())
        return replace(
            self,
            constant=self.constant * factors,
            coefs=self.coefs * factors[self.rows],
            is_convex=(self.is_convex or not keeps) and (self.is_concave or not flips),
            is_concave=(self.is_concave or not keeps) and (self.is_convex or not flips),
        )

    @property
    def is_affine(self) -> bool:
        return self.is_convex and self.is_concave

    def gathered(self, targets: Ints, size: int) -> "Linear":
        """Add each row to its target among ``size`` new rows. A target of -1 drops it, and so does having no value."""
        is_used = (targets >= 0) & ~np.isnan(self.constant)
        constant, kept = np.bincount(targets[is_used], self.constant[is_used], size), is_used[self.rows]
        entries = targets[self.rows[kept]], self.variables[kept], self.coefs[kept]
        return Linear(constant.astype(np.float64), *entries, self.is_convex, self.is_concave)

    def at(self, values: Floats) -> Floats:
        return self.constant + np.bincount(self.rows, self.coefs * values[self.variables], len(self.constant))


class PlanProblem(NamedTuple):
    """Minimise ``costs @ x + squares @ x**2`` within ``low`` and ``high``, with ``A @ x`` within the rows' bounds.

    ``starts``, ``columns`` and ``coefs`` hold A by rows.
    """

    costs: Floats
    squares: Floats
    low: Floats
    high: Floats
    is_whole: Array
    row_low: Floats
    row_high: Floats
    starts: Array
    columns: Array
    coefs: Floats

    @property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array((self.coefs, self.columns, self.starts), (len(self.row_low), len(self.costs)))


class PlanPrograms:
    """Variables and rows, each of which belongs to one plan. A row's ``tag`` is the number of its constraint, or -1."""

    def __init__(self, n_plans: int) -> None:
        self.n_plans = n_plans
        self.n_variables = 0
        self._variables: list[list[Array]] = []
        self._rows: list[list[Array]] = []
        self._matrices: list[Linear] = []
        self._objective: list[Linear] = []
        self.require(np.empty(0, np.intp), Linear.fixed(np.empty(0)))

    def variables(
        self, plans: Ints, low: Any, high: Any, costs: Any = 0.0, is_whole: bool = False, is_squared: bool = False
    ) -> Ints:
        """Return new variables, in the shape to which the arguments broadcast. A cost may be that of the square."""
        parts = np.broadcast_arrays(plans, low, high, costs, is_whole, is_squared)
        self._variables.append([part.ravel() for part in parts])
        self.n_variables += parts[0].size
        return np.arange(self.n_variables - parts[0].size, self.n_variables).reshape(parts[0].shape)

    def require(self, plans: Ints, value: Linear, is_equality: bool = True, tag: int = -1) -> None:
        """Make ``value`` 0, or at most 0, in each row where it has one."""
        exists = ~np.isnan(value.constant)
        value = value.gathered(np.cumsum(exists) - 1, int(exists.sum()))
        low = -value.constant if is_equality else -np.inf
        self._rows.append(list(np.broadcast_arrays(plans[exists], low, -value.constant, tag)))
        self._matrices.append(value)

    def add_cost(self, value: Linear) -> None:
        self._objective.append(value.gathered(np.zeros(len(value.constant), np.intp), 1))

    def problems(self) -> Iterator[tuple[PlanProblem, Ints, Ints]]:
        """Yield each plan's problem, with the numbers of its variables and the tags of its rows."""
        plans, low, high, costs, is_whole, is_squared = map(np.concatenate, zip(*self._variables, strict=True))
        row_plans, row_low, row_high, tags = map(np.concatenate, zip(*self._rows, strict=True))
        costs = costs + sum(np.bincount(one.variables, one.coefs, len(costs)) for one in self._objective)
        variables, rows = np.argsort(plans, kind="stable"), np.argsort(row_plans, kind="stable")
        of_variables = [part[variables] for part in (costs * ~is_squared, costs * is_squared, low, high, is_whole)]
        row_low, row_high, tags = row_low[rows], row_high[rows], tags[rows]
        matrix = self._matrix(np.argsort(rows), np.argsort(variables))
        spans = (pairwise(np.append(0, np.cumsum(np.bincount(own, None, self.n_plans)))) for own in (plans, row_plans))
        for (first, last), (top, bottom) in zip(*spans, strict=True):
            starts = matrix.indptr[top : bottom + 1]
            entries = slice(starts[0], starts[-1])
            of_rows = row_low[top:bottom], row_high[top:bottom], starts - starts[0]
            of_entries = matrix.indices[entries] - first, matrix.data[entries]
            problem = PlanProblem._make([*(part[first:last] for part in of_variables), *of_rows, *of_entries])
            yield problem, variables[first:last], tags[top:bottom]

    def _matrix(self, row_places: Ints, variable_places: Ints) -> sparse.csr_array:
        offsets = np.cumsum([0, *(len(one.constant) for one in self._matrices)])
        rows = np.concatenate([one.rows + offset for one, offset in zip(self._matrices, offsets, strict=False)])
        columns = np.concatenate([one.variables for one in self._matrices])
        coefs = np.concatenate([one.coefs for one in self._matrices])
        shape = len(row_places), len(variable_places)
        matrix = sparse.csr_array((coefs, (row_places[rows], variable_places[columns])), shape)
        matrix.eliminate_zeros()
        return matrix
