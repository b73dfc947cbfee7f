"""What the taggers share: fitting a linear model on graphs, and predicting from it."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from metricfit._checks import Array, Floats, Ints, check_choice, check_count, check_flag, check_number, naming
from metricfit._warnings import warn, warn_unconverged
from metricfit.decisions._constraints import check_confidence_for
from metricfit.decisions._tags import Scored, TagRule, rule_for, tagger_metric
from metricfit.estimators._convergence import draw_seed, record_convergence, warn_if_short
from metricfit.estimators._stored import Stored
from metricfit.estimators.taggers._examples import (
    Examples,
    FeatureSpaces,
    read_labels,
    read_node_weights,
    read_sample_weight,
)
from metricfit.estimators.taggers._linear import LinearModel, TaggedExamples, default_C
from metricfit.games._losses import check_smoothing, temperature_of
from metricfit.games.cost._game import CostGame
from metricfit.games.graph._decoding import Forbidden, Transitions
from metricfit.games.graph._schedule import INFERENCE, Graphs
from metricfit.learning._progress import gap_progress
from metricfit.learning._training import check_not_continuous, code_labels
from metricfit.metrics._base import ConstraintReport, CostTable, Metric
from metricfit.metrics._labels import factorize, label_array, locate
from metricfit.metrics._lookup import MetricLike
from metricfit.solvers._result import Settings
from metricfit.solvers.graph._fit import fit_graphs
from metricfit.storage._records import Record, check_arrays

# A prediction's game is solved to this gap for each node, in at most this many sweeps. A gap above the last warns.
_PREDICTION_TOL = 1e-4
_MAX_SWEEPS = 1000
_POOR_GAP = 1e-2
# Every edge's table has the square of this many entries.
MAX_CLASSES = 1000


def _is_smoothed(model: "Tagger") -> bool:
    if model.smoothing == 0:
        raise AttributeError("predict_proba needs smoothing > 0; predict_marginals gives the adversary's strategy.")
    return True


def by_example(values: Array, n_nodes: Ints) -> list[Array]:
    return np.split(values, np.cumsum(n_nodes)[:-1])


class Tagger(Stored):
    """A linear model on graphs. A cost for each node is decided by the game, and any other metric by a ``TagRule``."""

    _chains: ClassVar[bool]
    metric: MetricLike
    C: Any
    smoothing: float
    forbidden: Forbidden
    fit_intercept: bool
    confidence: float | None
    tol: float
    max_iter: int
    random_state: int | np.random.RandomState | None
    verbose: int

    classes_: Array
    C_: float
    exact_: bool
    objective_: float
    dual_gap_: float
    n_iter_: int
    held_out_score_: float | None
    constraints_: list[ConstraintReport]
    _coef: Floats
    _temperature: float
    _mean_node_weight: float
    _has_intercept: bool
    _metric: Metric
    _spaces: FeatureSpaces
    _transitions: Transitions | None
    _rule_parameters: Floats | None

    @property
    def _inference(self) -> str:
        return getattr(self, "inference", "auto")

    def _check_parameters(self) -> Metric:
        if not (isinstance(self.C, str) and self.C == "auto"):
            check_number(self.C, "C")
        check_number(self.tol, "tol")
        check_count(self.max_iter, "max_iter")
        check_smoothing(self.smoothing)
        check_choice(self._inference, "inference", INFERENCE)
        check_flag(self.fit_intercept, "fit_intercept")
        metric = tagger_metric(self.metric, self._chains)
        check_confidence_for(self.confidence, metric)
        return metric

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        node_weights: Any = None,
        X_dev: Any = None,
        y_dev: Any = None,
    ) -> Self:
        """Fit the model, and set its decision.

        Parameters
        ----------
        X : list
            The examples, each in the form that the class describes.
        y : list of lists
            The true label of each position of each example.
        sample_weight : array-like of shape (n_examples,), optional
            A weight counts as that many examples.
        node_weights : list of lists, optional
            A factor on each position's costs, shaped like ``y``. Only their ratios matter.
        X_dev, y_dev : list, optional
            Held-out examples and their labels. They give ``held_out_score_``, and set the threshold of a metric such as
            F1. Without them, such a metric gets its held-out scores from folds of the training examples.

        Returns
        -------
        self
            The fitted model.
        """
        metric = self._check_parameters()
        _check_node_weights_count(metric, node_weights)
        y = list(y) if isinstance(y, Iterator) else y
        data, classes = _read_training(X, y, sample_weight, self._chains, metric)
        spaces, n_nodes, filled = data.examples.spaces, data.examples.n_nodes, data.examples.filled
        dev = _read_dev(X_dev, y_dev, self._chains, spaces)
        node_weights = read_node_weights(node_weights, n_nodes)
        mean_node_weight = float(np.average(node_weights, weights=data.sample_weight.repeat(n_nodes)))
        if mean_node_weight == 0:
            raise ValueError("node_weights is zero in every example that has any sample_weight; raise one of them.")

        if not metric.is_binary:  # its rule finds the positives of a binary metric, which may be several classes
            metric = metric.for_target(list(y)[filled[0]], classes)
        rule = rule_for(metric, classes)
        if rule is not None:
            rule.check_labels(n_nodes[filled], data.labels)
        table = rule.costs if rule else metric.cost_table(classes)
        transitions = Transitions.of(self.forbidden, table.actions, self._chains)
        temperature = temperature_of(self.smoothing)
        model = LinearModel(CostGame(table), temperature, self._inference, bool(self.fit_intercept), transitions)
        design = model.design(data.examples, node_weights / mean_node_weight)
        if transitions is not None:
            actions = locate(classes, table.actions, "the actions")[data.labels]
            _check_labels_are_allowed(transitions, design.game.graphs, actions)

        C = default_C(data.examples.nodes) if isinstance(self.C, str) else float(self.C)
        held_out = []
        with gap_progress(self.verbose, self.tol) as report:
            settings = Settings(C, float(self.tol), int(self.max_iter), draw_seed(self), report)
            if rule and not dev:
                held_out = model.cross_fit(data, classes, rule, settings, every_fold=self.confidence is not None)
            labels, sample_weight = data.labels, data.sample_weight[filled]
            columns = data.examples.columns_of(np.flatnonzero(data.sample_weight))
            del data  # the design has its own copy of the features
            fit = fit_graphs(design, labels, sample_weight, temperature, settings)
        if rule and dev:
            dev_data, dev_classes = _number_labels(*dev, classes)
            held_out = model.held_out(dev_data, fit.weights, dev_classes)
        result = rule.tune(held_out, self.confidence) if rule else None

        self.classes_ = label_array(classes)
        self.C_ = C
        self.exact_ = not design.game.graphs.relaxed.any()
        record_convergence(self, fit)
        self._coef = fit.weights
        self._temperature = temperature
        self._mean_node_weight = mean_node_weight
        self._spaces = spaces
        self._metric = metric
        self._transitions = transitions
        self._has_intercept = model.fit_intercept
        self._rule_parameters = rule.parameters if rule else None
        self.constraints_ = result.constraints if result else []
        self.held_out_score_ = metric.sign * result.value if result else None
        if dev and not rule:
            self.held_out_score_ = self._score(*dev, None, None)
        self._sort_features(columns)
        warn_if_short(self)
        return self

    def _sort_features(self, columns: list[Ints]) -> None:
        """Sort the named features, since in the order in which they were met they spell out the training sentences.

        Only the given ``columns`` of nodes and of edges stay, so an example of no weight leaves no word behind.
        """
        (nodes, edges), tables = self._spaces, self._edge_tables()
        rows = self._coef[: self._n_node_rows * len(self.classes_)].reshape(self._n_node_rows, len(self.classes_))
        nodes, rows = nodes.sorted_with(rows, columns[0])
        if edges is not None:
            edges, tables = edges.sorted_with(tables, columns[1])
        self._spaces, self._coef = (nodes, edges), np.concatenate([rows.ravel(), tables.ravel()])

    def _saved_parameters(self) -> Record:
        return _with_pairs(super()._saved_parameters())

    @classmethod
    def _restored_parameters(cls, record: Record) -> Record:
        return _with_pairs(super()._restored_parameters(record))

    def _check_restored(self) -> None:
        n_classes, edges = len(self.classes_), self._spaces[1]
        n_tables = 1 if edges is None else 1 + edges.width
        size = n_classes * self._n_node_rows + n_classes**2 * n_tables
        check_arrays((self._coef, (size,)), sound=n_classes >= 2 and self.classes_.ndim == 1)
        check_arrays(sound=0 <= self._temperature <= 1 and self._mean_node_weight > 0)
        untuned = rule_for(tagger_metric(self._metric, self._chains), self.classes_.tolist())
        if untuned is not None:
            check_arrays((self._rule_parameters, untuned.parameters.shape))
        if self._transitions is not None:
            banned, side = self._transitions.banned, len(self._cost_table(untuned).actions) + 1
            check_arrays(sound=banned.dtype == bool and banned.shape == (side, side))

    @property
    def _n_node_rows(self) -> int:
        return self.n_features_in_ + self._has_intercept * (3 if self._chains else 1)

    def _node_row(self, after: int) -> Floats:
        """Return the coefficients of a constant feature, which come so many rows after those of the others."""
        n_classes = len(self.classes_)
        start = (self.n_features_in_ + after) * n_classes
        return self._coef[start : start + n_classes] if self._has_intercept else np.zeros(n_classes)

    def _edge_tables(self) -> Floats:
        n_classes = len(self.classes_)
        return self._coef[self._n_node_rows * n_classes :].reshape(-1, n_classes, n_classes)

    @property
    def n_features_in_(self) -> int:  # type: ignore[override]
        check_is_fitted(self)
        return self._spaces[0].width

    @property
    def feature_names_in_(self) -> Array:  # type: ignore[override]
        check_is_fitted(self)
        if self._spaces[0].names is None:
            raise AttributeError("feature_names_in_ is set only by feature dicts and DataFrames.")
        return np.array(self._spaces[0].names, dtype=object)

    @property
    def coef_(self) -> Floats:
        n_features, n_classes = self.n_features_in_, len(self.classes_)
        return self._coef[: n_features * n_classes].reshape(n_features, n_classes).T

    @property
    def intercept_(self) -> Floats:
        check_is_fitted(self)
        return self._node_row(0)

    @property
    def transitions_(self) -> Floats:
        check_is_fitted(self)
        return self._edge_tables()[-1]

    @property
    def edge_coef_(self) -> Floats:
        check_is_fitted(self)
        return np.moveaxis(self._edge_tables()[:-1], 0, -1)

    @property
    def threshold_(self) -> float | None:
        check_is_fitted(self)
        rule = self._rule()
        return rule.threshold if rule else None

    def _rule(self) -> TagRule | None:
        rule = rule_for(self._metric, self.classes_.tolist())
        if rule is not None and self._rule_parameters is not None:
            rule.parameters = self._rule_parameters
        return rule

    def _cost_table(self, rule: TagRule | None) -> CostTable:
        return rule.costs if rule else self._metric.cost_table(self.classes_.tolist())

    def _read(self, X: Any) -> Examples:
        check_is_fitted(self)
        return Examples.read(X, self._chains, self._spaces)

    def _scored(self, examples: Examples, table: CostTable, node_weights: Any = None) -> Iterator[Scored]:
        """Yield the examples that are not empty, batch by batch, with their scores."""
        _check_node_weights_count(self._metric, node_weights)
        if node_weights is not None:
            node_weights = read_node_weights(node_weights, examples.n_nodes) / self._mean_node_weight
        if not examples.n_nodes.any():
            return
        model = LinearModel(CostGame(table), self._temperature, self._inference, self._has_intercept, self._transitions)
        design = model.design(examples, node_weights)
        graphs = design.game.graphs
        if self.exact_ and graphs.relaxed.any():
            warn(f"Example {np.argmax(graphs.relaxed)} is wider than any training graph, so it was relaxed.")
        yield from model.scored(design, self._coef)

    def _actions(self, examples: Examples, node_weights: Any = None) -> Array:
        """Return the predicted label of every node."""
        rule = self._rule()
        table = self._cost_table(rule)
        batches = self._scored(examples, table, node_weights)
        if rule:
            parts = [rule.decide(scored) for scored in batches]
        else:
            parts = [scored.cheapest_actions(adversary) for scored, adversary in _solved(batches)]
        return label_array(table.actions)[np.concatenate([np.empty(0, np.intp), *parts])]

    def _marginals(self, X: Any, node_weights: Any) -> list[Floats]:
        examples = self._read(X)
        rule = self._rule()
        batches = self._scored(examples, self._cost_table(rule), node_weights)
        parts = [scored.marginals() for scored in batches] if rule else [adversary for _, adversary in _solved(batches)]
        return by_example(np.concatenate([np.empty((0, len(self.classes_))), *parts]), examples.n_nodes)

    def predict(self, X: Any, *, node_weights: Any = None) -> list[list[Any]]:
        """Return the allowed labelling that is best for the metric.

        Parameters
        ----------
        X : list
            The examples, each in the form that the class describes.
        node_weights : list of lists, optional
            A factor on each position's costs. A model that was fitted with them needs them on the same scale.

        Returns
        -------
        list of lists
            The label of each node of each example.
        """
        examples = self._read(X)
        return [part.tolist() for part in by_example(self._actions(examples, node_weights), examples.n_nodes)]

    @available_if(_is_smoothed)
    def predict_proba(self, X: Any, *, node_weights: Any = None) -> list[Floats]:
        """Return the probabilities behind ``predict``. This method exists only if ``smoothing > 0``.

        Parameters
        ----------
        X : list
            The examples, each in the form that the class describes.
        node_weights : list of lists, optional
            A factor on each position's costs. A model that was fitted with them needs them on the same scale.

        Returns
        -------
        list of ndarray of shape (n_nodes, n_classes)
            An array for each example, with its columns in the order of ``classes_``.
        """
        return self._marginals(X, node_weights)

    def predict_marginals(self, X: Any, *, node_weights: Any = None) -> list[list[dict[Any, float]]]:
        """Return the probabilities behind ``predict``, in the form that sklearn-crfsuite gives.

        Parameters
        ----------
        X : list
            The examples, each in the form that the class describes.
        node_weights : list of lists, optional
            A factor on each position's costs. A model that was fitted with them needs them on the same scale.

        Returns
        -------
        list of lists of dict
            For each position of each example, the probability of each label.
        """
        marginals = self._marginals(X, node_weights)
        classes = self.classes_.tolist()
        return [[dict(zip(classes, row, strict=True)) for row in part.tolist()] for part in marginals]

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, *, node_weights: Any = None) -> float:
        """Return the model's own metric over all the examples.

        Parameters
        ----------
        X : list
            The examples, each in the form that the class describes.
        y : list of lists
            The true label of each position of each example.
        sample_weight : array-like of shape (n_examples,), optional
            A weight counts as that many examples.
        node_weights : list of lists, optional
            A factor on each position's costs. A model that was fitted with them needs them on the same scale.

        Returns
        -------
        float
            Greater is always better, so a cost or an error is negated. Constraints play no part.
        """
        examples = self._read(X)
        return self._score(examples, read_labels(y, examples.n_nodes), sample_weight, node_weights)

    def _score(self, examples: Examples, truth: Array, sample_weight: ArrayLike | None, node_weights: Any) -> float:
        predicted = self._actions(examples, node_weights)
        return self._metric.sign * self._value(examples.n_nodes, truth, predicted, sample_weight, node_weights)

    def _value(
        self,
        n_nodes: Ints,
        truth: Array,
        predicted: Array,
        sample_weight: ArrayLike | None = None,
        node_weights: Any = None,
    ) -> float:
        """Return the metric of the labels of examples that are laid end to end."""
        if not len(truth):
            raise ValueError("Every sequence is empty, so there is nothing to score.")
        weights = read_sample_weight(sample_weight, n_nodes)
        if rule := self._rule():
            return rule.value(n_nodes, truth, predicted, weights)
        return self._metric(truth, predicted, weights.repeat(n_nodes) * read_node_weights(node_weights, n_nodes))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.target_tags.required = True
        return tags


def _with_pairs(parameters: Record) -> Record:
    forbidden = parameters["forbidden"]
    is_named = forbidden is None or isinstance(forbidden, str)
    return parameters if is_named else parameters | {"forbidden": [tuple(pair) for pair in forbidden]}


def _check_labels_are_allowed(transitions: Transitions, graphs: Graphs, actions: Ints) -> None:
    broken = transitions.broken(graphs, np.arange(len(graphs)), actions)
    if broken.any():
        raise ValueError(
            f"The labels of {broken.sum()} training example(s) make a transition that forbidden rules out, the first "
            f"in {graphs.name(int(np.argmax(broken))).lower()}, so the model could never predict them. Correct the "
            "labels, or change forbidden. Tags whose spans start with I-, as in IOB1, need converting to BIO."
        )


def _check_node_weights_count(metric: Metric, node_weights: Any) -> None:
    if node_weights is not None and not metric.is_cost:
        raise ValueError(f"node_weights multiply costs, and the metric {str(metric)!r} is not one; use sample_weight.")


def _read_training(
    X: Any, y: Any, sample_weight: ArrayLike | None, chains: bool, metric: Metric
) -> tuple[TaggedExamples, list[Any]]:
    """Return the training examples and their sorted classes."""
    examples = Examples.read(X, chains)
    labels = read_labels(y, examples.n_nodes)
    weights = read_sample_weight(sample_weight, examples.n_nodes)
    if not weights[examples.filled].any():
        raise ValueError("Every sequence of any weight is empty, so there is nothing to learn from.")
    if metric.is_zero_one or not (metric.is_cost or metric.takes_fractional_labels):
        check_not_continuous(labels)
    classes, codes = code_labels(labels, limit=MAX_CLASSES)
    return TaggedExamples(examples, codes, weights), classes.tolist()


def _read_dev(X_dev: Any, y_dev: Any, chains: bool, spaces: FeatureSpaces) -> tuple[Examples, Array] | None:
    if X_dev is None and y_dev is None:
        return None
    if X_dev is None or y_dev is None:
        raise ValueError("X_dev and y_dev go together; pass both or neither.")
    with naming("In X_dev and y_dev"):
        examples = Examples.read(X_dev, chains, spaces)
        labels = read_labels(y_dev, examples.n_nodes)
    if not len(labels):
        raise ValueError("Every sequence of X_dev is empty; pass some that are not.")
    return examples, labels


def _number_labels(examples: Examples, labels: Array, classes: list[Any]) -> tuple[TaggedExamples, list[Any]]:
    """Return held-out examples and their classes: the model's own, and then any that training did not see."""
    codes, seen = factorize(labels)
    classes = list(dict.fromkeys([*classes, *seen]))
    numbers = np.array([classes.index(label) for label in seen], np.intp)
    return TaggedExamples(examples, numbers[codes], np.ones(len(examples.n_nodes))), classes


def _solved(batches: Iterator[Scored]) -> Iterator[tuple[Scored, Floats]]:
    """Solve each batch's games, and yield it with the adversary's marginals."""
    worst_gap = 0.0
    for scored in batches:
        play = scored.solve(_PREDICTION_TOL, _MAX_SWEEPS)
        worst_gap = max(worst_gap, float((play.gap / scored.n_nodes).max()))
        yield scored, play.adversary
    if worst_gap > _POOR_GAP:
        warn_unconverged(
            f"An example's game was solved only to a gap of {worst_gap:.1e} a node; raise smoothing or lower C."
        )
