"""Where scikit-learn meets a schema: the first step of a command-line model, and what an estimator makes of its X."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from metricfit._caller import in_terms, note
from metricfit._checks import Array, Matrix
from metricfit.estimators._stored import Stored
from metricfit.metrics._decision_cost import Context, DecisionCost
from metricfit.model._matrix import feature_names, linear_matrix
from metricfit.model.schema._cells import as_table
from metricfit.model.schema._columns import NumberColumn
from metricfit.model.schema._inference import EMPTY
from metricfit.model.schema._schema import Columns, Reading, Schema, read_and_tell
from metricfit.plans._table import with_columns

Label = str | bool | float


@dataclass(frozen=True)
class Conventions:
    """What the training files settled besides the features, so that a saved model reads and writes as they did.

    ``written`` pairs each number that is a label with its text, where Python would write another. ``gains``
    says that a cost file held profits. With ``as_frame``, the
    next step makes its own features, and is given ``Columns``.
    """

    header_size: int | None = None
    exact_labels: bool = False
    positive: Label | None = None
    written: tuple[tuple[Label, str], ...] = ()
    gains: bool = False
    as_frame: bool = False


class TableEncoder(TransformerMixin, Stored):
    """Scale numbers, one-hot encode text and fill missing cells. Columns are found by name, and others ignored.

    ``target`` names the label column, so that a saved model can find it again. The other parameters are those of
    ``Columns.learn``.
    """

    schema_: Schema
    conventions_: Conventions = Conventions()

    def __init__(
        self,
        target: str | None = None,
        missing: tuple[str, ...] = (),
        keep: tuple[str, ...] = (),
        category: tuple[str, ...] = (),
    ) -> None:
        self.target = target
        self.missing = missing
        self.keep = keep
        self.category = category

    def fit(self, X: Any, y: Any = None, *, unused: Collection[str] = (), counters: bool = False) -> Self:
        self.schema_ = Schema.fit(
            X,
            unused=[*unused, str(self.target)],
            missing=self.missing,
            keep=self.keep,
            category=self.category,
            free_text=self.conventions_.as_frame,
            counters=counters,
        )
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return self.fit(X).encode(self.read(X))

    @classmethod
    def of_schema(cls, schema: Schema | None) -> Self:
        encoder = cls()
        encoder.schema_ = schema or Schema()
        return encoder

    @classmethod
    def of_numbers(cls, names: Collection[str]) -> Self:
        """Return an encoder that only reads these columns as numbers, with NaN for a missing one."""
        return cls.of_schema(Schema(tuple(NumberColumn(name, is_flag=True) for name in names), tuple(names)))

    def fitted_to(self, values: Sequence[Array]) -> Self:
        twin = copy.copy(self)
        twin.schema_ = self.schema_.fitted_to(values)
        return twin

    @property
    def columns_(self) -> tuple[Any, ...]:
        return self.schema_.columns

    def read(self, X: Any) -> list[Array]:
        """Return the values of each of ``columns_``. Cross-validation reads once, and encodes for each fold."""
        return list(self.schema_.read(X).values)

    def frame(self, values: Sequence[Array]) -> Any:
        """Return the values as ``Columns``, which a table model takes as its X."""
        return Columns(self.schema_, values)

    def matrix(self, values: Sequence[Array]) -> Matrix:
        return linear_matrix(self.frame(values))

    def encode(self, values: Sequence[Array]) -> Any:
        return self.frame(values) if self.conventions_.as_frame else self.matrix(values)

    def transform(self, X: Any) -> Any:
        if not hasattr(self, "schema_"):  # check_is_fitted would double the time of one row
            raise NotFittedError("This TableEncoder is not fitted yet; call fit first.")
        return self.encode(read_and_tell(self.schema_, X).values)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        names = (feature_names(one) if not self.conventions_.as_frame else [one.name] for one in self.columns_)
        return np.array([name for own in names for name in own], dtype=object)


def read_training(model: BaseEstimator, X: Any, **options: Any) -> Any:
    """Return a table as ``Columns`` with a new schema, or a checked array. Set the model's ``n_features_in_``."""
    if isinstance(X, Columns):
        names = tuple(X.by_name)
        model.n_features_in_, model.feature_names_in_ = len(names), np.array(names, dtype=object)
        return Columns(replace(X.schema.fitted_to(X.values), names=names, left_out={}, others=()), X.values)
    if not isinstance(X := as_table(X), pd.DataFrame):
        return _checked_array(model, X, reset=True)
    if X.empty:
        raise ValueError(f"X has shape {X.shape}; pass at least one row and one column.")
    columns = Columns.learn(X, **options)
    validate_data(model, X[:0].set_axis(list(X.columns), axis=1), skip_check_array=True)
    note_left_out(columns.schema)
    return columns


