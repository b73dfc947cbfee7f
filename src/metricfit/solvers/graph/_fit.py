"""Linear fits on graphs: which solver runs."""

from metricfit._checks import Floats, Ints
from metricfit.solvers._result import LinearFit, Settings, refusing_overflow
from metricfit.solvers.graph._dual_ascent import fit_ascent
from metricfit.solvers.graph._objective import GraphDesign, GraphProblem
from metricfit.solvers.graph._quasi_newton import can_whiten, column_squares, fit_descent, is_dense

_MIN_EXAMPLES = 50
_MAX_MARGINALS = 2**27


def _suits_ascent(design: GraphDesign) -> bool:
    """Dual ascent is for many sparse features, none of which dwarfs the rest.

    It also needs enough examples to step between, and room for a table of marginals on each row of edge features.
    """
    nodes, edges = design.matrices
    if can_whiten(nodes) or is_dense(nodes):
        return False
    squares = [column_squares(X) / max(X.shape[0], 1) for X in design.matrices]
    return (
        2 * max(part.max() for part in squares) <= sum(part.sum() for part in squares)
        and len(design.game.graphs) >= _MIN_EXAMPLES
        and edges.shape[0] * design.game.n_classes**2 <= _MAX_MARGINALS
    )


def fit_graphs(
    design: GraphDesign, labels: Ints, sample_weight: Floats, temperature: float, settings: Settings
) -> LinearFit:
    with refusing_overflow():
        problem = GraphProblem(design, labels, sample_weight, temperature, settings.C)
        start = None
        if _suits_ascent(design):
            start = fit_ascent(problem, settings)
            if start.gap <= settings.tol or start.n_iter >= settings.max_iter:
                return start
        return fit_descent(problem, settings, start)
