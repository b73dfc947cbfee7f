"""``MetricClassifier`` and ``MetricClassifierCV`` as they are stored in a model file."""

from collections.abc import Iterable, Mapping, Sized
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from metricfit._checks import Array
from metricfit.estimators import _constant
from metricfit.estimators._outputs import first_trained
from metricfit.estimators._predictor_records import dump_predictor, restore_predictor
from metricfit.estimators._records import (
    CONVERGENCE,
    Kind,
    dump_fitted,
    dump_parameters,
    restore_fitted,
    restore_parameters,
)
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._search import MetricClassifierCV
from metricfit.estimators.classifier._streaming import Stream
from metricfit.metrics._unsaved import UnsavedFunction, function_name
from metricfit.solvers.spaces._gram import Kernel
from metricfit.storage._records import Record, check_arrays, field

_FITTED = {"intercept_": Array, "threshold_": float | Array, "exact_": bool, "constraints_": list[dict], **CONVERGENCE}
_LINEAR = _FITTED | {"coef_": Array}
_KERNEL = _FITTED | {"support_": Array, "dual_coef_": Array, "gamma_": float}
_SEARCHED = {"best_index_": int, "best_params_": dict, "best_score_": float, "cv_results_": dict}


def _dump_kernel(kernel: Any) -> Any:
    return {"function": function_name(kernel)} if callable(kernel) else kernel


def _restore_kernel(record: Any) -> Any:
    return record if isinstance(record, str) else UnsavedFunction(str(record["function"]), "kernel")


def _dump_class_weight(class_weight: Any) -> Any:
    """A dict is stored as pairs, since its keys need not be text."""
    if isinstance(class_weight, list | tuple):
        return list(map(_dump_class_weight, class_weight))
    return {"pairs": list(class_weight.items())} if isinstance(class_weight, Mapping) else class_weight


def _restore_class_weight(record: Any) -> Any:
    if isinstance(record, list):
        return list(map(_restore_class_weight, record))
    return dict(record["pairs"]) if isinstance(record, dict) else record


def _parameters(model: MetricClassifier | MetricClassifierCV) -> Record:
    parameters = dump_parameters(model) | {"kernel": _dump_kernel(model.kernel)}
    parameters["class_weight"] = _dump_class_weight(model.class_weight)
    if isinstance(model, MetricClassifierCV):
        if not isinstance(model.cv, Integral):  # a splitter is code, so only its number of folds is kept
            results = first_trained(model).cv_results_
            parameters["cv"] = max(2, sum(name.startswith("split") for name in results))
        for name in ("Cs", "smoothings", "gammas", "ordinal_forms"):
            parameters[name] = list(parameters[name]) if isinstance(parameters[name], Iterable) else None
    elif not (model.cv is None or isinstance(model.cv, str | Integral)):
        parameters["cv"] = max(2, len(model.cv) if isinstance(model.cv, Sized) else getattr(model.cv, "n_splits", 5))
    return parameters


def _build(cls: type, record: Record) -> Any:
    own = {
        "kernel": _restore_kernel(record["kernel"]),
        "class_weight": _restore_class_weight(record.get("class_weight")),
    }
    return cls(**restore_parameters(record) | own)


def _dump(model: MetricClassifier) -> Record:
    linear = hasattr(model, "coef_")
    record = {
        "parameters": _parameters(model),
        "fitted": dump_fitted(model, _LINEAR if linear else _KERNEL),
        **dump_predictor(model),
    }
    if linear:
        return record | ({"stream": model._stream.to_record()} if "_stream" in vars(model) else {"start": model._start})
    rows = model.support_vectors_
    if sparse.issparse(rows):
        rows = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
    kernel = model._kernel
    stored = {"kind": _dump_kernel(kernel.kind), "gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
    return record | {"kernel": stored, "rows": rows}


def _restore(record: Record) -> MetricClassifier:
    model, linear = _build(MetricClassifier, record["parameters"]), "kernel" not in record
    restore_fitted(model, record["fitted"], _LINEAR if linear else _KERNEL)
    n_outputs, n_features = restore_predictor(model, record), model.n_features_in_
    check_arrays((model.intercept_, (n_outputs,)), (np.zeros(n_outputs) + model.threshold_, (n_outputs,)))
    if linear:
        check_arrays((model.coef_, (n_outputs, n_features)))
        if "stream" in record:
            model._stream = Stream.from_record(record["stream"])
        else:
            model._start = record["start"][0], float(record["start"][1]), record["start"][2]
        return model

    stored = record["kernel"]
    model._kernel = kernel = Kernel(_restore_kernel(stored["kind"]), stored["gamma"], stored["degree"], stored["coef0"])
    MetricClassifier(
        kernel=kernel.kind, gamma=kernel.gamma, degree=kernel.degree, coef0=kernel.coef0
    )._check_parameters()
    rows, n_rows, support = record["rows"], len(model.support_), model.support_
    check_arrays((model.dual_coef_, (n_outputs, n_rows)), sound=support.dtype.kind == "i" and support.ndim == 1)
    if kernel.kind == "precomputed":
        check_arrays(sound=((support >= 0) & (support < n_features)).all())
    elif isinstance(rows, dict):
        indices, indptr = field(rows, "indices", Array), field(rows, "indptr", Array)
        check_arrays((rows["data"], indices.shape), sound=indices.dtype.kind == indptr.dtype.kind == "i")
        rows = sparse.csr_array((rows["data"], indices, indptr), (n_rows, n_features))
        rows.check_format(full_check=True)
    else:
        check_arrays((rows, (n_rows, n_features)))
    model.support_vectors_ = rows
    return model


def _dump_search(model: MetricClassifierCV) -> Record:
    fitted = dump_fitted(model, _SEARCHED)
    return {"parameters": _parameters(model), "fitted": fitted, "best": _dump(model.best_estimator_)}


def _restore_search(record: Record) -> MetricClassifierCV:
    model = _build(MetricClassifierCV, record["parameters"])
    restore_fitted(model, record["fitted"], _SEARCHED)
    model.best_estimator_ = _restore(record["best"])
    return model


KINDS = {
    "ConstantLabel": _constant.KIND,
    "MetricClassifier": Kind(MetricClassifier, _dump, _restore, (_parameters, partial(_build, MetricClassifier))),
    "MetricClassifierCV": Kind(
        MetricClassifierCV, _dump_search, _restore_search, (_parameters, partial(_build, MetricClassifierCV))
    ),
}
