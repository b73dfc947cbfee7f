"""The loss of a padded batch of matchings."""

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.games.matching._game import play
from metricfit.games.matching._network import Network, Pairs
from metricfit.losses._base import Call, HostLoss, LossState

# The layouts: every matching has as many pairs as it can, or any row may stay unmatched.
FULL, PARTIAL = "full", "partial"


class MatchingGameLoss(HostLoss):
    """Each example's table is flattened to one row of scores. Its one further argument is the gap to reach."""

    unit = "sample"

    def solve(self, state: LossState, call: Call) -> tuple[Floats | float, Floats, LossState]:
        options, (tol,), is_partial = self.options, self.arguments, self.layout == PARTIAL
        size, gradient = len(call.scores), np.zeros(call.scores.shape)
        nothing = np.zeros(self.loss_shape(gradient.shape))
        if not call.target.size:
            return nothing, gradient, state
        answers = call.target.reshape(size, -1).astype(np.intp)
        table, present = call.scores.reshape(*answers.shape, -1), answers != options.ignore_index
        if not (table[present] < np.inf).all():  # an overflow, whose step a GradScaler skips
            return nothing + np.nan, gradient + np.nan, state
        pairs, places, values = choices(table, present)
        owners = np.repeat(np.arange(size), answers.shape[1])
        truth = _truth(pairs, np.where(present, answers, -1), owners, is_partial)

        network = Network(pairs, is_partial)
        solution = play(network, values, 1 - self.temperature, self.temperature, tol)
        solution.warn_above(tol * np.maximum(network.heights, 1))
        examples = np.zeros(network.n_blocks, dtype=np.intp)
        examples[network.row_blocks] = owners
        losses = np.bincount(examples, solution.value * (network.heights > 0), size)
        losses = np.maximum(losses - np.bincount(owners[pairs.choosers], values * truth, size), 0)
        gradient.ravel()[places] = solution.adversary - truth
        if options.reduction == "none":
            return losses, gradient, state
        scale = 1 / max(1, int(np.count_nonzero(np.bincount(pairs.rows)))) if options.reduction == "mean" else 1.0
        return scale * float(losses.sum()), scale * gradient, state


def choices(table: Floats, present: Array) -> tuple[Pairs, Array, Floats]:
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


def partners_of(pairs: Pairs, answers: Array, obey: bool) -> Array:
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
    partners = partners_of(pairs, answers, obey=True)
    if not partial and (short := pairs.shortfalls(partners, owners) > 0).any():
        raise ValueError(
            f"In example {np.argmax(short)}, target has fewer pairs than it could. Pass the score of leaving a row "
            "unmatched as unmatched=, or mask the rows and columns that are only padding."
        )
    return pairs.indicator(partners)
