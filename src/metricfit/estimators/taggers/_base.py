"""What the taggers share: fitting a linear model on graphs, and predicting from its game."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from metricfit._checks import Array, Floats, Ints, check_choice, check_flag, check_weights
from metricfit._warnings import warn, warn_unconverged
from metricfit.estimators._convergence import record_convergence, solver_settings, solving, warn_if_short
from metricfit.estimators._training import check_not_continuous, code_labels
from metricfit.estimators.taggers._examples import Examples, FeatureSpaces, read_labels, read_weights
from metricfit.games._losses import check_smoothing, temperature_of
from metricfit.games.cost._game import CostGame
from metricfit.games.graph._decoding import Forbidden, Transitions, decode
from metricfit.games.graph._game import GraphGame, node_metric
from metricfit.games.graph._schedule import INFERENCE, Graphs
from metricfit.games.graph._solver import preferences, solve_batch
from metricfit.metrics import Metric
from metricfit.metrics._costs import Accuracy, CostMetric
from metricfit.metrics._labels import label_array, locate
from metricfit.metrics._lookup import MetricLike
from metricfit.solvers.graph._fit import fit_graphs
from metricfit.solvers.graph._objective import GraphDesign

# A prediction's game is solved to this gap for each node, in at most this many tours, and warns above the last gap.
_TOL, _TOURS, _POOR = 1e-4, 1000, 1e-2
# Every edge's table has the square of this many entries.
MAX_CLASSES = 1000


def _is_smoothed(model: "Tagger") -> bool:
    if model.smoothing == 0:
        raise AttributeError("predict_proba needs smoothing > 0; predict_marginals gives the adversary's strategy.")
    return True


class Tagger(BaseEstimator):
    """The weights are one vector, laid out by ``GraphDesign``. The constant features come last in each half."""

    _chains: ClassVar[bool]
    metric: MetricLike
    C: float
    smoothing: float
    forbidden: Forbidden
    fit_intercept: bool
    tol: float
    max_iter: int
    random_state: int | np.random.RandomState | None
    verbose: int

    @property
    def _inference(self) -> str:
        return getattr(self, "inference", "auto")

    def _check_parameters(self) -> CostMetric:
        solver_settings(self)
        check_smoothing(self.smoothing)
        check_choice(self._inference, "inference", INFERENCE)
        check_flag(self.fit_intercept, "fit_intercept")
        return node_metric(self.metric)

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, *, node_weights: Any = None) -> Self:
        """Fit to a list of examples ``X``, and a list of labels in ``y`` for each.

        A ``sample_weight`` counts as that many examples. ``node_weights``, shaped like ``y``, multiply each position's
        costs, and only their ratios matter.
        """
        metric: Metric = self._check_parameters()
        examples = Examples.read(X, self._chains)
        y = list(y) if isinstance(y, Iterator) else y
        labels = read_labels(y, examples.n_nodes)
        weights = np.ones(len(labels)) if node_weights is None else read_weights(node_weights, examples.n_nodes)
        counts = check_weights(1.0 if sample_weight is None else sample_weight, len(examples.n_nodes), what="example")
        if isinstance(metric, Accuracy):
            check_not_continuous(labels)
        found, codes = code_labels(labels, limit=MAX_CLASSES)
        classes = found.tolist()
        metric = metric.for_target(next(iter(y)), classes)
        table, graphs = metric.cost_table(classes), examples.graphs(len(classes), self._inference)
        transitions = Transitions.of(self.forbidden, table.actions, self._chains)
        if transitions is not None:
            _check_labels_are_allowed(transitions, graphs, locate(classes, table.actions, "the actions")[codes])

        temperature, spaces = temperature_of(self.smoothing), examples.spaces
        unit = float(np.average(weights, weights=counts.repeat(examples.n_nodes)))
        if unit == 0:
            raise ValueError("node_weights is zero in every example that has any sample_weight; raise one of them.")
        game = GraphGame(CostGame(table), graphs, (1 - temperature) / unit * weights, spaces[1] is None)
        design = self._design(game, examples, bool(self.fit_intercept))
        del examples  # the design has its own copy of the features
        with solving(self) as settings:
            fit = fit_graphs(design, codes, counts, temperature, settings)

        self.classes_: Array = label_array(classes)
        record_convergence(self, fit)
        self.exact_ = not graphs.relaxed.any()
        self._weights, self._temperature, self._unit = fit.weights, temperature, unit
        self._spaces: FeatureSpaces = spaces
        self._metric, self._transitions, self._constants = metric, transitions, bool(self.fit_intercept)
        warn_if_short(self)
        return self

    def _design(self, game: GraphGame, examples: Examples, constants: bool) -> GraphDesign:
        """Add the constant features: 1 on every edge, and if asked, on every node and at a sequence's two ends."""

        def widened(X: sparse.csr_array, columns: Array) -> sparse.csr_array:
            return sparse.hstack([X, sparse.csr_array(columns)], format="csr", dtype=np.float64)

        nodes, edges, starts = examples.nodes, examples.edge_features, game.graphs.node_starts
        if constants:
            columns = np.zeros((nodes.shape[0], 3 if self._chains else 1))
            columns[:, 0] = 1.0
            if self._chains:
                columns[starts[:-1], 1] = columns[starts[1:] - 1, 2] = 1.0
            nodes = widened(nodes, columns)
        return GraphDesign(game, nodes, None if edges is None else widened(edges, np.ones((edges.shape[0], 1))))

    @property
    def _n_node_rows(self) -> int:
        return self.n_features_in_ + self._constants * (3 if self._chains else 1)

    def _node_row(self, after: int) -> Floats:
        k, row = len(self.classes_), self.n_features_in_ + after
        return self._weights[row * k : (row + 1) * k] if self._constants else np.zeros(k)

    def _edge_tables(self) -> Floats:
        k = len(self.classes_)
        return self._weights[self._n_node_rows * k :].reshape(-1, k, k)

    @property
    def n_features_in_(self) -> int:
        check_is_fitted(self)
        return self._spaces[0].width

    @property
    def feature_names_in_(self) -> Array:
        check_is_fitted(self)
        if self._spaces[0].names is None:
            raise AttributeError("feature_names_in_ is set only by feature dicts and DataFrames.")
        return np.array(self._spaces[0].names, dtype=object)

    @property
    def coef_(self) -> Floats:
        n_features, k = self.n_features_in_, len(self.classes_)
        return self._weights[: n_features * k].reshape(n_features, k).T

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

    def _solve(self, X: Any, node_weights: Any, decide: bool) -> tuple[Array, Ints]:
        """Return every node's action or marginals, and how many nodes each example has."""
        check_is_fitted(self)
        examples = Examples.read(X, self._chains, self._spaces)
        n_nodes, table = examples.n_nodes, self._metric.cost_table(self.classes_.tolist())
        weights = np.ones(n_nodes.sum()) if node_weights is None else read_weights(node_weights, n_nodes) / self._unit
        graphs = examples.graphs(len(self.classes_), self._inference)
        game = GraphGame(CostGame(table), graphs, (1 - self._temperature) * weights, self._spaces[1] is None)
        design, worst = self._design(game, examples, self._constants), 0.0
        parts: list[Array] = []
        for batch in game.batches(np.arange(len(graphs))):
            scores, tables = design.scores(batch, self._weights)
            found = solve_batch(game, batch, scores, tables, self._temperature, _TOL, _TOURS)
            if not np.isfinite(found.totals).all():
                number = batch[np.argmin(np.isfinite(found.totals).all(axis=1))]
                raise ValueError(f"Example {number} has features too large to compute with; scale them down.")
            worst = max(worst, float((found.gap / n_nodes[batch]).max()))
            if decide:
                gains = preferences(game, batch, scores, tables, self._temperature, found.adversary)
                parts.append(decode(graphs, batch, gains, self._transitions))
            else:
                parts.append(found.adversary)
        if worst > _POOR:
            message = f"An example's game was solved only to a gap of {worst:.1e} a node; raise smoothing or lower C."
            warn_unconverged(message)
        if self.exact_ and graphs.relaxed.any():
            message = f"Example {np.argmax(graphs.relaxed)} is wider than any training graph, so it was relaxed."
            warn(message)
        result = np.concatenate(parts)
        return label_array(table.actions)[result] if decide else result, n_nodes

    def predict(self, X: Any, *, node_weights: Any = None) -> list[list[Any]]:
        """Return a list of labels for each example: the allowed labelling that the adversary makes cheapest.

        A model that was fitted with ``node_weights`` should be given them here too, on the same scale.
        """
        actions, n_nodes = self._solve(X, node_weights, decide=True)
        return [part.tolist() for part in np.split(actions, np.cumsum(n_nodes)[:-1])]

    @available_if(_is_smoothed)
    def predict_proba(self, X: Any, *, node_weights: Any = None) -> list[Floats]:
        """Return the adversary's marginals: an array of shape (n_nodes, n_classes) for each example."""
        marginals, n_nodes = self._solve(X, node_weights, decide=False)
        return np.split(marginals, np.cumsum(n_nodes)[:-1])

    def predict_marginals(self, X: Any, *, node_weights: Any = None) -> list[list[dict[Any, float]]]:
        """Return the adversary's marginals as sklearn-crfsuite does: a dict by label for each position."""
        marginals, n_nodes = self._solve(X, node_weights, decide=False)
        classes, parts = self.classes_.tolist(), np.split(marginals, np.cumsum(n_nodes)[:-1])
        return [[dict(zip(classes, row, strict=True)) for row in part.tolist()] for part in parts]

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, *, node_weights: Any = None) -> float:
        """Return the model's own metric over all positions, negated if lower is better."""
        predicted, n_nodes = self._solve(X, node_weights, decide=True)
        counts = check_weights(1.0 if sample_weight is None else sample_weight, len(n_nodes), what="example")
        weights = counts.repeat(n_nodes) * (1.0 if node_weights is None else read_weights(node_weights, n_nodes))
        value = self._metric(read_labels(y, n_nodes), predicted, weights)
        return value if self._metric.greater_is_better else -value

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.target_tags.required = False, True
        return tags


def _check_labels_are_allowed(transitions: Transitions, graphs: Graphs, actions: Ints) -> None:
    broken = transitions.broken(graphs, np.arange(len(graphs)), actions)
    if broken.any():
        warn(
            f"The labels of {broken.sum()} training example(s) make a forbidden transition, the first in example "
            f"{np.argmax(broken)}. Predictions never will; check forbidden against the labels."
        )
