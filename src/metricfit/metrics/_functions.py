"""Any function ``f(y_true, y_pred)``, or any scorer of scikit-learn, as a metric."""

import copy
import inspect
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Array, Floats
from metricfit.metrics._base import Metric
from metricfit.metrics._labels import as_labels, declared, factorize, in_order, label_array
from metricfit.metrics._lookup import register
from metricfit.metrics._probabilities import check_columns
from metricfit.metrics._unsaved import UnsavedFunction, function_name
from metricfit.storage._records import Record

# What the names of scikit-learn's scorers of clusters and of numbers look like. Asking it takes a slow import.
_SCORER_NAME = re.compile(r"\w+_(score|error|deviance|variance)|r2")


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # some built-in functions have no signature
        return []


def _n_arguments(function: Callable[..., Any]) -> int:
    return sum(one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD for one in _parameters(function))


class _EchoingClassifier:
    """What a scorer takes for a fitted classifier. It answers with the ``X`` that it is given."""

    def __init__(self, classes: Sequence[Any]) -> None:
        self.classes_ = label_array(classes)

    def predict(self, X: Array) -> Array:
        return X

    def decision_function(self, X: Floats) -> Floats:
        return X

    def predict_proba(self, X: Floats) -> Floats:
        return np.column_stack([1 - X, X]) if X.ndim == 1 else X

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())


@register
class FunctionMetric(Metric):
    """Greater is better. ``response`` is the model's method whose answer it judges; ``name`` is a scorer's own name."""

    greater_is_better = True

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self.function = function
        self.name = name
        self.classes: tuple[Any, ...] | None = None
        self.is_scorer = _n_arguments(function) == 3
        methods = getattr(function, "_response_method", "predict")
        self.response = methods if isinstance(methods, str) else methods[0]

    @property
    def takes_scores(self) -> bool:  # type: ignore[override]
        return self.response != "predict"

    @property
    def takes_probabilities(self) -> bool:  # type: ignore[override]
        return self.response == "predict_proba"

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        if isinstance(spec, str) and _SCORER_NAME.fullmatch(spec):
            from sklearn.metrics import get_scorer, get_scorer_names

            return cls(get_scorer(spec), spec) if spec in get_scorer_names() else None
        return cls(spec) if callable(spec) and _n_arguments(spec) in (2, 3) else None

    def _to_record(self) -> Record:
        kind = "any function" if self.name is None else "scorer"
        return {"kind": kind, "name": str(self), "response": self.response, "classes": self.classes}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "any function", "name": str(name), "response": str(response)}:
                metric = cls(UnsavedFunction(name, "metric"))
                metric.response = response
            case {"kind": "scorer", "name": str(name)} if isinstance(named := cls.parse(name), cls):
                metric = named
            case _:
                return None
        if record.get("classes") is not None:
            metric.classes = declared(record["classes"], "classes")
        return metric

    @property
    def own_function(self) -> Any:
        return None if self.name or self.unsaved_function else self.function

    def with_function(self, function: Callable[..., Any]) -> "FunctionMetric":
        twin = FunctionMetric(function)
        twin.classes = self.classes
        return twin

    @property
    def unsaved_function(self) -> str | None:
        return self.function.name if isinstance(self.function, UnsavedFunction) else None

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        if not self.takes_scores:
            return super().__call__(y_true, y_pred, sample_weight)
        truth, classes, columns, weights = check_columns(y_true, y_pred, sample_weight, self.classes)
        return self._apply(classes, truth, columns, weights)

    def _evaluate(self, truth: Array, predicted: Array, weights: Floats | None) -> float:
        classes = self.classes or (in_order(factorize(truth)[1] + factorize(predicted)[1]) if self.is_scorer else ())
        return self._apply(classes, truth, predicted, weights)

    def _apply(self, classes: Sequence[Any], truth: Array, answers: Array, weights: Floats | None) -> float:
        weighted = {} if weights is None or (weights == 1).all() else {"sample_weight": weights}
        if weighted and not self.unsaved_function and not self._takes_weights():
            raise ValueError(
                f"The function {str(self)!r} takes no sample_weight; add that argument, or pass no weights."
            )
        arguments = (_EchoingClassifier(classes), answers, truth) if self.is_scorer else (truth, answers)
        value = self.function(*arguments, **weighted)
        if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "biuf":
            raise ValueError(f"The function {str(self)!r} returned {value!r:.60}; it must return one number.")
        return float(value)

    def _takes_weights(self) -> bool:
        return any(one.name == "sample_weight" or one.kind is one.VAR_KEYWORD for one in _parameters(self.function))

    @property
    def scorer(self) -> Any:
        return self.function if self.is_scorer else super().scorer

    def with_pos_label(self, pos_label: Any) -> "FunctionMetric":
        defaults = {one.name: one.default for one in _parameters(getattr(self.function, "_score_func", self.function))}
        settings = defaults | getattr(self.function, "_kwargs", {})
        if settings.get("average", "binary") == "binary" and settings.get("pos_label") not in (None, pos_label):
            raise ValueError(
                f"pos_label is {pos_label!r}, but the function {str(self)!r} has pos_label={settings['pos_label']!r}; "
                f"pass sklearn.metrics.make_scorer(function, pos_label={pos_label!r}) as the metric."
            )
        return self

    def for_target(self, y: Any, classes: Sequence[Any]) -> Metric:
        twin = copy.copy(self)
        twin.classes = declared(classes, "classes")
        if not self.takes_scores:
            truth = as_labels(y, "y")
            if twin(truth, truth) < twin(truth, np.random.default_rng(0).permutation(truth)):
                raise ValueError(
                    f"The function {str(self)!r} falls as predictions improve; negate it, or pass "
                    "sklearn.metrics.make_scorer(function, greater_is_better=False)."
                )
        return twin

    def _key(self) -> Hashable:
        return self.name or self.function

    def __repr__(self) -> str:
        inner = getattr(self.function, "metric", None) or getattr(self.function, "_score_func", self.function)
        return self.name or function_name(inner)
