"""Values that several rows stand behind, so that a model keeps no one row's own."""

import numpy as np

from metricfit._checks import Floats


def pooled(values: Floats) -> Floats:
    """Move each value to the nearest that several rows share, or that is midway between two mutually nearest rows.

    This is microaggregation. The distribution hardly changes, except that an outlier joins its nearest neighbours.
    """
    if len(values) < 2:
        return np.zeros(len(values))
    ordered = np.sort(values)
    gaps = np.diff(ordered, prepend=-np.inf, append=np.inf)
    # Gaps that only rounding tells apart count as equal, so that the unit of measurement changes nothing.
    is_narrowest = gaps[1:-1] <= (1 + 1e-6) * np.minimum(gaps[:-2], gaps[2:])
    return nearest(np.unique((ordered[:-1] + gaps[1:-1] / 2)[is_narrowest]), values)


def nearest(choices: Floats, values: Floats) -> Floats:
    """Return the nearest of the sorted choices to each value."""
    return choices[np.searchsorted((choices[1:] + choices[:-1]) / 2, values)]
