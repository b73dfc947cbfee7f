"""Cross-validation of a model beside its rivals, for every kind of job."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from metricfit._caller import note
from metricfit._checks import Ints
from metricfit.decisions._constraints import shortfall
from metricfit.estimators._encoder import TableEncoder
from metricfit.learning._cross_fit import cross_fit
from metricfit.learning._folds import Fold
from metricfit.learning._progress import count_progress
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._shares import for_share
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import BaseJudge, Judgement
from metricfit.report._results import TextTable, results_table

OURS = "metricfit"
MAX_SHUFFLED_COLUMNS = 200


@dataclass(frozen=True)
class Dataset:
    """Rows to learn from or to answer: their cases, and the ``values`` of their columns as the ``encoder`` read them.

    Without an encoder, ``values`` holds one matrix of features, or nothing. The rows of a fold also know their
    ``numbers`` among all rows, and which ``share`` of all the weight they have.
    """

    cases: Cases
    values: Sequence[Any] = ()
    encoder: TableEncoder | None = None
    numbers: Any = None
    share: float = 1.0

    def split(self, train: Ints, test: Ints) -> tuple["Dataset", "Dataset"]:
        """Return both sides of a fold, with an encoder whose statistics are from the training rows alone."""
        training, held_out = self._take(train), self._take(test)
        encoder = None if self.encoder is None else self.encoder.fitted_to(training.values)
        return replace(training, encoder=encoder), replace(held_out, encoder=encoder)

    def _take(self, rows: Ints) -> "Dataset":
        cases = self.cases[rows]
        share = cases.counted.sum() / self.cases.counted.sum()
        return Dataset(cases, [column[rows] for column in self.values], self.encoder, rows, share)

    @cached_property
    def matrix(self) -> Any:
        """The features, as numbers."""
        return self.values[0] if self.encoder is None else self.encoder.matrix(self.values)

    @property
    def frame(self) -> Any:
        """The typed columns, for a model that makes its own features."""
        return self.values[0] if self.encoder is None else self.encoder.frame(self.values)

    def shuffled(self, seed: int) -> Iterator[tuple[str, "Dataset"]]:
        """Yield each column's name, and these rows with that column shuffled."""
        rng, values = np.random.default_rng([seed, self.numbers[0]]), self.values
        if self.encoder is not None and len(values) <= MAX_SHUFFLED_COLUMNS:
            for place, column in enumerate(self.encoder.columns_):
                changed = [*values[:place], rng.permutation(values[place]), *values[place + 1 :]]
                yield column.name, replace(self, values=changed)


# A contender learns from a fold's training rows, and returns what answers for other rows.
Answerer = Callable[[Dataset], Answers]
Contender = Callable[[Dataset], Answerer]


class Attempt(NamedTuple):
    """One contender on one fold: its answers, those with each column shuffled, and the seconds of its fit."""

    answers: Answers
    shuffled: dict[str, Answers]
    seconds: float


@dataclass(frozen=True)
class Validation:
    """Each contender's attempt on each of the ``folds``. ``judge`` has their held-out ``rows``, laid end to end.

    A model that is judged on its own folds has ``measured`` its importances already.
    """

    judge: BaseJudge
    folds: list[Fold]
    rows: Ints
    attempts: dict[str, list[Attempt]]
    measured: dict[str, float] | None = None

    def answers_of(self, name: str) -> Answers:
        return _pooled(self.judge.goal, [attempt.answers for attempt in self.attempts[name]])

    @cached_property
    def answers(self) -> Answers:
        """The model's answers for the held-out rows."""
        return self.answers_of(OURS)

    @cached_property
    def results(self) -> dict[str, Judgement]:
        rivals = {name: self.answers_of(name) for name in self.attempts if name != OURS}
        everyone = {OURS: self.answers} | self.judge.constant_rules() | rivals
        return {name: self.judge.result(answers) for name, answers in everyone.items()}

    @cached_property
    def importances(self) -> dict[str, float]:
        """How much worse the metric gets when each column is shuffled."""
        if self.measured is not None:
            return self.measured
        goal, attempts = self.judge.goal, self.attempts[OURS]
        shuffled = {name: _pooled(goal, [one.shuffled[name] for one in attempts]) for name in attempts[0].shuffled}
        return {name: goal.sign * (self.results[OURS].value - self.judge.value(own)) for name, own in shuffled.items()}

    def verdict(self) -> str:
        """Set the model against the rival that comes nearest to the constraints, and of those does best."""
        judge, goal, results = self.judge, self.judge.goal, self.results
        reports = {name: result.constraints for name, result in results.items()}
        # A rule that treats every row alike meets most bounds, but is no rival worth naming for that.
        rivals = [name for name in (self.attempts if goal.metric.constraints else results) if name != OURS]
        if not rivals:
            return ""
        best, *others = sorted(rivals, key=lambda name: (shortfall(reports[name]), -goal.sign * results[name].value))
        lead, resampled = judge.lead(results[OURS], results[best])
        defined = resampled[np.isfinite(resampled)]
        if not np.isfinite(lead) or len(defined) < 2:
            return ""
        text = verdict(goal, lead, defined.std(), best, reports)
        if higher := [name for name in others if judge.lead(results[name], results[best])[0] > 0]:
            text += (
                f" Another rival ({higher[0]}) reaches {goal.shown(results[higher[0]].value)}, but misses a constraint."
            )
        return text

    def table(self) -> TextTable:
        judge, n_folds = self.judge, len(self.folds)
        title = f"{len(self.rows)} {'held-out' if judge.cases.times is None else 'later'} {judge.unit}"
        if n_folds > 1:
            title += f", {n_folds} folds"
        footnote = self.verdict()
        if judge.share < 0.999 and for_share(judge.goal.metric, judge.share) != judge.goal.metric:
            footnote += f" Counts are scaled up from these {judge.unit} to the whole file."
        return results_table(title, judge, self.results, footnote.strip())


