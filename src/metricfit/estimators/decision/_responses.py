"""From what a classifier or a user gives, probabilities or scores in any of the usual shapes, to one form of score."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Floats, check_finite
from metricfit._warnings import warn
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


def _are_probabilities(values: Floats) -> bool:
    inside = values.min() >= 0 and values.max() <= 1
    return bool(inside and (values.shape[1] == 1 or np.allclose(values.sum(axis=1), 1, atol=0.02)))


class Scale(NamedTuple):
    """How responses become scores. Probabilities have ``floor`` added before their logarithm; it is None for scores.

    A single column belongs to the second class if ``sign`` is 1, and to the first if it is -1.
    """

    floor: float | None
    sign: int = 1

    @classmethod
    def of(cls, values: Floats) -> Self:
        if not _are_probabilities(values):
            return cls(None)
        # A forest's 0 means less than one tree's vote, so it is put at half of the least that is ever given.
        both = np.append(values, 1 - values)
        return cls(float(np.clip(both[both > 0].min() / 2, 1e-12, 0.01)))

    def scores(self, values: Floats) -> Floats:
        if self.floor is not None:
            if not _are_probabilities(values):
                warn("The scores of fit were probabilities, and these are not; they are clipped to lie from 0 to 1.")
                values = np.clip(values, 0, 1)
            values = np.log(self.floor + (np.hstack([1 - values, values]) if values.shape[1] == 1 else values))
        return self.sign * (values[:, 1:] - values[:, :1] if values.shape[1] == 2 else values)


Scale.__module__ = "metricfit.pickled"
