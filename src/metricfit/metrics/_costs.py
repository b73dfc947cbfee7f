"""Metrics that charge a cost for each row."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats, check_finite, check_number, listing, plain
from metricfit.metrics._base import CostTable, Metric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._labels import declared, factorize, in_order, locate
from metricfit.metrics._lookup import register
from metricfit.pickled import __getattr__ as __getattr__  # released pickles name classes that this file had
from metricfit.storage._records import Record

# A table of costs has the square of this many entries.
MAX_CLASSES = 5000
MAX_HEIGHT = 100


class CostMetric(Metric):
    """The mean of a cost that depends on each row's class and the action taken."""

    greater_is_better = False
    is_cost = True

    @abstractmethod
    def _costs(self, classes: Sequence[Any], actions: Sequence[Any]) -> Floats:
        """Return the cost of each action (columns) for each class (rows)."""

    def cost_table(self, classes: Sequence[Any]) -> CostTable:
        return CostTable(self._costs(classes, classes), classes)

    def _evaluate(self, truth: Array, predicted: Array, weights: Floats | None) -> float:
        return float(np.average(self._row_costs(truth, predicted), weights=weights))

    def _row_costs(self, truth: Array, predicted: Array) -> Floats:
        (rows, classes), (columns, actions) = factorize(truth), factorize(predicted)
        return self._costs(classes, actions)[rows, columns]


def _check_size(classes: Sequence[Any], actions: Sequence[Any]) -> None:
    if max(len(classes), len(actions) - 1) > MAX_CLASSES:
        raise ValueError(
            f"A table of costs takes at most {MAX_CLASSES:,} classes, but this one needs {len(classes):,} by "
            f"{len(actions):,}; merge classes or levels."
        )


def _mismatch(classes: Sequence[Any], actions: Sequence[Any]) -> Floats:
    _check_size(classes, actions)
    labels = in_order([*classes, *actions])
    return (locate(classes, labels, "labels")[:, None] != locate(actions, labels, "labels")).astype(np.float64)


def _is_number(label: Any) -> bool:
    return isinstance(label, Real)


@register
class Accuracy(CostMetric):
    """The share of rows predicted right. It trains as the zero-one cost."""

    greater_is_better = True
    is_zero_one = True

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        return cls() if isinstance(spec, str) and spec == "accuracy" else None

    def as_confusion(self) -> ConfusionMetric:
        return ConfusionMetric("accuracy")

    def _costs(self, classes: Sequence[Any], actions: Sequence[Any]) -> Floats:
        return _mismatch(classes, actions)

    def _evaluate(self, truth: Array, predicted: Array, weights: Floats | None) -> float:
        for name, labels in (("y_true", truth), ("y_pred", predicted)):
            if labels.dtype.kind == "f" and (labels % 1).any():
                raise ValueError(f"{name} holds {labels[np.argmax(labels % 1 != 0)]:g}; pass labels, not scores.")
        (rows, classes), (columns, actions) = factorize(truth), factorize(predicted)
        known = in_order(classes + actions)
        right = locate(classes, known, "labels")[rows] == locate(actions, known, "labels")[columns]
        return float(np.average(right, weights=weights))

    def _to_record(self) -> Record:
        return {"kind": "accuracy"}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "accuracy"}:
                return cls()
        return None

    def _key(self) -> Hashable:
        return ()

    def __repr__(self) -> str:
        return "accuracy"


