"""Every member on every fold: in parallel, against the clock, and cut back to one stage for all its folds."""

import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count, effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from metricfit._checks import Floats, Ints, listing
from metricfit._warnings import warn
from metricfit.learning._folds import Fold
from metricfit.learning._progress import count_progress
from metricfit.learning._training import Training
from metricfit.learning.blends._members import MEMBERS, Member, Task
from metricfit.learning.blends._stages import has_stalled
from metricfit.learning.trees._target import Target
from metricfit.metrics import get
from metricfit.model._features import Features
from metricfit.model._scorers import Model
from metricfit.model._views import MAX_CELLS, Views

# Folds are trained until they hold out this many rows, and this many outside the commonest class.
_ENOUGH_ROWS, _ENOUGH_RARE_ROWS = 20_000, 1000
# A gain of less than this share of the first stage's loss counts as none.
_LEAST_GAIN = 5e-4


class _OutOfTime(Exception):
    pass


@dataclass
class Clock:
    """A deadline in the time of day, which other processes and machines share."""

    deadline: float

    def check(self, sooner: float = math.inf) -> None:
        if time.time() >= min(self.deadline, sooner):
            raise _OutOfTime


class Trained(NamedTuple):
    """A member's models at its best stage, their held-out scores, and the seconds to learn and to predict."""

    member: Member
    stage: int
    models: list[Model]
    scores: Floats
    seconds: float
    predict_seconds: float


class _Path(NamedTuple):
    """The held-out loss of each stage of one fold, and the function that makes its model."""

    losses: list[float]
    makers: list[Callable[[], Model]]
    seconds: float


def enough_folds(folds: list[Fold], codes: Ints) -> list[Fold]:
    """Return the first folds, since a large table needs only some of its rows held out."""
    n_rare = len(codes) - np.bincount(codes).max()
    share = max(_ENOUGH_ROWS / len(codes), _ENOUGH_RARE_ROWS / n_rare)
    return folds[: math.ceil(share * len(folds))]


def suited_members(features: Features, data: Training, has_codes: bool) -> list[Member]:
    """Return the members that suit a table of this size and kind, and the metric."""

    def suits(member: Member) -> bool:
        if features.n_rows > member.max_rows or (member.plays_game and data.metric.needs_groups):
            return False
        if member.view == "pairs":
            return has_codes
        if member.view in ("ratios", "differences"):
            return True
        return features.cells.size <= MAX_CELLS and (member.view == "additive" or features.cells.size > 0)

    return list(filter(suits, MEMBERS))


