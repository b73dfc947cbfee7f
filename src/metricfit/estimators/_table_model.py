"""What the command line saves: a model of a table's raw columns."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from metricfit._checks import Array, Floats
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._pieces import by_pieces, in_memory
from metricfit.estimators._stored import Stored
from metricfit.estimators._watching import Check
from metricfit.metrics._planning import Planning
from metricfit.model.schema._cells import as_table
from metricfit.model.schema._cost_columns import row_costs
from metricfit.model.schema._labels import as_target, group_labels
from metricfit.model.schema._schema import Columns, Reading, read_and_tell
from metricfit.plans._plan import Plan
from metricfit.plans._table import read_plan_columns, with_columns
from metricfit.storage._codec import decode
from metricfit.storage._records import Record, check_arrays


class TableModel(Stored, Pipeline):
    """An encoder and a model. The model is also given the costs and the groups that the table's columns hold."""

    @classmethod
    def of(cls, encoder: TableEncoder, model: Any) -> Self:
        return cls([("encode", encoder), ("classify", model)])

    def __getitem__(self, index: Any) -> Any:
        part = Pipeline(self.steps)[index]
        # Costs and groups need the raw columns and the model, so a part that lacks either is a plain pipeline.
        return type(self)(part.steps) if isinstance(index, slice) and len(part) == len(self) else part

    def __sklearn_clone__(self) -> Self:
        """Which columns are features, of what kind, and which hold the groups are settings, so a clone keeps them."""
        twin = type(self)([(self.steps[0][0], copy.copy(self[0])), (self.steps[1][0], clone(self[1]))])
        twin._cloned_group_names = self._group_names
        return twin

    @property
    def _group_names(self) -> list[str]:
        return (
            sensitive_names(self[1]) if self[1].__sklearn_is_fitted__() else vars(self).get("_cloned_group_names", [])
        )

    def _told(self, X: Any, costs: Any = None) -> dict[str, Any]:
        """Return the arguments that the model needs beside the features."""
        costs = row_costs(self[1]._metric, X, self[0].schema_) if costs is None else costs
        return self._groups(X) | ({} if costs is None else {"costs": costs})

    def fit(self, X: Any, y: Any, sample_weight: Any = None, costs: Any = None) -> Self:
        values, names = self[0].read(X), self._group_names
        self.steps[0] = self.steps[0][0], (encoder := self[0].fitted_to(values))
        told = {
            "costs": row_costs(self[1].metric, X, encoder.schema_) if costs is None else costs,
            "sensitive_features": group_labels(as_table(X), names) if names else None,
        }
        if getattr(self[1].metric, "planning", None):
            told["context"] = with_columns(X, None, len(X))
        self[1].fit(encoder.encode(values), y, sample_weight, **{k: own for k, own in told.items() if own is not None})
        return self.described(encoder.frame(values), y, sample_weight)

    def described(self, columns: Columns, y: Any, sample_weight: Any = None) -> Self:
        """Give a classifier the profile of the raw columns, in place of that of their features."""
        if not self[0].conventions_.as_frame and hasattr(self[1], "_describe"):
            self[1]._describe(columns, y, sample_weight)
        return self

    @property
    def _watched(self) -> Any:
        if not hasattr(self[1], "_behind"):
            raise ValueError(f"A {type(self[1]).__name__} gives no reasons, and checks no rows.")
        return self[1]._behind(self[0])

    def _features(self, X: Any) -> Any:
        columns = read_and_tell(self[0].schema_, X)
        if not self[0].conventions_.as_frame and getattr(self[1], "_profile", None):
            self._watched._warn_if_broken(columns)
        return self[0].encode(columns.values)

    def _groups(self, X: Any) -> dict[str, Any]:
        groups = groups_in(as_table(X), self[1])
        return {} if groups is None else {"sensitive_features": groups}

    def _context(self, X: Any) -> dict[str, Any]:
        return {"context": self._planning(X, None, None, None)["context"]} if self._makes_plans else {}

    def _labels(self, y: Any) -> Any:
        """Read labels as the command line does, for which True and "True", or 1 and "1", are one cell."""
        if y is None or np.ndim(y) != 1 or not hasattr(self[1], "classes_"):
            return y
        cells = pd.Series(np.asarray(y, object))
        return as_target(cells, self[1].classes_.tolist(), self[0].conventions_.exact_labels).tolist()

    def explain(self, X: Any) -> pd.DataFrame:
        return self._watched.explain(X, **self._groups(X))

    def check(self, X: Any, y: Any = None, sample_weight: Any = None) -> Check:
        return self._watched.check(X, self._labels(y), sample_weight, **self._groups(X))

    def retune(self, metric: Any = None, *, X: Any = None, y: Any = None, **options: Any) -> Self:
        groups = {} if y is None or X is None else self._groups(X)
        return self.of(self[0], self._watched.retune(metric, X=X, y=self._labels(y), **groups | options))

    def _answer(self, X: Any, costs: Any) -> Array:
        return self[1].predict(self._features(X), **self._told(X, costs))

    def _planning(self, X: Any, costs: Any, subject_to: Any, context: Any) -> dict[str, Any]:
        """Return the arguments of a model whose rows share constraints. Those name the raw columns."""
        table, planning = with_columns(X, context, len(X)), getattr(self[1]._metric, "planning", Planning())
        if subject_to is not None:
            planning = replace(planning, constraints=Planning.of(subject_to=subject_to).constraints)
        context = read_plan_columns(planning, table, Reading(self[0].schema_))
        return self._told(table, costs) | {"subject_to": subject_to, "context": context}

    @property
    def _makes_plans(self) -> bool:
        return self[1]._metric.takes_outcomes and self[1]._metric.planning.needs_solving

    def predict(
        self, X: Any, costs: Any = None, *, subject_to: Any = None, context: Any = None, **options: Any
    ) -> Array:
        if subject_to is None and context is None and not (options or self._makes_plans):
            return by_pieces(self._answer, X, costs=costs)
        X = in_memory(X)
        return self[1].predict(self._features(X), **self._planning(X, costs, subject_to, context), **options)

    @available_if(lambda model: hasattr(model[1], "plan"))
    def plan(self, X: Any, context: Any = None, *, subject_to: Any = None, **options: Any) -> Plan:
        X = in_memory(X)
        return self[1].plan(self._features(X), **self._planning(X, None, subject_to, context), **options)

    @available_if(lambda model: hasattr(model[1], "predict_top"))
    def predict_top(self, X: Any, k: int | None = None, costs: Any = None) -> Array:
        X = in_memory(X)
        return self[1].predict_top(self._features(X), k, **self._told(X, costs))

    @available_if(lambda model: hasattr(model[1], "predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        return by_pieces(lambda rows: self[1].predict_proba(self._features(rows)), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None, costs: Any = None) -> float:
        return self[1].score(
            self[0].transform(X), self._labels(y), sample_weight, **self._told(X, costs), **self._context(X)
        )

    @available_if(lambda model: hasattr(model[1], "decision_function"))
    def decision_function(self, X: Any) -> Floats:
        return by_pieces(lambda rows: self[1].decision_function(self._features(rows), **self._groups(rows)), X)

    def _saved_parameters(self) -> Record:
        return {"steps": self.steps}

    @classmethod
    def _restored_parameters(cls, record: Record) -> Record:
        return {"steps": decode(list[tuple[str, Stored]], record["steps"], "steps")}

    def _check_restored(self) -> None:
        encoder, model = self
        check_arrays(sound=isinstance(encoder, TableEncoder) and hasattr(model, "_metric"))
        if len(encoder.get_feature_names_out()) != model.n_features_in_:
            raise ValueError("its columns and its weights disagree")


def sensitive_names(model: Any) -> list[str]:
    """Return the columns that hold each row's group, if the model's metric compares groups."""
    if not model._metric.needs_groups:
        return []
    if None in (names := list(model.groups_.index.names)):
        raise ValueError(
            "The model needs each row's group, but does not know the column's name; fit it with a named Series or a "
            "frame as sensitive_features."
        )
    return names


def groups_in(table: pd.DataFrame, model: Any) -> pd.DataFrame | None:
    names = sensitive_names(model)
    return group_labels(table, names, model.groups_.index.tolist()) if names else None
