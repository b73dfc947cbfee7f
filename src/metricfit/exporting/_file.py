"""One walk over a model, from its inputs to the bytes of its file."""

import json
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from metricfit.estimators._base import Classifier
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._table_model import TableModel
from metricfit.estimators.decision._decision import MetricDecision
from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.estimators.fair._table import FairTable
from metricfit.estimators.regressor._regressor import MetricRegressor
from metricfit.exporting._check import check
from metricfit.exporting._decisions import decided
from metricfit.exporting._forecasts import actions
from metricfit.exporting._graph import onnx_model
from metricfit.exporting._inputs import GraphInputs
from metricfit.exporting._scorers import scores_of
from metricfit.exporting._tensor import NotExportable, for_rows

_MAX_BYTES = 2**31 - 1


def checked_file(model: Any) -> bytes:
    estimator, schema = model, None
    if isinstance(model, Pipeline) and len(model) == 2 and isinstance(model[0], TableEncoder):
        model, estimator, schema = TableModel.of(*model), model[1], model[0].schema_
    if reason := _reason_to_refuse(estimator):
        raise NotExportable(reason)
    fitted = estimator._model
    schema = fitted.schema or schema
    takes_gaps = schema is not None or estimator.__sklearn_tags__().input_tags.allow_nan
    inputs = GraphInputs(schema, getattr(estimator, "feature_names_in_", None), estimator.n_features_in_, takes_gaps)
    notes = {"metric": str(estimator._metric)}
    if isinstance(estimator, MetricRegressor):
        outputs = {"prediction": actions(fitted.scorer, fitted.policy, inputs)}
    else:
        scores = for_rows(scores_of(fitted.scorer, inputs), inputs.rows)
        outputs = decided(fitted.policy, scores, inputs)
        notes["classes"] = json.dumps(estimator.classes_.tolist(), default=str)
    graph = onnx_model(inputs.tensors, outputs, notes)
    if graph.ByteSize() > _MAX_BYTES:
        raise NotExportable("its file would pass ONNX's limit of 2 GB; fit a smaller model")
    content = graph.SerializeToString()
    check(content, model, inputs)
    return content


def _reason_to_refuse(model: Any) -> str | None:
    if isinstance(model, Pipeline):
        return "it is a Pipeline with steps of another library; fit an AutoMetricClassifier on the raw columns"
    if isinstance(model, MetricDecision):
        return "a MetricDecision decides on another library's scores; fit an AutoMetricClassifier of the same metric"
    if isinstance(model, FairClassifier | FairTable):
        return "a FairClassifier draws lots; fit an AutoMetricClassifier with a metric that compares groups"
    if not isinstance(model, Classifier | MetricRegressor):
        return f"it is a {type(model).__name__}; pass a linear, boosted or automatic classifier, or a MetricRegressor"
    check_is_fitted(model)
    if getattr(model._metric, "planning", None):
        return "it makes plans, whose constraints need a solver; serve it from Python, or fit it with a plain cost"
    if getattr(model, "_outputs", None) is not None:
        return "it has several outputs; fit and export a model for each"
    return None