def note_left_out(schema: Schema) -> None:
    remedy = in_terms(python="; as floats or as a pandas category, it would be used", command="; --keep uses it")
    for name, reason in schema.left_out.items():
        note(f"Left out the column {name!r}, which {reason}{'' if reason == EMPTY else remedy}.")


def read_rows(model: BaseEstimator, schema: Schema | None, X: Any) -> Any:
    """Return new rows in the form that ``read_training`` gave. Columns without names are taken in order."""
    if schema is None:
        return _checked_array(model, as_table(X), reset=False)
    if isinstance(X, Columns):
        return Columns(schema, list(map(X.by_name.__getitem__, (column.name for column in schema.columns))))
    X = as_table(X)
    table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
    has_names = hasattr(model, "feature_names_in_") and any(isinstance(name, str) for name in table.columns)
    if not (has_names or (table is X and {*map(str, table.columns)}.issuperset(schema.names))):
        if table.shape[1] != len(schema.names):
            raise ValueError(
                f"X has {table.shape[1]} unnamed column(s), but the model was fitted on {len(schema.names)}."
            )
        table = table.set_axis(schema.names, axis=1)
    if not len(table):
        raise ValueError("X has no rows; pass at least one.")
    return read_and_tell(schema, table)


def _checked_array(model: BaseEstimator, X: Any, reset: bool) -> Any:
    floats = [np.float64, np.float32]
    return validate_data(model, X, accept_sparse="csr", dtype=floats, ensure_all_finite="allow-nan", reset=reset)


def with_context(X: Any, cost: DecisionCost, context: Any) -> Any:
    """Return the table with the context's columns in place of its own, since a cost's columns are features too."""
    X, context = as_table(X), as_table(context)
    if not isinstance(X, pd.DataFrame) or not isinstance(context, pd.DataFrame | Mapping):
        return X
    given = {name: np.asarray(context[name]) for name in cost.columns if name in context and name in X}
    return X.assign(**{name: own for name, own in given.items() if own.shape in ((), (len(X),))})


def read_outside(cost: DecisionCost, schema: Schema | None, X: Any, context: Any, n_rows: int) -> Context:
    """Return the columns that a cost names, from ``context`` or else from X, read as those of training were."""
    if context is not None and cost.planning:
        X, context = with_columns(X, context, n_rows), None
    if context is not None and not cost.columns:
        raise ValueError(f"context has no effect, since the cost {cost.text!r} names no outside column.")
    source = as_table(X if context is None else context)
    if isinstance(source, Mapping) and all(np.shape(own) == (n_rows,) for own in source.values()):
        source = pd.DataFrame({name: np.asarray(own) for name, own in source.items()})
    if isinstance(source, pd.DataFrame):
        reading = Reading(schema or Schema())
        texts = [name for name, dtype in source.dtypes.items() if name in cost.columns and dtype.kind not in "biuf"]
        source = source.assign(**{name: reading.numbers(source, name, "The cost needs") for name in texts})
    return cost.read_context(source.by_name if isinstance(source, Columns) else source, n_rows)
