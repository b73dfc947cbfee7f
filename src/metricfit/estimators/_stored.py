"""How every estimator is saved and pickled: its parameters, and a record of what its class declares as fitted."""

from collections.abc import Sized
from importlib import import_module
from numbers import Integral
from typing import Any, ClassVar, Self, get_origin

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from metricfit import pickled
from metricfit._checks import Array
from metricfit.metrics._lookup import dump_metric, restore_metric
from metricfit.metrics._unsaved import UnsavedFunction, function_name
from metricfit.storage._archive import NewerFileError
from metricfit.storage._codec import READERS, decode, encode, hints_of
from metricfit.storage._records import Record, check_arrays
from metricfit.storage.migrations._versions import FORMAT_VERSION, migrate

_KINDS: dict[str, type["Stored"]] = {}
# A class is imported when a record first names it. These are the ones that the package itself does not offer.
_HOMES = {
    "BoostedMetricClassifier": "metricfit.boosting",
    "ConstantLabel": "metricfit.estimators._constant",
    "FairTable": "metricfit.estimators.fair._table",
    "PairTable": "metricfit.estimators.matcher._table",
    "TableEncoder": "metricfit.estimators._encoder",
    "TableModel": "metricfit.estimators._table_model",
    "TextTagger": "metricfit.estimators.taggers._text",
}


class Stored(BaseEstimator):
    """What a fit sets must be annotated on the class. Those names, and the name of the class, are the file format."""

    n_features_in_: int
    feature_names_in_: Array

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.partition(".")[0] == "metricfit":
            _KINDS.setdefault(cls.__name__, cls)

    def _check_restored(self) -> None:
        """Refuse fitted attributes that are sound one by one, but do not fit together."""
        if hasattr(self, "feature_names_in_"):
            names = self.feature_names_in_.tolist()
            check_arrays(sound=len(names) == self.n_features_in_ and all(isinstance(name, str) for name in names))

    def _fitted_names(self) -> list[str]:
        hints, parameters = hints_of(type(self)), self._get_param_names()
        declared = (name for name, hint in hints.items() if get_origin(hint) is not ClassVar)
        return [name for name in declared if name in vars(self) and name not in parameters]

    def _forget(self) -> None:
        """Remove what an earlier fit learnt."""
        for name in self._fitted_names():
            delattr(self, name)

    def _fitted_record(self) -> Record:
        return {name: encode(getattr(self, name)) for name in self._fitted_names()}

    def _restore_fitted(self, record: Record) -> Self:
        hints = hints_of(type(self))
        self.__dict__.update({name: decode(hints[name], stored, name) for name, stored in record.items()})
        return self

    def _saved_parameters(self) -> Record:
        """Return the parameters without their code: of a splitter, a file keeps the number of folds."""
        parameters = self.get_params(deep=False)
        if "metric" in parameters:
            parameters["metric"] = dump_metric(parameters["metric"])
        if "kernel" in parameters:
            parameters["kernel"] = saved_function(parameters["kernel"])
        if isinstance(parameters.get("random_state"), np.random.RandomState):
            parameters["random_state"] = None
        if not isinstance(cv := parameters.get("cv"), Integral | str | None):
            parameters["cv"] = max(2, len(cv) if isinstance(cv, Sized) else getattr(cv, "n_splits", 5))
        return parameters

    @classmethod
    def _restored_parameters(cls, record: Record) -> Record:
        parameters = {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}
        check_arrays(sound=isinstance(n_jobs := record.get("n_jobs"), int | None) and n_jobs != 0)
        if "kernel" in record:
            parameters["kernel"] = restored_function(record["kernel"], "kernel")
        return parameters | ({"metric": restore_metric(record["metric"])} if "metric" in record else {})

    def _to_record(self) -> Record:
        check_is_fitted(self)
        kind = type(self).__name__
        if not type(self).__module__.startswith("metricfit"):
            raise TypeError(f"A model file cannot hold your own class {kind}; use joblib or pickle.")
        return {"kind": kind, "parameters": self._saved_parameters(), "fitted": self._fitted_record()}

    def __getstate__(self) -> dict[str, Any]:
        """The parameters stay as they are, since they may be functions, splitters or other libraries' estimators."""
        fitted = self._fitted_record()
        record = {"kind": self._own_kind(), "fitted": fitted}
        others = {name: value for name, value in vars(self).items() if name not in fitted}
        return others | {"$record": record, "$version": FORMAT_VERSION}

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A private class is named by its kind, so that its file may move."""
        if type(self).__module__.startswith("metricfit.") and "._" in type(self).__module__:
            return new_estimator, (type(self).__name__,), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "$version" not in state:
            return pickled.open_released_estimator(self, self._own_kind(), state)
        if state["$version"] > FORMAT_VERSION:
            raise ValueError(f"This {type(self).__name__} was pickled by a later release; upgrade metricfit.")
        self.__dict__.update({name: value for name, value in state.items() if name[0] != "$"})
        self._restore_fitted(migrate(state["$record"], state["$version"])["fitted"])

    @classmethod
    def _own_kind(cls) -> str:
        return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("metricfit"))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin


def saved_function(value: Any) -> Any:
    return {"function": function_name(value)} if callable(value) else value


def restored_function(record: Any, argument: str) -> Any:
    return UnsavedFunction(str(record["function"]), argument) if isinstance(record, dict) else record


def class_of(kind: str) -> type[Stored]:
    if kind not in _KINDS:
        getattr(import_module(_HOMES.get(kind, "metricfit")), kind, None)
    if kind not in _KINDS:
        raise NewerFileError(f"holds a model of the unknown kind {kind!r}")
    return _KINDS[kind]


def new_estimator(kind: str) -> Stored:
    return object.__new__(class_of(kind))


new_estimator.__module__ = "metricfit.pickled"


def restore(record: Record) -> Stored:
    cls = class_of(record["kind"])
    parameters, fitted = (decode(dict[str, Any], record[name], name) for name in ("parameters", "fitted"))
    model = cls(**cls._restored_parameters(parameters))._restore_fitted(fitted)
    try:
        model._check_restored()
    except AttributeError as error:
        if not isinstance(error.obj, Stored) or error.name not in hints_of(type(error.obj)):
            raise
        raise KeyError(error.name) from None
    return model


READERS[Stored] = restore
