"""``MatchingLoss``."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from metricfit._checks import Floats, check_choice, check_number
from metricfit.decisions._links import HeldOutLinks, link_metric, link_probabilities, select_links, tune_links
from metricfit.decisions._selection import tangent_threshold
from metricfit.games._losses import check_smoothing
from metricfit.games.matching._decoding import decide
from metricfit.games.matching._network import Pairs
from metricfit.losses._base import Call, LossOptions, to_floats
from metricfit.losses._matching import FULL, PARTIAL, MatchingGameLoss, choices, partners_of
from metricfit.metrics._lookup import MetricLike, get
from metricfit.pickled import __getattr__ as __getattr__  # the first release's pickles name this file
from metricfit.torch._bridge import described, narrowed, play, widened
from metricfit.torch._calibrated import CalibratedLoss
from metricfit.torch._operations import to_array
from metricfit.torch._tensors import check_scores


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

    _derived = ("_losses",)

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
        super().__init__(link_metric(metric) or get("accuracy"), confidence)
        check_choice(reduction, "reduction", ("mean", "sum", "none"))
        options = float(check_smoothing(smoothing)), reduction, int(ignore_index)
        self._options: dict[str, Any] = dict(zip(("smoothing", "reduction", "ignore_index"), options, strict=True))
        self._tol = check_number(tol, "tol")
        self._derive()

    def _derive(self) -> None:
        metric, options = get("accuracy"), LossOptions(**self._options)
        self._losses = {kind: described(MatchingGameLoss(metric, options, kind, self._tol)) for kind in (FULL, PARTIAL)}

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
        loss = play(self._losses[FULL if unmatched is None else PARTIAL], Call(widened(table.flatten(1)), target), [])
        return narrowed(loss.reshape(scores.shape[:-2]) if loss.ndim else loss, scores)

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
        game = pairs, unmatched is not None, values, self._losses[FULL].temperature
        threshold = self.threshold_
        if threshold is None:
            partners = decide(*game).partners
        else:
            self._check_calibrated()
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
        counted = answers != self._options["ignore_index"]
        truth = partners_of(pairs, np.where(counted, answers, -1), obey=False)
        probabilities = link_probabilities(pairs, unmatched is not None, values, self._losses[FULL].temperature)
        owners = np.arange(answers.size) // answers.shape[1]
        held_out = HeldOutLinks(pairs, probabilities, truth, counted.ravel().astype(np.float64), owners)
        threshold, result = tune_links(self.metric.as_confusion(), [held_out], self.confidence)
        self._record(np.array([threshold]), result)
        return self

    def extra_repr(self) -> str:
        return f"{str(self.metric)!r}, smoothing={self._options['smoothing']:g}"


def _allowed_choices(scores: Tensor, mask: Tensor | None, unmatched: Tensor | float | None) -> tuple[Pairs, Floats]:
    """Return a batch's allowed pairs and the scores of all choices. A row with no allowed pair is padding."""
    table = to_floats(_table(scores, mask, unmatched))
    pairs, _, values = choices(table, (table[:, :, :-1] != -np.inf).any(axis=2))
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
