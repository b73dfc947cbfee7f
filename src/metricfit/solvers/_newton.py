"""Newton's method for ``0.5 |coef|^2 + C * loss(scores)``, for any game's loss, with a duality gap.

A loss that is nearly or wholly unsmoothed is approached by continuation: through games of falling temperature
(Nesterov, "Smooth Minimization of Non-Smooth Functions", 2005). The adversary of each of those games is a feasible
dual point of the real problem, so the gap is always that of the real problem.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from metricfit._checks import Floats
from metricfit.games._losses import Curvature, Evaluation, Loss
from metricfit.solvers._result import LinearFit, Settings, refusing_overflow

# Continuation runs between these temperatures, and multiplies by _COOLING each time.
_MAX_TEMPERATURE, _MIN_TEMPERATURE = 0.3, 1e-7
_COOLING = 0.4
# It is time to cool once a step gains less than this fraction of the smoothing's bias.
_SETTLED = 0.03


class Space(Protocol):
    """Models whose scores are linear in their coefficients, with the inner product that the penalty uses."""

    def zeros(self, n_outputs: int) -> Floats: ...

    def inner(self, first: Floats, second: Floats) -> float: ...

    def scores(self, coef: Floats) -> Floats: ...

    def pull_back(self, gradient: Floats) -> Floats: ...

    def directions(self, C: float) -> Callable[[Curvature, Floats, float], Floats]:
        """Return a function from the loss's curvature, the gradient and an accuracy to Newton's direction."""


@dataclass(frozen=True)
class _Point:
    coef: Floats
    scores: Floats
    loss: Evaluation
    objective: float


class _Newton:
    def __init__(self, loss: Loss, space: Space, C: float) -> None:
        self.loss = loss
        self.space = space
        self.C = C
        self.direction = space.directions(C)

    def point(self, coef: Floats, scores: Floats, temperature: float) -> _Point:
        loss = self.loss.evaluate(scores, temperature)
        return _Point(coef, scores, loss, 0.5 * self.space.inner(coef, coef) + self.C * loss.loss)

    def line_search(self, start: _Point, direction: Floats, temperature: float) -> _Point | None:
        """Find a step that meets the strong Wolfe curvature condition, ``|slope| <= |initial slope| / 2``.

        The root of the slope is bracketed and interpolated, since slopes keep digits that objectives lose. Return None
        if no step descends (Nocedal and Wright, "Numerical Optimization", section 3.5).
        """
        moves = self.space.scores(direction)

        def slope_at(point: _Point) -> float:
            return self.space.inner(point.coef, direction) + self.C * float(np.vdot(point.loss.gradient, moves))

        initial_slope = slope_at(start)
        if not initial_slope < 0:
            return None
        low, low_slope = 0.0, initial_slope
        high, high_slope = math.inf, math.inf
        step = 1.0
        best = None
        for _ in range(40):
            point = self.point(start.coef + step * direction, start.scores + step * moves, temperature)
            slope = slope_at(point)
            descended = point.objective <= start.objective * (1 + 1e-12)
            if descended and (abs(slope) <= -0.5 * initial_slope or (slope < 0 and high == math.inf)):
                return point
            if slope < 0:
                low, low_slope = step, slope
                best = point
            else:
                high, high_slope = step, slope
            if high == math.inf:
                break
            secant = low + (high - low) * low_slope / (low_slope - high_slope)
            if low == 0:
                # A step far too long ends where the slope has levelled off; the objectives tell how far back to go.
                rise = point.objective - start.objective - initial_slope * step
                step = max(min(secant, -initial_slope * step**2 / (2 * rise) if rise > 0 else secant), 1e-3 * step)
            elif high > 10 * low:
                step = math.sqrt(low * high)
            else:
                step = min(max(secant, low + 0.1 * (high - low)), high - 0.1 * (high - low))
        return best

    def first_point(self, coef: Floats, bound: float | None) -> tuple[_Point, float]:
        """Return where continuation starts, and at what temperature. ``bound`` is an earlier fit's lower bound."""
        target = self.loss.temperature
        reach = 4 if coef.any() else 2  # a warm start needs no continuation for somewhat colder games
        temperature = target if reach * target >= _MAX_TEMPERATURE else _MAX_TEMPERATURE
        point = self.point(coef, self.space.scores(coef), temperature)
        if temperature > target and coef.any():
            # A warm start begins where the extra smoothing is no larger than what is left to gain.
            objective = self.point(coef, point.scores, target).objective
            left_to_gain = objective / 2 if bound is None else objective - bound
            while point.objective - objective > left_to_gain and temperature > max(target, 1e-5):
                temperature = max(target, temperature / 2)
                point = self.point(coef, point.scores, temperature)
        return point, temperature


@refusing_overflow()
def fit_newton(loss: Loss, space: Space, settings: Settings, start: LinearFit | None = None) -> LinearFit:
    """Minimise from zero, from ``settings.guess``, or on from an earlier fit of the same problem."""
    solver = _Newton(loss, space, settings.C)
    target = loss.temperature
    guess = space.zeros(loss.n_outputs) if settings.guess is None else settings.guess
    best = start or LinearFit(guess, math.inf, 0.0, 0)
    point, temperature = solver.first_point(best.weights, start.bound if start else None)
    last_gain = math.inf
    while True:
        gradient = point.coef + settings.C * space.pull_back(point.loss.gradient)
        # The objective is 1-strongly convex, so this is the duality gap at the current temperature.
        smoothed_gap = 0.5 * space.inner(gradient, gradient) + settings.C * point.loss.gap
        objective = point.objective
        bound = objective - smoothed_gap
        if temperature > target:
            bound -= settings.C * (temperature - target) * point.loss.entropy()
            objective = solver.point(point.coef, point.scores, target).objective
        if objective <= best.objective * (1 + 1e-12):
            best = replace(best, weights=point.coef, objective=objective)
        best = replace(best, bound=max(best.bound, bound))
        settings.report(best.gap)
        if best.gap <= settings.tol or best.n_iter >= settings.max_iter:
            return best

        best = replace(best, n_iter=best.n_iter + 1)
        # Step while most of the gap is that of the smoothed problem, and cool once most is the smoothing's bias.
        # The gradient overstates the first at a large C, so the last step's gain counts too.
        bias = objective - bound - smoothed_gap
        settled = last_gain < _SETTLED * bias and bias > 0.7 * settings.tol * objective
        moved = None
        if temperature == target or (smoothed_gap > bias and not settled):
            accuracy = min(0.1, max(1e-3, math.sqrt(smoothed_gap / point.objective)))
            direction = solver.direction(point.loss.curvature(), gradient, accuracy)
            moved = solver.line_search(point, direction, temperature)
        if moved is not None:
            last_gain = point.objective - moved.objective
            point = moved
        elif temperature > max(target, _MIN_TEMPERATURE):
            temperature = max(target, _COOLING * temperature)
            last_gain = math.inf
            point = solver.point(point.coef, point.scores, temperature)
        else:
            return best
