"""Runs of rows laid end to end, such as the nodes of many graphs."""

from collections.abc import Sequence

import numpy as np

from metricfit._checks import Array, Ints


def starts_of(sizes: Sequence[int] | Array) -> Ints:
    """Return where each of several runs starts when they are laid end to end, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.intp)
    np.cumsum(sizes, out=starts[1:])
    return starts


def rows_of(starts: Ints, runs: Ints) -> Ints:
    """Return the positions that the given runs cover."""
    sizes = starts[runs + 1] - starts[runs]
    return np.repeat(starts[runs + 1] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


def owners_of(sizes: Sequence[int] | Array) -> Ints:
    """Return the run that each row belongs to."""
    return np.repeat(np.arange(len(sizes)), sizes)
