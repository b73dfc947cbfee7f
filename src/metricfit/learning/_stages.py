"""Learning in stages, as both automatic models do.

A member yields ever richer models with their held-out scores: more rounds, more epochs, or a lighter penalty. It does
so on every fold, in parallel and against the clock, and is then cut back to one stage for all its folds.
"""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count, effective_n_jobs

from metricfit._checks import Floats, Ints, Matrix
from metricfit.games.outcome._rows import first_least
from metricfit.learning._cross_fit import Workers, results
from metricfit.learning._folds import Fold
from metricfit.learning._progress import count_progress
from metricfit.model._scorers import MemberModel
from metricfit.model._views import View, Viewed, Views

# However little time is left, a fold has this many seconds of the processor for its first stage.
_GRACE = 0.1


@dataclass(frozen=True)
class Lesson:
    """Rows to learn from and rows to score, in one view. In the last fit, only the ``final_stage`` is wanted.

    The ``target`` is what is to be learnt of the first rows. A member calls ``check_time`` between its steps, which
    raises once it must give up.
    """

    X: Matrix
    target: Any
    held_out: Matrix
    views: Views
    seed: int
    n_threads: int
    check_time: Callable[[], None]
    final_stage: int | None

    @property
    def signs(self) -> Ints:
        return self.views.signs


class Stage(NamedTuple):
    """A model's held-out scores, a function that makes it, and its relative duality gap if a convex solver gave one."""

    scores: Floats
    model: Callable[[], MemberModel]
    gap: float | None = None

    @classmethod
    def of(cls, model: MemberModel, lesson: Lesson, gap: float | None = None) -> "Stage":
        return cls(model.scores(lesson.held_out), partial(copy.copy, model), gap)


class Member(NamedTuple):
    """Learning stops after ``patience`` stages with no gain.

    With a ``margin``, the last stage is kept unless another is better by that many paired standard errors.
    """

    name: str
    view: View
    learn: Callable[[Lesson], Iterator[Stage]]
    patience: int
    margin: float = 0.0


# Returns a member's target of some rows, in the fold of a given number or, for None, in the last fit on all rows.
# A target has ``weights`` and ``losses(scores)``, whose product judges a stage.
Targets = Callable[[Member, int | None, Ints], Any]


class Trained(NamedTuple):
    """A member's models at its best stage, their held-out scores, and the seconds to learn and to predict."""

    member: Member
    stage: int
    models: list[MemberModel]
    scores: Floats
    seconds: float
    predict_seconds: float


Chooser = Callable[[list[Trained]], list[Member]]


class _OutOfTime(Exception):
    pass


@dataclass
class Clock:
    """A deadline in the time of day, which other processes and machines share.

    Every member after the first brings it forward by ``seconds_to_blend``, which its scores will need afterwards.
    """

    deadline: float = math.inf
    seconds_to_blend: float = 0.0

    def check(self, sooner: float = math.inf) -> None:
        if time.time() >= min(self.deadline, sooner):
            raise _OutOfTime


class _Job(NamedTuple):
    """A member on one fold of the view ``X``. Rows are copied and targets made by the worker, which may be remote."""

    member: Member
    X: Matrix
    fold: Fold
    target: Callable[[Ints], Any]
    views: Views
    seed: int
    n_threads: int
    clock: Clock

    def stages(self, check_time: Callable[[], None], final_stage: int | None = None) -> Iterator[Stage]:
        train, test = self.fold
        rows = self.X[train], self.target(train), self.X[test], self.views
        return self.member.learn(Lesson(*rows, self.seed, self.n_threads, check_time, final_stage))


class _Turn(NamedTuple):
    """A fold's share of the time, for the member that a model cannot do without: when it ends, and how long it is."""

    end: float
    seconds: float


class _Path(NamedTuple):
    """For each stage of one fold: the held-out losses, and the function that makes its model."""

    losses: list[Floats]
    makers: list[Callable[[], MemberModel]]
    seconds: float


