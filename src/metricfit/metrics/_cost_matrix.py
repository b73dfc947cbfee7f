"""A table of costs, whose cells may name columns of the data."""

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from metricfit._checks import Array, Floats, check_finite, listing, naming, plain
from metricfit.metrics._base import CostTable, Metric, check_rows
from metricfit.metrics._cost_formula import OutsideColumn, evaluate_cost, parse_cost
from metricfit.metrics._costs import CostMetric
from metricfit.metrics._decision_cost import DecisionCost
from metricfit.metrics._labels import declared, factorize, in_order, locate
from metricfit.metrics._lookup import register
from metricfit.storage._records import Record, check_arrays


@register
class CostMatrix(CostMetric):
    """A table of costs, ``costs[truth, action]``, laid out like scikit-learn's confusion matrix.

    Parameters
    ----------
    costs : array-like or DataFrame of shape (n_classes, n_actions)
        Negative costs are revenue. Columns past the last class are extra actions, such as referring a case.
        A DataFrame brings its own labels, and its columns may come in any order. If none of them is a class, they
        are the only actions. A cell may be a formula of the columns of ``X``, such as ``"40 - 3.6*bill"``, written
        as in :class:`DecisionCost`, which gives each row its own costs.
    labels : list, optional
        The labels of the columns; the first ``n_classes`` also label the rows. By default the classes are taken in
        sorted order. Extra actions with no label continue whole-number classes, or are named ``"action_3"`` and so
        on, by column.

    Examples
    --------
    >>> loans = CostMatrix([[0, 1, 0.5], [5, 0, 0.5]], labels=["good", "bad", "refer"])
    >>> loans(["good", "bad", "bad", "good"], ["good", "good", "refer", "refer"])
    1.5
    >>> offer = CostMatrix([[0, 40], [0, "40 - 3.6*bill"]])
    >>> offer([0, 1], [1, 1], context={"bill": [20, 50]})
    -50.0

    References
    ----------
    Elkan, `"The Foundations of Cost-Sensitive Learning" <https://cseweb.ucsd.edu/~elkan/rescale.pdf>`__ (IJCAI 2001).

    Asif, Xing, Behpour and Ziebart, "Adversarial Cost-Sensitive Classification" (UAI 2015).
    """

    __module__ = "metricfit.metrics"

    takes_fractional_labels = True

    # The cells as they were given, if any names ``columns``. ``costs`` is then the mean table of the training rows.
    cells: list[list[float | str]] | None = None
    # False until that mean is known.
    is_settled = True

    is_table = True

    def __init__(self, costs: ArrayLike, labels: Iterable[Any] | None = None) -> None:
        if isinstance(costs, pd.DataFrame) and labels is None:
            costs, labels, self.own_actions = _unpack(costs)
        table = np.asarray(costs) if isinstance(costs, np.ndarray | pd.DataFrame) else np.array(costs, object)
        if table.ndim == 2 and table.dtype.kind in "OU" and any(isinstance(cell, str) for cell in table.flat):
            self.cells = [list(map(_as_cell, row)) for row in table.tolist()]
            self.columns = tuple(dict.fromkeys(name for row in self.cells for cell in row for name in _columns(cell)))
            costs = np.nan_to_num(self._evaluated(dict.fromkeys(self.columns, np.ones(1)), 1)[0], posinf=0, neginf=0)
            self.cells = self.cells if self.columns else None
        self.labels = None if labels is None else declared(labels, "labels")
        self.is_settled = not self.columns
        self._set_costs(self._with_classes(check_finite(costs, "costs")))

    def _set_costs(self, costs: Floats) -> None:
        """The mean of a table that names columns may be anything, since it is the rows' own costs that count."""
        if costs.ndim != 2 or not 2 <= costs.shape[0] <= costs.shape[1]:
            raise ValueError(
                f"costs has shape {costs.shape}; pass a row for each of two or more true classes, "
                "and a column for each class, then one for each extra action."
            )
        if self.labels is not None and len(self.labels) not in costs.shape:
            raise ValueError(
                f"labels has {len(self.labels)} entries, but costs has shape {costs.shape}; label each column."
            )
        offered = costs[:, -len(self.own_actions) :]
        is_idle, square = (offered == offered[:, :1]).all(), costs[:, : len(costs)]
        if is_idle and not self.columns:
            raise ValueError(
                "costs ignores the prediction: each row is constant. Rows are true classes, columns actions."
            )
        if not self.columns and (square <= square.diagonal()[:, None]).all() and (square != square[:, :1]).any():
            raise ValueError("In costs, the right answer costs the most in every row; if these are gains, negate them.")
        self.costs = (1 - np.eye(*costs.shape) if is_idle else costs) + 0.0
        self.costs.flags.writeable = False

    def _with_classes(self, costs: Floats) -> Floats:
        """Put the classes before a table's own actions, as actions so dear that none of them is ever taken."""
        if not self.own_actions:
            return costs
        margin = 1e-3 * np.ptp(costs, axis=(-2, -1), keepdims=True)
        dearest = costs.max(axis=-1, keepdims=True) + np.where(margin > 0, margin, 1e-3)
        return np.concatenate([dearest.repeat(costs.shape[-2], axis=-1), costs], axis=-1)

    def _evaluated(self, columns: Mapping[str, Floats], n_rows: int) -> Floats:
        def values(cell: float | str) -> Floats:
            rows = np.zeros(n_rows)
            return rows + (evaluate_cost(parse_cost(cell), None, rows, columns) if isinstance(cell, str) else cell)

        with np.errstate(all="ignore"):
            return np.moveaxis(np.array([list(map(values, row)) for row in self.cells or ()]), -1, 0)

    def row_costs(self, columns: Mapping[str, Floats]) -> Floats:
        """Return ``costs[row, class, action]``, given the values of ``columns``."""
        costs = self._evaluated(columns, len(columns[self.columns[0]]))
        for row, truth, action in np.argwhere(~np.isfinite(costs))[:1]:
            cell = self.cells and self.cells[truth][action]
            raise ValueError(f"The cost {cell!r} is {costs[row, truth, action]} in row {row}; correct its columns.")
        return self._with_classes(costs)

    def averaged(self, costs: Floats) -> Self:
        """Return the same cells and labels with another table, which is the mean of some rows' costs."""
        twin = copy.copy(self)
        twin.is_settled = True
        twin._set_costs(costs)
        return twin

    def __call__(
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None, context: Any = None
    ) -> float:
        """Return the mean cost of the actions.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_pred : array-like of shape (n_samples,)
            The actions that were taken.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        context : DataFrame or dict, optional
            The columns that the cells name.

        Returns
        -------
        float
        """
        if not self.columns:
            return super().__call__(y_true, y_pred, sample_weight)
        truth, predicted, weights = check_rows(y_true, y_pred, sample_weight)
        named = DecisionCost(" + ".join(["outcome", "action", *(f"`{name}`" for name in self.columns)]))
        costs = self.row_costs(named.read_context(context, len(truth)))
        (rows, classes), (columns, actions) = factorize(truth), factorize(predicted)
        rows, columns = (own[codes] for own, codes in zip(self._places(classes, actions), (rows, columns), strict=True))
        return float(np.average(costs[np.arange(len(truth)), rows, columns], weights=weights))

    def labelled(self, classes: Sequence[Any]) -> "CostMatrix":
        """Return this matrix with labels, which an unlabelled one takes from the sorted classes of the data."""
        if self.labels is not None:
            return self
        if len(classes) != len(self.costs):
            raise ValueError(
                f"The cost matrix has {len(self.costs)} rows, but the data has {len(classes)} classes: "
                f"{listing(classes)}. Give it a row for each class, or name its rows with labels=[...]."
            )
        twin = copy.copy(self)
        twin.labels = declared(classes, "labels")
        return twin

    def actions(self) -> list[Any]:
        labels = list(self.labels or range(len(self.costs)))
        extra = range(len(labels), self.costs.shape[1])
        if all(isinstance(label, Real) and label % 1 == 0 for label in labels):
            return labels + [int(max(labels)) + 1 + column - len(labels) for column in extra]
        return labels + [f"action_{column}" for column in extra]

    def _places(self, classes: Sequence[Any], actions: Sequence[Any]) -> tuple[Array, Array]:
        """Return the row of each class, and the column of each action."""
        n_classes, n_actions = self.costs.shape
        if self.labels is None and not (
            set(classes) <= set(range(n_classes)) and set(actions) <= set(range(n_actions))
        ):
            seen = classes if len(classes) == n_classes else [*classes, *actions]
            return self.labelled(in_order(seen))._places(classes, actions)
        known = self.actions()
        rows = locate(classes, known[:n_classes], "the cost matrix's rows")
        return rows, locate(actions, known, "the cost matrix's columns")

    def _costs(self, classes: Sequence[Any], actions: Sequence[Any]) -> Floats:
        if not self.is_settled:
            raise ValueError(
                f"The costs name the column(s) {listing(self.columns)}, which only a classifier of a table can read; "
                "here, pass a table of numbers, or an array of costs for each row."
            )
        return self.costs[np.ix_(*self._places(classes, actions))]

    def cost_table(self, classes: Sequence[Any]) -> CostTable:
        named = self.labelled(classes)
        present = set(classes)
        actions = [*classes, *(action for action in named.actions() if action not in present)]
        return CostTable(named._costs(classes, actions), actions)

    def default_classes(self, n_classes: int) -> Sequence[Any]:
        return self.actions()[: len(self.costs)]

    def for_target(self, y: Any, classes: Sequence[Any]) -> Metric:
        return self.labelled(classes)

    def _to_record(self) -> Record:
        record = {"kind": "costs", "costs": self.costs, "labels": self.labels}
        if self.cells or self.own_actions:
            return record | {
                "cells": self.cells,
                "has_own_actions": bool(self.own_actions),
                "is_settled": self.is_settled,
            }
        return record

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "costs", "costs": costs, "labels": labels, "cells": cells, "has_own_actions": has_own}:
                n_classes = len(costs)
                cells = np.array(cells or costs[:, n_classes:], object)
                if has_own:
                    metric = cls(
                        pd.DataFrame(
                            cells, *(pd.Index(own, object) for own in (labels[:n_classes], labels[n_classes:]))
                        )
                    )
                else:
                    metric = cls(cells, labels)
                check_arrays((costs, metric.costs.shape))
                return metric.averaged(costs) if record["is_settled"] else metric
            case {"kind": "costs", "costs": costs, "labels": labels}:
                return cls(costs, labels)
        return None

    def _key(self) -> Hashable:
        values = self.costs.tobytes() if self.cells is None else tuple(map(tuple, self.cells))
        return self.costs.shape, values, self.labels

    def __repr__(self) -> str:
        rows = self.cells or self.costs[:, -len(self.own_actions) :].tolist()
        cells = [[cell if isinstance(cell, str) or cell % 1 else int(cell) for cell in row] for row in rows]
        if self.own_actions and self.labels:
            return f"CostMatrix(DataFrame({cells}, {list(self.labels[: len(cells)])}, {list(self.own_actions)}))"
        return f"CostMatrix({cells}{'' if self.labels is None else f', labels={list(self.labels)!r}'})"


def _as_cell(cell: Any) -> float | str:
    return cell if isinstance(cell, str) else plain(check_finite(cell, "costs")[()])


def _columns(cell: float | str) -> list[str]:
    with naming(f"The cell {cell!r} of costs"):
        program = parse_cost(cell) if isinstance(cell, str) else ()
        if "outcome" in program or "action" in program:
            raise ValueError("its place in the table says what the outcome and the action are; name only columns.")
    return [step.name for step in program if isinstance(step, OutsideColumn)]


def _unpack(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[Any] | None, tuple[Any, ...]]:
    """Return a frame with its columns in the order of its rows, extra actions last, its labels and own actions."""
    if isinstance(frame.index, pd.RangeIndex) and frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        return frame, None, ()
    classes, actions = declared(frame.index, "The index of costs"), declared(frame.columns, "The header of costs")
    if not set(classes) & set(actions):
        return frame, [*classes, *actions], actions
    first = locate(classes, actions, "the cost matrix's columns").tolist()
    order = first + sorted(set(range(len(actions))) - set(first))
    return frame.iloc[:, order], [actions[column] for column in order], ()
