"""``SequenceTagger`` and ``GraphTagger``."""

from typing import Any, Literal

import numpy as np
from sklearn.utils.validation import check_is_fitted

from metricfit._checks import Floats, check_flag
from metricfit.decisions._tags import Span, check_span_tags
from metricfit.estimators.taggers._base import Tagger, by_example
from metricfit.games._runs import rows_of
from metricfit.games.graph._decoding import Forbidden
from metricfit.metrics._lookup import MetricLike


class SequenceTagger(Tagger):
    """A linear-chain tagger trained on the metric that it will be judged by.

    It minimises ``0.5 * ||w||^2 + C * sum of losses``, where a sequence's loss is the value of the game of
    :func:`metricfit.solve_graph` less the score of its true labels.

    ``X`` is a list of sequences. Each is an array, sparse matrix or DataFrame of shape (length, n_features), or a list
    of feature dicts as sklearn-crfsuite takes. For transitions that depend on the input, each is a tuple
    ``(features, edge_features)``, with a row of edge features for each of the ``length - 1`` steps.

    Parameters
    ----------
    metric : str or Metric, default="accuracy"
        A cost for each position, such as ``"absolute"``, a ``Taxonomy`` or a ``CostMatrix``; a metric of spans, such
        as ``"span_f1"`` or ``"span_precision given span_recall >= 0.9"``; or one of positions, such as ``"f1"`` or
        ``"macro_f1"``. All but costs set their decisions on held-out examples.
    C : float or "auto", default="auto"
        The weight of the loss against the penalty. CRFsuite's ``c2`` is ``1 / (2 * C)``. "auto" is 0.5, and up to 10
        when there are many rare features, as in a small corpus.
    smoothing : float, default=1.0
        0 is the published loss; ``inf`` is a conditional random field followed by the cheapest labels.
    forbidden : {"bio", "bioes"} or list of pairs, optional
        Pairs of labels that predictions never put next to each other, in that order. None in a pair stands for the
        start or the end. A scheme's name forbids what would make its spans invalid. The training labels must obey it.
    fit_intercept : bool, default=True
        Give each class a score of its own everywhere, at the start and at the end. They are penalised.
    confidence : float, optional
        Ask that the metric's constraints hold on new data with this probability, such as 0.9.
    tol : float, default=1e-2
        The duality gap to reach, relative to the objective.
    max_iter : int, default=1000
        The most passes over the examples.
    random_state : int, RandomState or None, default=None
        Orders the examples in a fit on many sparse features. None gives a fixed order.
    verbose : int, default=0
        If positive, show a progress bar on standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features)
    intercept_, start_transitions_, end_transitions_ : ndarray of shape (n_classes,)
    transitions_ : ndarray of shape (n_classes, n_classes)
        The score of going from the row's class to the column's.
    edge_coef_ : ndarray of shape (n_classes, n_classes, n_edge_features)
        What each edge feature adds to ``transitions_``.
    C_ : float
        The C that was used.
    threshold_ : float or None
        The probability that a span or a positive tag has to exceed, if the metric is decided so.
    held_out_score_ : float or None
        The score on ``X_dev``, or on the examples held out by cross-fitting. If they set the decisions, it is
        optimistically biased.
    constraints_ : list of dict
        How each constraint fared on those examples.
    objective_ : float
        The value reached of what is minimised.
    dual_gap_ : float
        A proven bound on how far ``objective_`` is above its minimum, as a share of ``objective_``.
    exact_ : bool
        Always True for sequences.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Set by feature dicts and DataFrames. ``{"word": "cat"}`` gives the name ``"word:cat"``. Such names are
        sorted.

    Examples
    --------
    >>> X = [[{"word": word} for word in text.split()] for text in ("to New York", "a new hat", "York is old")]
    >>> y = [["O", "B-LOC", "I-LOC"], ["O", "O", "O"], ["B-LOC", "O", "O"]]
    >>> SequenceTagger(C=10, forbidden="bio").fit(X, y).predict(X[:1])
    [['O', 'B-LOC', 'I-LOC']]

    References
    ----------
    Fathony, Rezaei, Bashiri, Zhang and Ziebart, `"Distributionally Robust Graphical Models"
    <https://papers.nips.cc/paper/8055-distributionally-robust-graphical-models>`__ (NeurIPS 2018).
    """

    __module__ = "metricfit"

    _chains = True

    def __init__(
        self,
        metric: MetricLike = "accuracy",
        *,
        C: float | Literal["auto"] = "auto",
        smoothing: float = 1.0,
        forbidden: Forbidden = None,
        fit_intercept: bool = True,
        confidence: float | None = None,
        tol: float = 1e-2,
        max_iter: int = 1000,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.C = C
        self.smoothing = smoothing
        self.forbidden = forbidden
        self.fit_intercept = fit_intercept
        self.confidence = confidence
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    @property
    def start_transitions_(self) -> Floats:
        check_is_fitted(self)
        return self._node_row(1)

    @property
    def end_transitions_(self) -> Floats:
        check_is_fitted(self)
        return self._node_row(2)

    def predict(self, X: Any, *, node_weights: Any = None, best_path: bool = False) -> list[list[Any]]:
        """Return the allowed labelling that is best for the metric.

        Parameters
        ----------
        X : list
            The sequences, each in the form that the class describes.
        node_weights : list of lists, optional
            A factor on each position's costs. A model that was fitted with them needs them on the same scale.
        best_path : bool, default=False
            Return the allowed labelling of highest score instead, as a CRF's Viterbi decoder does.

        Returns
        -------
        list of lists
            The label of each position of each sequence.
        """
        if not check_flag(best_path, "best_path"):
            return super().predict(X, node_weights=node_weights)
        if node_weights is not None:
            raise ValueError("node_weights multiply costs, which the best path does not depend on; pass only one.")
        examples = self._read(X)
        paths = [scored.best_paths() for scored in self._scored(examples, self._cost_table(self._rule()))]
        labels = self.classes_[np.concatenate([np.empty(0, np.intp), *paths])]
        return [part.tolist() for part in by_example(labels, examples.n_nodes)]

    def predict_spans(self, X: Any) -> list[list[Span]]:
        """Return the spans that ``predict`` tags, with their probabilities.

        Parameters
        ----------
        X : list
            The sequences, each in the form that the class describes.

        Returns
        -------
        list of lists of Span
            For each sequence, named tuples ``(kind, start, end, probability)``. ``end`` is one past the last position.
            A probability below 0.0001 is given as 0.
        """
        examples = self._read(X)
        classes = self.classes_.tolist()
        check_span_tags(classes, "predict_spans")
        # An action that is no class, such as abstaining, is numbered past them and lies outside spans.
        numbers = {label: number for number, label in enumerate(classes)}
        tags = np.array([numbers.get(label, len(classes)) for label in self._actions(examples).tolist()], np.intp)
        spans: list[list[Span]] = [[] for _ in examples.n_nodes]
        filled = examples.filled
        for scored in self._scored(examples, self._cost_table(self._rule())):
            own_tags = tags[rows_of(scored.graphs.node_starts, scored.batch)]
            for number, own_spans in zip(filled[scored.batch], scored.describe_spans(classes, own_tags), strict=True):
                spans[number] = own_spans
        return spans

    def predict_single(self, xseq: Any) -> list[Any]:
        """Return the labels of one sequence.

        Parameters
        ----------
        xseq : array-like or list of dict
            The features of one sequence.

        Returns
        -------
        list
            The label of each position.
        """
        return self.predict([xseq])[0]

    def predict_marginals_single(self, xseq: Any) -> list[dict[Any, float]]:
        """Return the probabilities of the labels of one sequence.

        Parameters
        ----------
        xseq : array-like or list of dict
            The features of one sequence.

        Returns
        -------
        list of dict
            For each position, the probability of each label.
        """
        return self.predict_marginals([xseq])[0]


class GraphTagger(Tagger):
    """Labels the nodes of graphs, trained on the metric that it will be judged by.

    ``X`` is a list of ``(node_features, edges)`` or ``(node_features, edges, edge_features)``. Features take any form
    that :class:`SequenceTagger` takes. ``edges`` has shape (n_edges, 2) and lists each edge once; its direction
    matters, since ``transitions_[a, b]`` scores class a at the first node and b at the second.

    Its other attributes are those of :class:`SequenceTagger`, without the scores for a start and an end.

    Parameters
    ----------
    metric : str or Metric, default="accuracy"
        As in :class:`SequenceTagger`, except for the metrics of spans.
    forbidden : list of pairs, optional
        Pairs of labels that predictions never put on an edge's first and second node.
    inference : {"auto", "exact", "relaxed"}, default="auto"
        How graphs with cycles are solved; see :func:`metricfit.solve_graph`.
    C, smoothing, fit_intercept, confidence, tol, max_iter, random_state, verbose
        As in :class:`SequenceTagger`.

    Attributes
    ----------
    exact_ : bool
        False if a training graph was relaxed, so that the loss minimised was an upper bound.

    Examples
    --------
    >>> star = [[0, 1], [0, 2], [0, 3]]
    >>> X = [([[0.0], [1.0], [1.0], [1.0]], star), ([[0.0], [-1.0], [-1.0], [-1.0]], star)]
    >>> GraphTagger().fit(X, [["up"] * 4, ["down"] * 4]).predict(X[1:])
    [['down', 'down', 'down', 'down']]

    References
    ----------
    Fathony, Rezaei, Bashiri, Zhang and Ziebart, `"Distributionally Robust Graphical Models"
    <https://papers.nips.cc/paper/8055-distributionally-robust-graphical-models>`__ (NeurIPS 2018).
    """

    __module__ = "metricfit"

    _chains = False

    def __init__(
        self,
        metric: MetricLike = "accuracy",
        *,
        C: float | Literal["auto"] = "auto",
        smoothing: float = 1.0,
        forbidden: Forbidden = None,
        inference: str = "auto",
        fit_intercept: bool = True,
        confidence: float | None = None,
        tol: float = 1e-2,
        max_iter: int = 1000,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.C = C
        self.smoothing = smoothing
        self.forbidden = forbidden
        self.inference = inference
        self.fit_intercept = fit_intercept
        self.confidence = confidence
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