def verdict(goal: Goal, lead: float, error: float, rival: str, reports: Mapping[str, list[ConstraintReport]]) -> str:
    """Say how the model's lead over a rival compares with its paired standard error."""
    side, leader, other = ("ahead of", OURS, rival) if lead >= 0 else ("behind", rival, OURS)
    text = f"metricfit is {goal.shown(abs(lead))} ± {goal.shown(error)} {side} the best rival ({rival})"
    if not abs(lead) > 2 * error:
        return f"{text}, which is within noise."
    if shortfall(reports[leader]) > shortfall(reports[other]):
        return f"{text}, but the leader falls further short of the constraints, so there is no winner."
    return f"{text}."


def validate(
    contenders: Mapping[str, Contender],
    rows: Dataset,
    judge: BaseJudge,
    folds: Sequence[Fold],
    *,
    explains: bool = False,
    forgiving: bool = False,
    verbose: int = 0,
) -> Validation | None:
    """Fit every contender afresh in each fold, the encoder too. The model is the contender named ``OURS``.

    ``explains`` asks for the importances. With ``forgiving``, a fold that the model refuses is left out, and so is a
    rival that refuses one of the others. The result is None if no fold is left.
    """

    def attempt(name: str, training: Dataset, held_out: Dataset) -> Attempt | ValueError:
        try:
            start = time.perf_counter()
            answer = contenders[name](training)
            seconds = time.perf_counter() - start
            variants = held_out.shuffled(judge.seed) if explains and name == OURS else ()
            return Attempt(answer(held_out), {column: answer(own) for column, own in variants}, seconds)
        except ValueError as error:
            if forgiving:
                return error
            raise

    def run(tick: Callable[[Any], Any], train: Ints, test: Ints) -> dict[str, Any]:
        training, held_out = rows.split(train, test)
        return {name: tick(attempt(name, training, held_out)) for name in contenders}

    # A lone fold leaves the threads to the folds within its own fit.
    with count_progress(verbose, len(folds) * len(contenders), "Comparing") as tick:
        by_fold = cross_fit(partial(run, tick), folds, 1 if len(folds) == 1 else None, workers="shared memory")
    kept = [number for number, fold in enumerate(by_fold) if isinstance(fold[OURS], Attempt)]
    if failed := [fold[OURS] for fold in by_fold if isinstance(fold[OURS], ValueError)]:
        note(f"{len(failed)} of {len(folds)} folds are left out, since their rows could not be fitted: {failed[0]}")
    if not kept:
        return None
    attempts = {name: [by_fold[number][name] for number in kept] for name in contenders}
    for name in contenders:
        if failed := [one for one in attempts[name] if isinstance(one, ValueError)]:
            note(f"The rival '{name}' is left out, since a fold's rows could not be fitted: {failed[0]}")
            del attempts[name]
    tested = np.concatenate([folds[number][1] for number in kept])
    return Validation(judge[tested], [folds[number] for number in kept], tested, attempts)


def _pooled(goal: Goal, pieces: Sequence[Answers]) -> Answers:
    """Join the folds, whose scores differ in scale: a ranking by percentile, and others with 0 as the threshold."""
    if goal.metric.takes_scores and not goal.metric.takes_probabilities:
        pieces = [one._replace(scores=(rankdata(one.scores, axis=0) - 0.5) / len(one.actions)) for one in pieces]
    else:
        pieces = [
            one if one.scores is None else one._replace(scores=one.scores / (one.scores.std() or 1)) for one in pieces
        ]
    return Answers.joined(pieces)
