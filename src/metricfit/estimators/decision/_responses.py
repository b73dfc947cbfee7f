"""From what a classifier or a user gives, probabilities or scores in any of the usual shapes, to one form of score."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from metricfit._checks import Array, Floats, Ints, check_finite
from metricfit.metrics._labels import locate


def response_method(estimator: Any, n_classes: int) -> str:
    """Return what to ask a classifier for. Two classes' probabilities can round to 1, where its scores still rank."""
    methods = ["predict_proba", "decision_function"][:: -1 if n_classes == 2 else 1]
    return next((method for method in methods if hasattr(estimator, method)), "predict")


def response(estimator: Any, X: Any, classes: Array, output: int | None = None) -> Floats:
    """Return a fitted classifier's answer with a column for each of ``classes``, which its training rows may lack."""
    method = response_method(estimator, len(classes))
    values, known = getattr(estimator, method)(X), estimator.classes_
    if output is not None:
        known = known[output] if isinstance(known, list) else classes
        values = (
            values[output]
            if isinstance(values, list)
            else (values.toarray() if sparse.issparse(values) else values)[:, output]
        )
    if method == "predict":
        return np.equal.outer(np.ravel(values), classes).astype(np.float64)
    values = check_finite(values, f"The estimator's {method}")
    if method == "decision_function" and len(known) > 2 and _is_one_against_one(estimator):
        values = _votes(values, len(known))
    if values.ndim == 1:
        values = np.column_stack([1 - values if method == "predict_proba" else np.zeros(len(values)), values])
    if values.shape[1] != len(known):
        raise ValueError(
            f"The estimator's {method} has {values.shape[1]} columns, but it needs one for each of its "
            f"{len(known)} classes."
        )
    columns = (
        np.zeros((len(values), len(classes)))
        if method == "predict_proba"
        else np.repeat(values.min(axis=1)[:, None] - 1, len(classes), axis=1)
    )
    columns[:, locate(np.asarray(known).tolist(), classes.tolist(), "the classes")] = values
    return columns


def _is_one_against_one(estimator: Any) -> bool:
    while hasattr(estimator, "best_estimator_") or hasattr(estimator, "steps"):
        estimator = estimator.best_estimator_ if hasattr(estimator, "best_estimator_") else estimator.steps[-1][1]
    return getattr(estimator, "decision_function_shape", None) == "ovo"


def _votes(margins: Floats, n_classes: int) -> Floats:
    """Turn a margin for each pair of classes into each class's wins, with the sum of its margins to break ties."""
    first, second = (np.eye(n_classes)[side] for side in np.triu_indices(n_classes, 1))
    sums = margins @ (first - second)
    return (margins > 0) @ first + (margins <= 0) @ second + sums / (3 * (np.abs(sums) + 1))


def in_order_of_classes(scores: Any, classes: Array) -> Array:
    """Return scores as an array. Columns that are named for the classes, as in "a" or "p_a", are put in their order."""
    values, names = np.asarray(scores), [str(name) for name in getattr(scores, "columns", ())]
    # Numbered columns are what pandas gives a frame that has no names.
    if len(names) != len(classes) or names == list(map(str, range(len(names)))):
        return values
    prefixes = {name.removesuffix(str(label)) for name in names for label in classes if name.endswith(str(label))}
    for prefix in sorted(prefixes, key=len):
        if sorted(wanted := [f"{prefix}{label}" for label in classes]) == sorted(names):
            return values[:, list(map(names.index, wanted))]
    return values


def refuse_reversed(scores: Floats, codes: Ints, classes: Array) -> None:
    """Refuse one column of scores that falls, by over four standard errors, where it should rise."""
    if scores.shape[1] == 1 and np.ptp(scores) > 0 and np.ptp(codes) > 0:
        correlation = np.corrcoef(rankdata(scores[:, 0]), codes)[0, 1]
        if correlation < -4 / np.sqrt(len(codes)):
            first, second = classes.tolist()
            raise ValueError(
                f"Higher scores go with {first!r}, where they should go with {second!r}; check which class the scores "
                f"are of, or pass pos_label={first!r}."
            )


def _are_probabilities(values: Floats) -> bool:
    inside = values.min() >= 0 and values.max() <= 1
    return bool(inside and (values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=0.02)))


class Scale(NamedTuple):
    """How responses become scores. Probabilities have ``floor`` added before their logarithm; it is None for scores.

    A single column belongs to the second class if ``sign`` is 1, and to the first if it is -1. ``stretch`` and
    ``offset`` give the mean of several models the spread of one.
    """

    floor: float | None
    sign: int = 1
    stretch: float = 1.0
    offset: float = 0.0

    @classmethod
    def of(cls, values: Floats) -> Self:
        if not _are_probabilities(values):
            return cls(None)
        # A forest's 0 means less than one tree's vote, so it is put at half of the least that is ever given.
        both = np.append(values, 1 - values)
        return cls(float(np.clip(both[both > 0].min() / 2, 1e-12, 0.01)))

    def scores(self, values: Floats, n_threads: int = 1) -> Floats:
        if self.floor is not None:
            if not _are_probabilities(values):
                raise ValueError(
                    f"The scores of fit were probabilities, but these run from {values.min():g} to {values.max():g}, "
                    "or do not add up to 1; pass scores of the same kind as in fit."
                )
            values = np.log(self.floor + (np.hstack([1 - values, values]) if values.shape[1] == 1 else values))
        scores = self.sign * (values[:, 1:] - values[:, :1] if values.shape[1] == 2 else values)
        return self.stretch * scores + self.offset
