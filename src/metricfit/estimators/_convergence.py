"""What an estimator asks of its solver, and what it tells the user of the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from sklearn.utils import check_random_state

from metricfit._caller import in_terms
from metricfit._checks import check_count, check_number
from metricfit._warnings import warn_unconverged
from metricfit.learning._progress import gap_progress
from metricfit.solvers._result import LinearFit, Settings


class SolvedModel(Protocol):
    """An estimator that is fitted to a duality gap."""

    C: float
    tol: float
    max_iter: int
    verbose: int
    objective_: float
    dual_gap_: float
    n_iter_: int


def solver_settings(model: SolvedModel) -> Settings:
    """Check a model's ``C``, ``tol`` and ``max_iter``."""
    return Settings(check_number(model.C, "C"), check_number(model.tol, "tol"), check_count(model.max_iter, "max_iter"))


@contextmanager
def solving(model: SolvedModel) -> Iterator[Settings]:
    """Yield the settings of a model's solver, which reports to a progress bar if the model is verbose."""
    with gap_progress(model.verbose, model.tol) as report:
        yield replace(solver_settings(model), seed=draw_seed(model), report=report)


def draw_seed(model: object) -> int:
    """Return a seed from a model's ``random_state``; None gives a fixed one."""
    state = getattr(model, "random_state", None)
    return 0 if state is None else int(check_random_state(state).randint(1 << 31))


def record_convergence(model: SolvedModel, fit: LinearFit) -> None:
    model.objective_, model.dual_gap_, model.n_iter_ = fit.objective, fit.gap, max(1, fit.n_iter)


def warn_if_short(model: SolvedModel) -> None:
    if not model.dual_gap_ <= model.tol:
        remedy = "raise max_iter" if model.n_iter_ >= model.max_iter else "raise tol or lower C"
        advice = in_terms(python=f"scale the features, or {remedy}", command="pass a lower -C or a higher --smoothing")
        warn_unconverged(f"The duality gap {model.dual_gap_:.1e} exceeds tol={model.tol:g}; {advice}.")