@register
class Abstain(CostMetric):
    """Zero-one cost, with the choice to give no answer at a fixed price.

    Parameters
    ----------
    cost : float
        The price of abstaining, where a wrong answer costs 1.
    label : label, default="abstain"
        What ``predict`` returns when it abstains. With numeric classes, ``-1`` keeps the result numeric.

    Examples
    --------
    >>> Abstain(0.25, label=-1)([0, 1, 2, 2], [0, -1, 2, 1])
    0.3125

    References
    ----------
    Chow, `"On Optimum Recognition Error and Reject Tradeoff" <https://doi.org/10.1109/TIT.1970.1054406>`__ (IEEE
    Transactions on Information Theory, 1970).
    """

    __module__ = "metricfit.metrics"

    def __init__(self, cost: float, label: Any = "abstain") -> None:
        self.cost = check_number(cost, "Abstain's cost", zero=True)
        if pd.isna(label):
            raise ValueError(f"Abstain's label is {label!r}, which marks missing data; pass a number or a text.")
        self.label = plain(label)

    def _costs(self, classes: Sequence[Any], actions: Sequence[Any]) -> Floats:
        if self.label in classes:
            raise ValueError(f"Abstain's label {self.label!r} is also a class; pass another with label=...")
        _check_size(classes, actions)
        costs = np.full((len(classes), len(actions)), self.cost)
        answers = [index for index, action in enumerate(actions) if action != self.label]
        costs[:, answers] = _mismatch(classes, [actions[index] for index in answers])
        return costs

    def cost_table(self, classes: Sequence[Any]) -> CostTable:
        actions = [*classes, self.label]
        return CostTable(self._costs(classes, actions), actions)

    def default_classes(self, n_classes: int) -> Sequence[Any]:
        return [number for number in range(n_classes + 1) if number != self.label][:n_classes]

    def _to_record(self) -> Record:
        return {"kind": "abstain", "cost": self.cost, "label": self.label}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "abstain", "cost": cost, "label": label}:
                return cls(cost, label)
        return None

    def _key(self) -> Hashable:
        return self.cost, self.label

    def __repr__(self) -> str:
        label = "" if self.label == "abstain" else f", label={self.label!r}"
        return f"Abstain({self.cost!r}{label})"


@register
class Ordinal(CostMetric):
    """The distance between the true and the predicted level, raised to a power.

    Parameters
    ----------
    levels : list or None
        The levels in order, including any that the data lacks. Numbers are as far apart as their values; other
        labels are one step apart. None takes the numbers found in the data, as ``"absolute"`` and ``"squared"`` do.
    power : float, default=1
        1 gives the mean absolute error and 2 the mean squared error.

    Examples
    --------
    >>> Ordinal(["low", "mid", "high"], power=2)(["low", "mid"], ["high", "mid"])
    2.0

    References
    ----------
    Fathony, Bashiri and Ziebart, `"Adversarial Surrogate Losses for Ordinal Regression"
    <https://www.cs.uic.edu/~rfathony/pdf/fathony2017adversarial.pdf>`__ (NeurIPS 2017).
    """

    __module__ = "metricfit.metrics"

    is_ordered = True
    takes_fractional_labels = True

    def __init__(self, levels: Iterable[Any] | None, power: float = 1) -> None:
        self.levels = None if levels is None else declared(levels, "levels")
        self.power = check_number(power, "power")
        if self.levels is not None:
            if len(self.levels) < 2:
                raise ValueError(f"levels is {list(self.levels)}; list at least two.")
            steps = np.diff(check_finite(self.positions(self.levels), "levels"))
            if not ((steps > 0).all() or (steps < 0).all()):
                raise ValueError(
                    f"The levels {listing(self.levels)} are numbers out of order. Numbers are as far apart as their "
                    "values, so sort them, or use text labels for another order."
                )

    def positions(self, labels: Sequence[Any]) -> Floats:
        if self.levels is not None:
            steps = locate(labels, self.levels, "the levels")
            if not all(map(_is_number, self.levels)):
                return steps.astype(np.float64)
        elif not all(map(_is_number, labels)):
            raise ValueError(
                f"The metric {str(self)!r} needs numbers, but the labels are {listing(labels)}; "
                "give their order with Ordinal(levels), or give a table of costs."
            )
        return np.array(labels, dtype=np.float64)

    def _costs(self, classes: Sequence[Any], actions: Sequence[Any]) -> Floats:
        _check_size(classes, actions)
        return np.abs(self.positions(classes)[:, None] - self.positions(actions)) ** self.power

    def _row_costs(self, truth: Array, predicted: Array) -> Floats:
        # No table here: predictions may be real numbers, all distinct.
        (rows, classes), (columns, actions) = factorize(truth), factorize(predicted)
        return np.abs(self.positions(classes)[rows] - self.positions(actions)[columns]) ** self.power

    def cost_table(self, classes: Sequence[Any]) -> CostTable:
        actions = self.levels or classes
        positions = self.positions(actions)
        positions = positions * np.sign(positions[-1] - positions[0])
        return CostTable(self._costs(classes, actions), actions, positions if self.power >= 1 else None)

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        powers = {"absolute": 1, "mae": 1, "squared": 2, "mse": 2}
        return cls(None, powers[spec]) if isinstance(spec, str) and spec in powers else None

    def with_levels(self, levels: Sequence[Any]) -> Metric:
        return Ordinal(levels, self.power)

    def _to_record(self) -> Record:
        return {"kind": "ordinal", "levels": self.levels, "power": self.power}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "ordinal", "levels": levels, "power": power}:
                return cls(levels, power)
        return None

    def _key(self) -> Hashable:
        return self.levels, self.power

    def __repr__(self) -> str:
        if self.levels is None and self.power in (1, 2):
            return "absolute" if self.power == 1 else "squared"
        power = "" if self.power == 1 else f", power={self.power:g}"
        return f"Ordinal({self.levels and list(self.levels)!r}{power})"


