"""``MatchingLoss``."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metricfit._checks import Array, Floats, check_choice, check_number
from metricfit.decisions._constraints import check_confidence_for
from metricfit.decisions._links import HeldOutLinks, link_metric, link_probabilities, select_links, tune_links
from metricfit.decisions._selection import tangent_threshold
from metricfit.games._losses import check_smoothing, temperature_of
from metricfit.games.matching._decoding import decide
from metricfit.games.matching._game import play as play_game
from metricfit.games.matching._network import Network, Pairs
from metricfit.metrics._lookup import MetricLike, get
from metricfit.torch._bridge import Game, Inputs, play
from metricfit.torch._calibrated import CalibratedLoss
from metricfit.torch._call import Call, Outcome
from metricfit.torch._tensors import check_scores, to_array, to_floats


def _choices(table: Floats, present: Array) -> tuple[Pairs, Array, Floats]:
    """Return a batch's pairs, their places in the flattened table, and the scores of all choices.

    ``table`` is (batch, rows, columns + 1), with -inf where forbidden, and the scores of unmatched rows last.
    """
    size, n_rows, width = table.shape
    wrong = ~(table < np.inf) & present[:, :, None]
    wrong[:, :, -1] |= np.isinf(table[:, :, -1]) & present
    if wrong.any():
        example, row, column = np.argwhere(wrong)[0]
        name = f"scores[{row}, {column}]" if column < width - 1 else f"unmatched[{row}]"
        value = str(table[example, row, column]).replace("nan", "NaN")
        raise ValueError(f"In example {example}, {name} is {value}; pass finite numbers, or mask it.")
    examples, rows, columns = np.nonzero((table[:, :, :-1] > -np.inf) & present[:, :, None])
    pairs = Pairs(examples * n_rows + rows, examples * (width - 1) + columns, size * n_rows, size * (width - 1))
    places = np.concatenate([pairs.rows * width + columns, np.arange(pairs.n_rows) * width + width - 1])
    return pairs, places, np.where(present.ravel()[pairs.choosers], table.ravel()[places], 0.0)


class _MatchingEngine(Game):
    """Computes on arrays, with each example's table flattened to one row."""

    __module__ = "metricfit.pickled"

    def __init__(self, partial: bool, temperature: float, reduction: str, ignore_index: int, tol: float) -> None:
        self.arguments = partial, temperature, reduction, int(ignore_index), tol
        self.per_row = reduction == "none"
        self.spec = self.describe(*self.arguments)

    @classmethod
    def restore(cls, *arguments: Any) -> Self:
        return cls(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arguments

    @property
    def host(self) -> Self:  # type: ignore[override]
        return self

    def loss_shape(self, scores: tuple[int, ...]) -> tuple[int, ...]:
        return scores[:1] if self.per_row else ()

    def __call__(self, call: Call, state: list[Floats]) -> Outcome:
        return Outcome(*self._play(call), state)

    def _play(self, call: Call) -> tuple[Floats | float, Floats]:
        scores, target = call.scores, call.target
        partial, temperature, reduction, ignore_index, tol = self.arguments
        size = len(scores)
        gradient = np.zeros(scores.shape)
        if not target.size:
            return (np.zeros(size) if self.per_row else 0.0), gradient
        answers = target.reshape(size, -1).astype(np.intp)
        table, present = scores.reshape(*answers.shape, -1), answers != ignore_index
        if not (table[present] < np.inf).all():  # an overflow, whose step a GradScaler skips
            return (np.full(size, np.nan) if self.per_row else np.nan), gradient + np.nan
        pairs, places, values = _choices(table, present)
        owners = np.repeat(np.arange(size), answers.shape[1])
        truth = _truth(pairs, np.where(answers == ignore_index, -1, answers), owners, partial)

        network = Network(pairs, partial)
        solution = play_game(network, values, 1 - temperature, temperature, tol)
        solution.warn_above(tol * np.maximum(network.heights, 1))
        examples = np.zeros(network.n_blocks, dtype=np.intp)
        examples[network.row_blocks] = owners
        losses = np.bincount(examples, solution.value * (network.heights > 0), size)
        losses = np.maximum(losses - np.bincount(owners[pairs.choosers], values * truth, size), 0)
        gradient.ravel()[places] = solution.adversary - truth
        if self.per_row:
            return losses, gradient
        scale = 1 / max(1, int(np.count_nonzero(np.bincount(pairs.rows)))) if reduction == "mean" else 1.0
        return scale * float(losses.sum()), scale * gradient


def _partners(pairs: Pairs, answers: Array, obey: bool) -> Array:
    """Check the targets of a batch, and return each row's column among all the batch's, or -1."""
    size, n_rows = answers.shape
    n_columns = pairs.n_columns // size
    partners = np.where(answers < 0, -1, answers + n_columns * np.arange(size)[:, None]).ravel()
    outside = np.flatnonzero((answers < -1) | (answers >= n_columns))
    reason = f"out of range for {n_columns} columns; pass a column's number, or -1 for none"
    if fault := (int(outside[0]), reason) if len(outside) else pairs.find_fault(partners, obey):
        example, row = divmod(fault[0], n_rows)
        column = answers[example, row]
        raise ValueError(f"In example {example}, target matches row {row} to column {column}, {fault[1]}.")
    return partners


def _truth(pairs: Pairs, answers: Array, owners: Array, partial: bool) -> Floats:
    """Check the targets of a batch, and mark their choices."""
    partners = _partners(pairs, answers, obey=True)
    if not partial and (short := pairs.shortfalls(partners, owners) > 0).any():
        raise ValueError(
            f"In example {np.argmax(short)}, target has fewer pairs than it could. Pass the score of leaving a row "
            "unmatched as unmatched=, or mask the rows and columns that are only padding."
        )
    return pairs.indicator(partners)


class MatchingLoss(CalibratedLoss):
    """A convex loss for one-to-one matchings that are judged by their wrong rows, or by their links.

    The game is solved on the CPU in double precision; results return on the device of the scores. Only first
    derivatives are provided.

    Parameters
    ----------
    metric : str or Metric, default="accuracy"
        As in :class:`metricfit.Matcher`. The loss always counts wrong rows. For a metric of links, such as ``"f1"``,
        ``predict`` keeps those whose probability clears a threshold, which ``calibrate`` sets on held-out examples.
    smoothing : float, default=0.3
        From 0, the published loss, to ``inf``, the Sinkhorn loss.
    reduction : {"mean", "sum", "none"}, default="mean"
        ``"mean"`` divides the sum by the number of rows that have an allowed pair. ``"none"`` gives each example's.
    ignore_index : int, default=-100
        Rows with this target are left out.
    confidence : float, optional
        Have ``calibrate`` meet the metric's constraints on new data with this probability.
    tol : float, default=1e-6
        The gap to reach, for each row.

    Attributes
    ----------
    threshold_, held_out_score_, constraints_
        As in :class:`metricfit.Matcher`. ``calibrate`` sets them, and the ``state_dict`` keeps the threshold.

    References
    ----------
    Fathony, Behpour, Zhang and Ziebart, `"Efficient and Consistent Adversarial Bipartite Matching"
    <https://proceedings.mlr.press/v80/fathony18a.html>`__ (ICML 2018).

    Examples
    --------
    >>> import torch
    >>> scores = torch.tensor([[[0.0, 2.0], [1.0, 0.5], [-1.0, -2.0]]], requires_grad=True)
    >>> loss = MatchingLoss()
    >>> loss(scores, torch.tensor([[1, 0, -1]])).backward()
    >>> loss.predict(scores, unmatched=1.5)
    tensor([[ 1, -1, -1]])
    """

    __module__ = "metricfit.torch"

    metric = get("accuracy")  # also that of a loss that was pickled before it took one

    def __init__(
        self,
        metric: MetricLike = "accuracy",
        *,
        smoothing: float = 0.3,
        reduction: str = "mean",
        ignore_index: int = -100,
        confidence: float | None = None,
        tol: float = 1e-6,
    ) -> None:
        super().__init__()
        self.metric = link_metric(metric) or get("accuracy")
        check_confidence_for(confidence, self.metric)
        self.confidence = confidence
        self._smoothing = check_smoothing(smoothing)
        check_choice(reduction, "reduction", ("mean", "sum", "none"))
        options = temperature_of(self._smoothing), reduction, ignore_index, check_number(tol, "tol")
        self._full, self._partial = _MatchingEngine(False, *options), _MatchingEngine(True, *options)

    def _default_calibration(self) -> Floats | None:
        metric = link_metric(self.metric)
        return None if metric is None else np.array([tangent_threshold(metric)])

    @property
    def threshold_(self) -> float | None:
        parameters = self._default_calibration() if self._calibration is None else self._calibration
        return None if parameters is None else float(parameters[0])

    def forward(
        self, scores: Tensor, target: Tensor, mask: Tensor | None = None, unmatched: Tensor | float | None = None
    ) -> Tensor:
        """Return the loss.

        Parameters
        ----------
        scores : Tensor of shape (batch, rows, columns) or (rows, columns)
            A score of ``-inf`` forbids its pair.
        target : integer Tensor of shape (batch, rows) or (rows,)
            Each row's column, or -1 for none.
        mask : boolean Tensor, optional
            Broadcast to the scores; False for padding and forbidden pairs.
        unmatched : Tensor or float, optional
            Broadcast to the target: the score of leaving each row unmatched, which may be learnt. Without it,
            matchings have as many pairs as possible.

        Returns
        -------
        Tensor
        """
        table = _table(scores, mask, unmatched)
        _check_target(target, scores)
        engine = self._full if unmatched is None else self._partial
        loss = play(engine, table.flatten(1), Inputs(target), [], False)
        return loss.reshape(scores.shape[:-2]) if engine.per_row else loss

    @torch.compiler.disable
    def predict(self, scores: Tensor, mask: Tensor | None = None, unmatched: Tensor | float | None = None) -> Tensor:
        """Return the best matching for the metric.

        Parameters
        ----------
        scores, mask, unmatched : Tensor
            As in ``forward``.

        Returns
        -------
        Tensor of int64
            Each row's column, or -1 for none and for padding.
        """
        pairs, values = _allowed_choices(scores, mask, unmatched)
        game = pairs, unmatched is not None, values, temperature_of(self._smoothing)
        threshold = self.threshold_
        if threshold is None:
            partners = decide(*game).partners
        else:
            self._warn_if_uncalibrated(needed=bool(self.metric.constraints))
            partners = select_links(pairs, link_probabilities(*game), threshold)
        columns = np.where(partners < 0, -1, partners % max(1, scores.shape[-1]))
        return torch.from_numpy(columns).to(scores.device, torch.int64).reshape(scores.shape[:-1])

    @torch.compiler.disable
    def calibrate(
        self, scores: Tensor, target: Tensor, mask: Tensor | None = None, unmatched: Tensor | float | None = None
    ) -> Self:
        """Set the threshold of a metric of links on held-out examples, all padded into one batch.

        A true link may be a forbidden pair, which counts as a miss.

        Parameters
        ----------
        scores, target, mask, unmatched : Tensor
            As in ``forward``.

        Returns
        -------
        self
        """
        self._check_can_calibrate()
        pairs, values = _allowed_choices(scores, mask, unmatched)
        _check_target(target, scores)
        if not target.numel():
            raise ValueError("target is empty, so there is nothing to calibrate on.")
        answers = to_array(target).astype(np.intp).reshape(-1, target.shape[-1])
        _, _, _, ignore_index, _ = self._full.arguments
        counted = answers != ignore_index
        truth = _partners(pairs, np.where(counted, answers, -1), obey=False)
        probabilities = link_probabilities(pairs, unmatched is not None, values, temperature_of(self._smoothing))
        held_out = HeldOutLinks(pairs, probabilities, truth, counted.ravel().astype(np.float64))
        threshold, result = tune_links(self.metric.as_confusion(), [held_out], self.confidence)
        self._record(np.array([threshold]), result)
        return self

    def extra_repr(self) -> str:
        return f"{str(self.metric)!r}, smoothing={self._smoothing:g}"


def _allowed_choices(scores: Tensor, mask: Tensor | None, unmatched: Tensor | float | None) -> tuple[Pairs, Floats]:
    """Return a batch's allowed pairs and the scores of all choices. A row with no allowed pair is padding."""
    table = to_floats(_table(scores, mask, unmatched))
    pairs, _, values = _choices(table, (table[:, :, :-1] != -np.inf).any(axis=2))
    return pairs, values


def _check_target(target: Tensor, scores: Tensor) -> None:
    if not isinstance(target, Tensor) or target.is_floating_point() or target.dtype == torch.bool:
        raise TypeError(f"target is {getattr(target, 'dtype', type(target))}; pass a tensor of column numbers.")
    if target.shape != scores.shape[:-1]:
        raise ValueError(
            f"target has shape {tuple(target.shape)}, but these scores need {tuple(scores.shape[:-1])}: "
            "a column's number for each row."
        )


def _expanded(values: Tensor, shape: torch.Size, name: str) -> Tensor:
    fits = all(size in (1, wanted) for size, wanted in zip(reversed(values.shape), reversed(shape), strict=False))
    if values.ndim > len(shape) or not fits:
        raise ValueError(f"{name} has shape {tuple(values.shape)}, which does not broadcast to {tuple(shape)}.")
    return values.expand(shape)


def _table(scores: Tensor, mask: Tensor | None, unmatched: Tensor | float | None) -> Tensor:
    """Return (batch, rows, columns + 1) scores, with -inf where masked and the unmatched rows' scores last."""
    check_scores(scores, "scores")
    if scores.ndim not in (2, 3):
        raise ValueError(f"scores has shape {tuple(scores.shape)}; pass (batch, rows, columns) or (rows, columns).")
    if mask is not None:
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
            raise TypeError(f"mask is {getattr(mask, 'dtype', type(mask))}; pass a boolean tensor, True where allowed.")
        if mask.ndim != scores.ndim:
            # Broadcasting would read a mask of rows, shaped (batch, rows), as one of pairs.
            raise ValueError(
                f"mask has shape {tuple(mask.shape)}, but scores has {tuple(scores.shape)}; pass a mask of pairs, "
                "such as rows[:, :, None] & columns[:, None, :]."
            )
        scores = scores.masked_fill(~_expanded(mask, scores.shape, "mask"), -math.inf)
    if not isinstance(unmatched, Tensor):
        unmatched = scores.new_full((), unmatched or 0.0)
    last = _expanded(unmatched.to(scores), scores.shape[:-1], "unmatched")
    table = torch.cat([scores, last[..., None]], dim=-1)
    return table if table.ndim == 3 else table[None]
