"""A saved classifier of a table's rows: what it needs of a table, and what it answers."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from metricfit._caller import note
from metricfit._checks import Array, Floats, naming
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._table_model import sensitive_names
from metricfit.estimators.decision._decision import MetricDecision
from metricfit.model.schema._cells import as_text, match_name
from metricfit.model.schema._cost_columns import row_costs
from metricfit.model.schema._labels import group_labels
from metricfit.model.schema._schema import Reading
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers, Goal
from metricfit.tasks._reading import _expected, _labelled_table, read_labelled, refuse_missing
from metricfit.tasks._roles import read_cases, role_columns
from metricfit.tasks._target import check_seen, grouped_rows, labelled_rows
from metricfit.tasks._task import CommandOptions


class Inputs(NamedTuple):
    """The features of some rows and, if the model needs them, their costs and their groups.

    ``raw`` are the columns behind the features, and ``names`` are the table's for those.
    """

    X: Any
    raw: Any
    names: list[str]
    costs: Floats | None = None
    groups: pd.DataFrame | None = None


class SavedClassifier:
    """It reads a table by the command line's encoder or, if it came from Python, as it read its training rows.

    A model that takes only numbers gets complete columns of them.
    """

    def __init__(self, model: Any) -> None:
        self.has_encoder = isinstance(model, Pipeline)
        self.classifier = classifier = model[1] if self.has_encoder else model
        trained = classifier._outputs.first_trained if classifier._outputs else classifier
        self.reads_itself = not self.has_encoder and trained._schema is not None
        if self.has_encoder or self.reads_itself:
            self.encoder = model[0] if self.has_encoder else TableEncoder.of_schema(trained._schema)
        else:
            self.encoder = TableEncoder.of_numbers(getattr(model, "feature_names_in_", ()))
        self.sensitive = sensitive_names(classifier)
        self.reading = Reading(self.encoder.schema_)
        conventions, metric = self.encoder.conventions_, classifier._metric
        self.written = dict(conventions.written)
        positive = classifier.pos_label if conventions.positive is None else conventions.positive
        self.goal = Goal(metric, classifier.classes_, positive, conventions.gains)

    @property
    def text_columns(self) -> list[str]:
        """The columns besides the features that must be read as they were written."""
        return self.sensitive

    def inputs(self, table: pd.DataFrame, others: list[str]) -> Inputs:
        """Read a table's rows. To a model without names for its columns, all but the ``others`` are features."""
        groups = None
        if self.sensitive:
            refuse_missing(groups := group_labels(table, self.sensitive, self.classifier.groups_.index.tolist()))
        costs = row_costs(self.goal.metric, table, self.encoder.schema_)
        if self.has_encoder or self.reads_itself:
            columns = self.reading.read(table)
            X = self.encoder.encode(columns.values) if self.has_encoder else columns
            return Inputs(X, columns, list(columns.schema.names), costs, groups)
        names = list(getattr(self.classifier, "feature_names_in_", table.columns.drop([*others, *self.sensitive])))
        X = self._numbers(table, names)
        return Inputs(X, X, names, costs, groups)

    def labelled(self, table: pd.DataFrame, target: str | None, options: CommandOptions) -> tuple[Inputs, Cases]:
        """Read the rows that have a label and a group. Without a ``target``, the labels are None."""
        roles, classes = role_columns(table, str(target), options), self.goal.classes.tolist()
        y: Any = None
        with naming(options.data):
            if self.sensitive:
                table = grouped_rows(table, self.sensitive)
            if target is not None:
                table, y = labelled_rows(table, target, self.encoder.conventions_.exact_labels, classes)
                check_seen(table, target, y, classes, refuse=self.goal.metric.is_binary)
            inputs = self.inputs(table, [*filter(None, [target]), *roles.values()])
        return inputs, read_cases(table, y, inputs.costs, roles, options.data)

    def recent(self, options: CommandOptions) -> tuple[Inputs, Cases]:
        return self.labelled(*read_recent(self.encoder, options, [*self.text_columns, options.split_by]), options)

    def towards(self, actions: Array) -> Floats:
        """Return 1 where an action goes with a high score, -1 where with a low one, and 0 where with neither."""
        if len(self.goal.classes) > 2:
            return np.ones(len(actions))
        if not self.goal.own_actions:
            return (actions == self.goal.classes[1]) * 1.0 - (actions == self.goal.classes[0])
        savings = -np.diff(self.goal.costs_of(self.goal.classes.tolist(), None)[0], axis=0)[0]
        return ((savings == savings.max()) * 1.0 - (savings == savings.min()))[self.goal.codes(actions)]

    def _numbers(self, table: pd.DataFrame, names: list[str]) -> Any:
        model = self.classifier
        if len(names) != model.n_features_in_:
            raise ValueError(
                f"The model was fitted on {model.n_features_in_} unnamed columns, but the table has {len(names)}; "
                "keep only the features, in the order of training."
            )
        X = pd.DataFrame(dict(zip(names, TableEncoder.of_numbers(names).read(table), strict=True)), table.index)
        if not get_tags(model).input_tags.allow_nan:
            refuse_missing(X)
        # Columns of scores may be named for their classes.
        return X if hasattr(model, "feature_names_in_") or isinstance(model, MetricDecision) else X.to_numpy()

    def columns(self, inputs: Inputs, scores: bool, planned: Array | None) -> tuple[dict[str, Array], Array | None]:
        """Return what ``predict`` writes, and the actions of a model of one output: its own, or those ``planned``."""
        if self.classifier._outputs:
            return self._of_outputs(inputs, scores), None
        raw, groups = self.classifier._scores_and_groups(inputs.X, inputs.groups)
        costs = self.classifier._costs(inputs.X, inputs.costs)
        answers = self.goal.answers_by(self.classifier._policy, raw, costs, groups, scores)
        answers = answers if planned is None else answers._replace(actions=planned)
        labels = answers.actions
        if self.written:
            labels = np.array([self.written.get(label, label) for label in labels.tolist()], dtype=object)
        more = self._scores(answers) | self._money(answers, raw, costs) if scores else {}
        return {"prediction": labels} | more, answers.actions

    def _of_outputs(self, inputs: Inputs, scores: bool) -> dict[str, Array]:
        """Return a prediction for each output, by its name or else its number."""
        if scores:
            raise ValueError("--scores is for a model of one output; this one has several.")
        predicted = self.classifier.predict(inputs.X, inputs.costs, inputs.groups)
        names = self.classifier._metric.names or range(1, predicted.shape[1] + 1)
        return {f"prediction_{name}": own for name, own in zip(names, predicted.T, strict=True)}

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

    def _money(self, answers: Answers, raw: Floats, costs: Floats | None) -> dict[str, Array]:
        if not self.goal.is_money:
            return {}
        if answers.probabilities is None:
            note("This model gives no probabilities, and so no expected costs; fit it with a --smoothing above 0.")
            return {}
        policy = self.classifier._policy
        taken = pd.Index(policy.rule.actions).get_indexer(answers.actions)
        chosen = policy.expected_costs(raw, costs)[np.arange(len(raw)), taken]
        return {"expected_gain": 0.0 - chosen} if self.goal.gains else {"expected_cost": chosen}


def read_recent(
    encoder: TableEncoder, options: CommandOptions, labels: Iterable[str | None] = ()
) -> tuple[pd.DataFrame, str | None]:
    """Read a table whose labels may not be known yet. The target is None if its column is absent or empty."""
    if options.target is not None:
        return read_labelled(encoder, options, labels)
    expected = _expected(encoder, options, labels, every_row=False)
    table = _labelled_table(options, replace(expected, text=[*(expected.text or ()), *filter(None, [encoder.target])]))
    target = encoder.target and match_name(encoder.target, table.columns)
    return table, target if target and (as_text(table[target]) != "").any() else None
