"""A saved classifier of a table's rows: what it needs of a table, and what it answers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._caller import note
from metricfit._checks import Array, Floats
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators.classifier._priced import PricedPipeline
from metricfit.estimators.decision._grouped import GroupedPipeline
from metricfit.model.schema._schema import Reading
from metricfit.report._goal import Answers, Goal
from metricfit.tasks._reading import refuse_missing


class Inputs(NamedTuple):
    """The features of some rows and, if the model needs them, their costs and their groups."""

    X: Any
    costs: Floats | None = None
    groups: pd.DataFrame | None = None


class SavedClassifier:
    """It has the encoder of the command line or, if it came from Python, one of complete columns of numbers."""

    def __init__(self, model: Any) -> None:
        if hasattr(model, "estimators_"):
            raise ValueError(
                "This model has several outputs, which the command line does not take; use it from Python."
            )
        self.model = model
        if isinstance(model, Pipeline):
            self.encoder, self.classifier = model
        else:
            self.encoder = TableEncoder.of_numbers(getattr(model, "feature_names_in_", ()))
            self.classifier = model
        self.priced = model.columns if isinstance(model, PricedPipeline) else None
        self.sensitive = model.sensitive if isinstance(model, GroupedPipeline) else []
        self.reading = Reading(self.encoder.schema_)
        conventions = self.encoder.conventions_
        self.written = dict(conventions.written)
        self.goal = Goal(
            self.classifier._metric,
            self.classifier.classes_,
            self.classifier.pos_label if conventions.positive is None else conventions.positive,
            conventions.actions,
            conventions.gains,
        )
        if self.goal.metric.needs_groups and not self.sensitive:
            raise ValueError("This model was saved from Python and needs each row's group; use it from Python.")

    @property
    def text_columns(self) -> list[str]:
        """The columns besides the features that must be read as they were written."""
        return self.sensitive

    def inputs(self, table: pd.DataFrame, others: list[str]) -> Inputs:
        """Read a table's rows. To a model without names for its columns, all but the ``others`` are features."""
        if isinstance(self.model, Pipeline):
            values = self.reading.read(table).values
            groups = self.model.groups_of(table) if self.sensitive else None
            if groups is not None:
                refuse_missing(groups)
            costs = self.priced.of(table, self.reading) if self.priced else None
            return Inputs(self.encoder.encode(values), costs, groups)
        names = list(getattr(self.model, "feature_names_in_", table.columns.drop(others)))
        if len(names) != self.model.n_features_in_:
            raise ValueError(
                f"The model was fitted on {self.model.n_features_in_} unnamed columns, but the table has {len(names)}; "
                "keep only the features, in the order of training."
            )
        X = pd.DataFrame(TableEncoder.of_numbers(names).transform(table), table.index, names)
        refuse_missing(X)
        return Inputs(X if hasattr(self.model, "feature_names_in_") else X.to_numpy())

    def columns(self, inputs: Inputs, scores: bool) -> dict[str, Array]:
        """Return the columns that ``predict`` writes."""
        answers = self.goal.answers(self.classifier, *inputs, scores=scores)
        labels = answers.actions
        if self.written:
            labels = np.array([self.written.get(label, label) for label in labels.tolist()], dtype=object)
        return {"prediction": labels} | (self._scores(answers) | self._money(answers, inputs.costs) if scores else {})

    def _scores(self, answers: Answers) -> dict[str, Array]:
        labels = [self.written.get(label, label) for label in self.goal.classes.tolist()]
        columns = {}
        if len(labels) == 2:
            note(f"The score and any probability are for the class {labels[self.goal.positive]!r}.")
        for name, values in (("score", answers.scores), ("probability", answers.probabilities)):
            if values is not None and len(labels) == 2:
                columns[name] = values[:, self.goal.positive if name == "probability" else 0]
            elif values is not None:
                columns |= {f"{name}_{label}": own for label, own in zip(labels, values.T, strict=True)}
        return columns

    def _money(self, answers: Answers, costs: Floats | None) -> dict[str, Array]:
        if not self.goal.is_money:
            return {}
        if answers.probabilities is None:
            note("This model gives no probabilities, and so no expected costs; fit it with a --smoothing above 0.")
            return {}
        expected = self.goal.expected_costs(answers.probabilities, costs)
        chosen = expected[np.arange(len(expected)), self.goal.codes(answers.actions)]
        return {"expected_gain": 0.0 - chosen} if self.goal.gains else {"expected_cost": chosen}