@dataclass(frozen=True)
class Trainer:
    """``least_gain`` says, of a fold's losses so far, how small a gain counts as none.

    With ``max_rows``, each model learns from a sample of its rows, and is judged on one.
    """

    rows: Viewed
    folds: list[Fold]
    least_gain: Callable[[list[Floats]], float]
    seed: int
    n_jobs: int | None
    clock: Clock = field(default_factory=Clock)
    max_rows: int | None = None
    workers: Workers = "threads"

    def train(
        self, members: Sequence[Member], targets: Targets, verbose: int = 0, choose: Chooser | None = None
    ) -> list[Trained]:
        """Return the members whose folds all finished in time. The first always does: it is cut short instead.

        If given, ``choose`` sees every member on the first fold, and only those that it returns go on.
        """
        numbers, begun = range(len(self.folds)), dict[str, list[_Path]]()

        def begin(member: Member, paths: list[_Path]) -> Trained:
            begun[member.name] = paths
            return self._settle(member, paths)

        def finish(member: Member, paths: list[_Path]) -> Trained:
            return self._settle(member, begun.pop(member.name, []) + paths)

        with count_progress(verbose, len(members) * len(numbers)) as tick:
            if choose:
                members, numbers = choose(self._train(members, targets, numbers[:1], tick, begin)), numbers[1:]
            return self._train(members, targets, numbers, tick, finish)

    def _train(
        self,
        members: Sequence[Member],
        targets: Targets,
        numbers: range,
        tick: Callable[[Any], Any],
        settle: Callable[[Member, list[_Path]], Trained],
    ) -> list[Trained]:
        trained = []
        with self._running(_learn, self._jobs(members, targets, numbers)) as paths:
            for member in members:
                own = [path for path in map(tick, islice(paths, len(numbers))) if path]
                if len(own) == len(numbers):
                    trained.append(settle(member, own))
        return trained

    def refit(self, trained: Sequence[Trained], targets: Targets, on: Fold | None = None) -> list[Stage | None]:
        """Return each member on all rows or on a new fold, at the stage that its folds chose. None is out of time."""
        fold = on or (np.arange(len(self.rows)), np.arange(1))
        jobs = ((self._job(one.member, self.rows.view(one.member.view), fold, targets), one.stage) for one in trained)
        with self._running(_relearn, jobs) as stages:
            return list(stages)

    @contextmanager
    def _running(self, function: Callable[..., Any], jobs: Iterator[tuple[Any, ...]]) -> Iterator[Iterator[Any]]:
        # LightGBM, numpy and the kernels release the GIL, so threads suffice, and they share the features.
        with closing(results(function, jobs, self.n_jobs, self.workers)) as done:
            try:
                yield done
                next(done, None)  # lets joblib finish, where closing would abort its workers
            except BaseException:
                self.clock.deadline = 0.0  # after Ctrl-C, this ends the threads that are still at work
                raise

    def _sample(self, rows: Ints) -> Ints:
        if self.max_rows is None or len(rows) <= self.max_rows:
            return rows
        return np.sort(np.random.default_rng(self.seed).choice(rows, self.max_rows, replace=False))

    def _job(self, member: Member, X: Matrix, fold: Fold, targets: Targets, number: int | None = None) -> _Job:
        fold, target = (self._sample(fold[0]), self._sample(fold[1])), partial(targets, member, number)
        return _Job(member, X, fold, target, self.rows.views, (self.seed + (number or 0)) % 2**31, 1, self.clock)

    def _jobs(self, members: Sequence[Member], targets: Targets, numbers: range) -> Iterator[tuple[Any, ...]]:
        n_workers = effective_n_jobs(self.n_jobs)
        n_threads = max(1, min(n_workers, cpu_count()) // (len(members) * len(numbers)))
        start, n_turns = time.time(), math.ceil(len(numbers) / n_workers)
        seconds = (self.clock.deadline - start) / n_turns
        for member in members:
            is_needed = member is members[0]
            if not is_needed:
                self.clock.deadline -= self.clock.seconds_to_blend
                if time.time() >= self.clock.deadline:
                    return
            X = self.rows.view(member.view)
            for place, number in enumerate(numbers):
                fold = self.folds[number]
                turn = _Turn(start + (place // n_workers + 1) * seconds, seconds) if is_needed else None
                yield self._job(member, X, fold, targets, number)._replace(n_threads=n_threads), self.least_gain, turn

    def _settle(self, member: Member, paths: list[_Path]) -> Trained:
        stage = _best_stage(paths, member.margin)
        models = [path.makers[min(stage, len(path.makers) - 1)]() for path in paths]
        start = time.perf_counter()
        held_out = (self.rows[test].view(member.view) for _, test in self.folds[: len(paths)])
        scores = np.vstack([model.scores(X) for model, X in zip(models, held_out, strict=True)])
        return Trained(member, stage, models, scores, sum(path.seconds for path in paths), time.perf_counter() - start)


def _learn(job: _Job, least_gain: Callable[[list[Floats]], float], turn: _Turn | None) -> _Path | None:
    """Learn on one fold. If time runs out, give up; but a member with a ``turn`` keeps what it has, or refuses."""
    path, start, ticks = _Path([], [], 0.0), time.perf_counter(), []

    def check_time() -> None:
        if turn is None or path.losses:
            return job.clock.check(turn.end if turn else math.inf)
        # Only this thread's work counts, and not its first step, which may compile.
        ticks.append(time.thread_time())
        if ticks[-1] - ticks[0] > max(turn.seconds, _GRACE):
            raise ValueError(
                f"time_limit leaves each fold {max(turn.seconds, 0):.2g} seconds, in which the {job.member.name} "
                "cannot even make a start; raise it, or use more n_jobs, or fewer folds, rows or classes."
            )

    try:
        if turn is None:
            check_time()
        judge = job.target(job.fold[1])
        for scores, maker, _ in job.stages(check_time):
            path.losses.append(judge.weights * judge.losses(scores))
            path.makers.append(maker)
            if _has_stalled(path.losses, job.member.patience, least_gain(path.losses)):
                break
    except _OutOfTime:
        if turn is None:
            return None
    return path._replace(seconds=time.perf_counter() - start)


def _relearn(job: _Job, number: int) -> Stage | None:
    try:
        job.clock.check()
        *_, stage = islice(job.stages(job.clock.check, number), number + 1)
    except _OutOfTime:
        return None
    return stage


def _has_stalled(losses: list[Floats], patience: int, least_gain: float) -> bool:
    totals = [own.sum() for own in losses]
    return len(totals) > patience and min(totals[:-patience]) - min(totals[-patience:]) <= least_gain


def _best_stage(paths: list[_Path], margin: float) -> int:
    """Return the stage of least loss over all folds, which overfits less than a stage for each."""

    def losses(stage: int) -> Floats:
        return np.concatenate([path.losses[min(stage, len(path.losses) - 1)] for path in paths])

    last = max(len(path.losses) for path in paths) - 1
    best = int(first_least(np.array([losses(stage).sum() for stage in range(last + 1)])))
    leads = losses(last) - losses(best)
    return last if margin and not leads.mean() > margin * leads.std() / np.sqrt(len(leads)) else best
