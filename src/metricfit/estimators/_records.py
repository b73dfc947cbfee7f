"""What the records of every kind of model share. The names that they write are the file format, kept for ever."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from metricfit._checks import Array
from metricfit.metrics._lookup import dump_metric, restore_metric
from metricfit.storage._records import Record, check_arrays, field

# The attributes that every solver leaves, with their types.
CONVERGENCE = {"objective_": float, "dual_gap_": float, "n_iter_": int}


class Kind(NamedTuple):
    """How one class of model is written and read. ``restore`` refuses arrays that do not fit together."""

    cls: Any
    dump: Callable[[Any], Record]
    restore: Callable[[Record], Any]


def dump_fitted(model: BaseEstimator, hints: Record) -> Record:
    return {name: getattr(model, name) for name in hints}


def restore_fitted(model: BaseEstimator, record: Record, hints: Record) -> None:
    for name, hint in hints.items():
        setattr(model, name, field(record, name, hint))


def restore_feature_names(model: BaseEstimator, record: Record) -> None:
    if (names := field(record, "feature_names", Array | None)) is not None:
        check_arrays(sound=all(isinstance(name, str) for name in names.tolist()) and len(names) == model.n_features_in_)
        model.feature_names_in_ = names


def dump_parameters(model: BaseEstimator) -> Record:
    parameters = model.get_params(deep=False)
    if "metric" in parameters:
        parameters["metric"] = dump_metric(parameters["metric"])
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None
    return parameters


def restore_parameters(record: Record) -> Record:
    record = {name: tuple(value) if isinstance(value, list) else value for name, value in dict(record).items()}
    return record | ({"metric": restore_metric(record["metric"])} if "metric" in record else {})