@dataclass(frozen=True)
class Trainer:
    features: Features
    views: Views
    data: Training
    folds: list[Fold]
    clock: Clock
    seed: int
    n_jobs: int | None

    def train(self, members: list[Member], verbose: int) -> list[Trained]:
        """Return the members whose folds all finished in time. The first always does: it is cut short instead."""
        n_folds, trained = len(self.folds), []
        with self._running(self._jobs(members)) as paths, count_progress(verbose, len(members) * n_folds) as tick:
            own: list[_Path | None] = []
            for number, path in enumerate(paths):
                own.append(tick(path))
                if len(own) == n_folds:
                    if all(own):
                        trained.append(self._settle(members[number // n_folds], list(filter(None, own))))
                    own = []
        return trained

    def refit(self, trained: list[Trained]) -> list[list[Model]]:
        """Return each member's model of all rows, at the stage that its folds chose; or, out of time, its folds'."""
        with self._running(delayed(_relearn)(one.member, self._task(one.member), one.stage) for one in trained) as done:
            models = list(done)
        if late := [one.member.name for one, model in zip(trained, models, strict=True) if model is None]:
            warn(f"time_limit left no time to train {listing(late)} on all rows, so the folds' models are used.")
        return [one.models if model is None else [model] for one, model in zip(trained, models, strict=True)]

    @contextmanager
    def _running(self, jobs: Iterator[Any]) -> Iterator[Iterator[Any]]:
        # LightGBM, numpy and the kernels release the GIL, so threads suffice, and they share the features.
        results = Parallel(self.n_jobs, prefer="threads", return_as="generator", batch_size=1)(jobs)
        try:
            yield results
        except BaseException:
            self.clock.deadline = 0.0  # after Ctrl-C, this ends the threads that are still at work
            with warnings.catch_warnings(action="ignore"):  # joblib's, that jobs were cancelled
                results.close()
            raise

    def _task(self, member: Member) -> Task:
        """Return the task of all rows. Weights are scaled to average 1, since penalties and leaves count rows."""
        X, rows = getattr(self.views, member.view)(self.features), self.data
        if rows.weights is not None:
            rows = replace(rows, weights=rows.weights / rows.weights.mean())
        if not member.plays_game:
            rows = replace(rows, metric=get("accuracy"), costs=None)
        smoothing = 1.0 if member.plays_game else math.inf
        categorical = np.flatnonzero(self.views.n_levels).tolist()
        return Task(X, rows, X[:1], smoothing, categorical, self.seed, 1, self.clock.check)

    def _jobs(self, members: list[Member]) -> Iterator[Any]:
        n_workers = effective_n_jobs(self.n_jobs)
        n_threads = max(1, min(n_workers, cpu_count()) // (len(members) * len(self.folds)))
        start, n_turns = time.time(), math.ceil(len(self.folds) / n_workers)
        for member in members:
            is_first = member is members[0]
            if not is_first and time.time() >= self.clock.deadline:
                return
            whole = self._task(member)
            for number, fold in enumerate(self.folds):
                task = replace(whole, seed=(self.seed + number) % 2**31, n_threads=n_threads)
                if is_first:  # its folds share out the time, so that each of them gets some
                    end = start + (number // n_workers + 1) / n_turns * (self.clock.deadline - start)
                    task = replace(task, check_time=partial(self.clock.check, end))
                yield delayed(_learn)(member, task, fold, is_first)

    def _settle(self, member: Member, paths: list[_Path]) -> Trained:
        """Keep the stage of least loss over all folds. One stage for all overfits less than one for each."""
        n_stages = max(len(path.losses) for path in paths)
        stage = int(np.argmin(sum(np.pad(path.losses, (0, n_stages - len(path.losses)), "edge") for path in paths)))
        models = [path.makers[min(stage, len(path.makers) - 1)]() for path in paths]
        start, view = time.perf_counter(), getattr(self.views, member.view)
        held_out = (view(self.features.of_rows(test)) for _, test in self.folds)
        scores = np.vstack([model.scores(X, 1) for model, X in zip(models, held_out, strict=True)])
        return Trained(member, stage, models, scores, sum(path.seconds for path in paths), time.perf_counter() - start)


def _learn(member: Member, whole: Task, fold: Fold, is_needed: bool) -> _Path | None:
    """Learn on one fold. If time runs out, give up, or keep what there is if the member ``is_needed``."""
    start = time.perf_counter()
    judge = Target(whole.rows.targets(fold[1]), whole.smoothing)
    losses: list[float] = []
    makers = []
    try:
        if not is_needed:
            whole.check_time()
        for scores, maker in member.learn(whole.of_fold(*fold)):
            losses.append(judge.problem.evaluate(judge.state, judge.problem.sign * scores, judge.y).loss)
            makers.append(maker)
            if has_stalled(losses, member.patience, _LEAST_GAIN * abs(losses[0])):
                break
    except _OutOfTime:
        if not is_needed:
            return None
    return _Path(losses, makers, time.perf_counter() - start)


def _relearn(member: Member, task: Task, stage: int) -> Model | None:
    try:
        task.check_time()
        return list(itertools.islice(member.learn(task), stage + 1))[-1].model()
    except _OutOfTime:
        return None
