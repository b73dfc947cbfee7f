"""A fair classifier of a table's raw columns: what the command line saves."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from metricfit._checks import Array, Floats
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._pieces import by_pieces
from metricfit.estimators._stored import Stored
from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.model.schema._labels import group_labels
from metricfit.storage._codec import decode
from metricfit.storage._records import Record, check_arrays


class FairTable(Stored):
    """Encode a DataFrame's columns, find each row's group in the ``sensitive`` ones, and classify.

    Attributes
    ----------
    alternatives_ : list of FairClassifier
        Fits of the same rows at a range of tolerances, up to logistic regression. They show what fairness costs.
    """

    alternatives_: list[FairClassifier]

    def __init__(self, encoder: TableEncoder, classifier: FairClassifier, sensitive: Sequence[str]) -> None:
        self.encoder = encoder
        self.classifier = classifier
        self.sensitive = sensitive

    @classmethod
    def _restored_parameters(cls, record: Record) -> Record:
        hints = {"encoder": TableEncoder, "classifier": FairClassifier, "sensitive": list[str]}
        return {name: decode(hint, record[name], name) for name, hint in hints.items()}

    def _check_restored(self) -> None:
        widths = {one.n_features_in_ for one in (self.classifier, *self.alternatives_)}
        is_sound = widths == {len(self.encoder.get_feature_names_out())}
        check_arrays(sound=is_sound and self.sensitive == self.classifier._sensitive_names)

    def fit(self, table: pd.DataFrame, y: Array) -> Self:
        """Fit the classifier and its alternatives. The encoder is fitted already."""
        X = self.encoder.transform(table)
        groups = group_labels(table, self.sensitive)
        self.classifier.fit(X, y, sensitive_features=groups)

        def fit_at(tolerance: float) -> FairClassifier:
            if tolerance == self.classifier.tolerance:
                return self.classifier
            twin = clone(self.classifier).set_params(tolerance=tolerance, verbose=0)
            return twin.fit(X, y, sensitive_features=groups)

        unconstrained = fit_at(math.inf)
        widest = unconstrained.report(X, y, sensitive_features=groups).probabilities.violation
        tolerances = {float(f"{tolerance:.2g}") for tolerance in np.linspace(0, widest, 4, endpoint=False)}
        self.alternatives_ = [*map(fit_at, sorted(tolerances)), unconstrained]
        return self

    def inputs(self, table: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
        """Return the classifier's features and sensitive features."""
        X = self.encoder.transform(table)
        groups = group_labels(table, self.sensitive, self.classifier.groups_)
        names = getattr(self.classifier, "feature_names_in_", None)
        return X if names is None else pd.DataFrame(X, columns=names), groups

    def _answer(self, method: str, table: pd.DataFrame) -> Array:
        X, groups = self.inputs(table)
        return getattr(self.classifier, method)(X, sensitive_features=groups)

    def predict(self, table: pd.DataFrame) -> Array:
        return by_pieces(partial(self._answer, "predict"), table)

    def predict_proba(self, table: pd.DataFrame) -> Floats:
        return by_pieces(partial(self._answer, "predict_proba"), table)
