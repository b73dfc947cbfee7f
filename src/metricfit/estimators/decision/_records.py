"""``MetricDecision`` as it is stored in a model file, which can hold a decision but not another library's model."""

from metricfit.estimators._records import Kind, dump_parameters, restore_parameters
from metricfit.estimators.decision._decision import MetricDecision
from metricfit.estimators.decision._responses import Scale
from metricfit.storage._records import Record, check_arrays, field


def _parameters(model: MetricDecision) -> Record:
    if not isinstance(model.estimator, str):
        raise TypeError(
            f"A model file cannot hold the {type(model.estimator).__name__} inside this MetricDecision; use joblib or "
            "pickle, or save a MetricDecision('precomputed') of its scores."
        )
    return dump_parameters(model)


def _dump(model: MetricDecision) -> Record:
    own = {"floor": model._scale.floor, "sign": model._scale.sign, "output": model._output}
    return {"parameters": _parameters(model), **model._decision_record(), **own}


def _build(record: Record) -> MetricDecision:
    return MetricDecision(**restore_parameters(record))


def _restore(record: Record) -> MetricDecision:
    model = _build(record["parameters"])
    model._restore_decision(record)
    model.models_ = []
    model._scale = Scale(field(record, "floor", float | None), field(record, "sign", int))
    model._output = field(record, "output", int | None)
    floor = model._scale.floor
    check_arrays(sound=(floor is None or 0 < floor < 1) and abs(model._scale.sign) == 1)
    check_arrays(sound=0 <= (model._output or 0) < model.n_features_in_)
    return model


KINDS = {"MetricDecision": Kind(MetricDecision, _dump, _restore, (_parameters, _build))}