@register
class Taxonomy(CostMetric):
    """A mistake costs the height of the lowest group that holds both labels.

    Leaves have height 0, so siblings cost 1 and cousins 2. Groups with no parent share one root.

    Parameters
    ----------
    parents : mapping
        The parent of each class and group. A root is left out, or has the parent None.

    Examples
    --------
    >>> animals = Taxonomy({"cat": "pet", "dog": "pet", "wolf": "wild"})
    >>> animals(["cat", "cat"], ["dog", "wolf"])
    1.5

    References
    ----------
    Kosmopoulos, Partalas, Gaussier, Paliouras and Androutsopoulos, `"Evaluation Measures for Hierarchical
    Classification: A Unified View and Novel Approaches" <https://arxiv.org/abs/1306.6802>`__ (2015).
    """

    __module__ = "metricfit.metrics"

    def __init__(self, parents: Mapping[Any, Any]) -> None:
        if not hasattr(parents, "items") or len(parents) == 0:
            raise ValueError(
                f"parents is {parents!r}; pass a dict from each class to its group, as in {{'cat': 'pet'}}."
            )
        self.parents = {plain(child): plain(parent) for child, parent in parents.items()}
        self._heights: dict[Any, int] = {}
        for node in self.parents:
            for height, ancestor in enumerate(self._ancestors(node)):
                self._heights[ancestor] = max(height, self._heights.get(ancestor, 0))

    def _ancestors(self, node: Any) -> dict[Any, None]:
        """Return the node and all above it, lowest first, ending in None for the shared root."""
        path = {node: None}
        while node is not None:
            node = self.parents.get(node)
            if node in path:
                raise ValueError(f"parents has a cycle through {node!r}; leave a root out, or give it the parent None.")
            if len(path) > MAX_HEIGHT:
                raise ValueError(f"parents is over {MAX_HEIGHT} levels deep; for a chain of levels, use Ordinal.")
            path[node] = None
        return path

    def _costs(self, classes: Sequence[Any], actions: Sequence[Any]) -> Floats:
        _check_size(classes, actions)
        locate([*classes, *actions], [node for node in self._heights if node is not None], "the taxonomy")
        paths = [self._ancestors(action) for action in actions]
        costs = np.zeros((len(classes), len(actions)))
        for row, label in enumerate(classes):
            above = self._ancestors(label)
            for column, path in enumerate(paths):
                if label != actions[column]:
                    costs[row, column] = self._heights[next(node for node in above if node in path)]
        return costs

    def default_classes(self, n_classes: int) -> Sequence[Any]:
        return in_order(node for node, height in self._heights.items() if height == 0)

    def _to_record(self) -> Record:
        return {"kind": "taxonomy", "parents": list(self.parents.items())}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "taxonomy", "parents": parents}:
                return cls(dict(parents))
        return None

    def _key(self) -> Hashable:
        return frozenset(item for item in self.parents.items() if item[1] is not None), frozenset(self._heights)

    def __repr__(self) -> str:
        return f"Taxonomy({self.parents!r})"
