"""One learner on every fold, cut back to one stage for all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from metricfit._checks import Floats, Ints
from metricfit.games.outcome._rows import first_least, tamed
from metricfit.learning._folds import Fold
from metricfit.learning.blends._stages import has_stalled
from metricfit.learning.forecasts._learners import Job, Learned, Learner, Target
from metricfit.model.forecasts._inputs import Inputs
from metricfit.model.forecasts._rules import Predictor

# Returns the target of some rows, within the fold of a given number or, for None, in the last fit on all rows.
Targets = Callable[[int | None, Ints], Target]

# A gain of less than this share of the least loss counts as none.
_LEAST_GAIN = 1e-3


class CrossFit(NamedTuple):
    """A model of each fold's training rows. ``refit`` gives one of all rows, and its duality gap if it has one."""

    predictors: list[Predictor]
    refit: Callable[[], tuple[Predictor, float | None]]


class _Path(NamedTuple):
    """For each stage of one fold: the weighted loss of each held-out row, and the function that makes the model."""

    losses: list[Floats]
    makers: list[Callable[[], Learned]]


@dataclass(frozen=True)
class Folds:
    """Rows and their folds. The models see the rows' forecast, if they have one."""

    inputs: Inputs
    folds: list[Fold]
    seed: int
    n_jobs: int | None

    def cross_fit(self, learner: Learner, targets: Targets, max_rows: int | None = None) -> CrossFit:
        """With ``max_rows``, each model learns from a sample of its rows, and is judged on one."""
        sees_forecast = self.inputs.forecast is not None
        categorical = np.flatnonzero(self.inputs.reader.views.n_levels).tolist()

        def sample(rows: Ints) -> Ints:
            if max_rows is None or len(rows) <= max_rows:
                return rows
            return np.sort(np.random.default_rng(self.seed).choice(rows, max_rows, replace=False))

        def job(number: int | None, train: Ints, test: Ints) -> Job:
            X, held_out = (self.inputs[rows].view(learner.view, sees_forecast) for rows in (train, test))
            return Job(X, targets(number, train), held_out, categorical, self.seed)

        def learn(number: int, train: Ints, test: Ints) -> _Path:
            return _walk(learner, job(number, train, test), targets(number, test))

        # LightGBM and numpy release the GIL, so threads suffice, and they share the features.
        paths = Parallel(self.n_jobs, prefer="threads")(
            delayed(learn)(number, sample(train), sample(test)) for number, (train, test) in enumerate(self.folds)
        )
        stage = _best_stage(paths, learner.margin)

        def refit() -> tuple[Predictor, float | None]:
            rows = sample(np.arange(len(self.inputs)))
            model, gap = learner.at_stage(job(None, rows, rows[:1]), stage)
            return Predictor(learner.view, sees_forecast, model), gap

        models = [path.makers[min(stage, len(path.makers) - 1)]().model for path in paths]
        return CrossFit([Predictor(learner.view, sees_forecast, model) for model in models], refit)

    def held_out(self, answer: Callable[[int, Inputs], Floats]) -> Floats:
        """Return each fold's answer for its held-out rows, laid end to end."""
        return np.concatenate([answer(number, self.inputs[test]) for number, (_, test) in enumerate(self.folds)])


def _walk(learner: Learner, job: Job, judge: Target) -> _Path:
    """Learn until the held-out loss has stopped falling."""
    path, totals = _Path([], []), []
    for stage in learner.stages(job):
        path.losses.append(judge.weights * judge.losses(stage.outputs))
        path.makers.append(stage.learned)
        totals.append(path.losses[-1].sum())
        least = tamed(path.losses[np.argmin(totals)]).sum()
        if has_stalled(totals, learner.patience, _LEAST_GAIN * abs(least)):
            break
    return path


def _best_stage(paths: list[_Path], margin: float) -> int:
    """Return the stage of least loss over all folds, or the last one unless that is behind by ``margin`` errors."""

    def losses(stage: int) -> Floats:
        return np.concatenate([path.losses[min(stage, len(path.losses) - 1)] for path in paths])

    last = max(len(path.losses) for path in paths) - 1
    best = int(first_least(np.array([losses(stage).sum() for stage in range(last + 1)])))
    leads = losses(last) - losses(best)
    return last if margin and not leads.mean() > margin * leads.std() / np.sqrt(len(leads)) else best
