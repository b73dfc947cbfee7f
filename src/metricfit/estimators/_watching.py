"""What a table model does after launch: it gives reasons, and compares new rows with those of its training."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from metricfit._caller import command_line, in_terms
from metricfit._checks import Array, Floats, Ints, check_aligned, listing
from metricfit._warnings import warn
from metricfit.decisions._broken import broken_columns, may_be_broken
from metricfit.decisions._drift import Shifts
from metricfit.estimators._encoder import read_outside, read_rows, with_context
from metricfit.estimators._stored import Stored
from metricfit.model._profile import MOST_COLUMNS, Profile, sample_places
from metricfit.model._raw_rows import take
from metricfit.model._reasons import Score, column_orders, shapley_values
from metricfit.model.schema._cells import as_table
from metricfit.model.schema._schema import Columns, read_and_tell

Verdict = Literal["unchanged", "base rate", "columns moved", "broken", "too few rows"]
# With fewer rows, finding no change says little.
_ENOUGH_ROWS = 100
_MOST_REASONS = 200_000_000


@dataclass(frozen=True, eq=False)
class Check:
    """How some rows compare with those of training.

    Attributes
    ----------
    verdict : {"unchanged", "base rate", "columns moved", "broken", "too few rows"}
    columns : DataFrame
        For each raw column: whether it ``moved``, its ``shift`` (the share of rows that changed bins), the ``p_value``
        of that over all columns, and its ``fault`` if it is broken, or else "".
    estimate : float or None
        The model's metric on these rows: measured if they have labels, and else expected from their probabilities.
    constraints : list of dict
        Each constraint's text, ``"value"`` and ``"bound"``. Where the value is only an estimate, ``"met"`` is None.
    prevalence : float, dict or None
        The share of the positive class or, among many, of each: measured or likely.
    calibration_fits : bool or None
        With labels, whether the probabilities still hold.
    """

    verdict: Verdict
    columns: pd.DataFrame
    estimate: float | None
    constraints: list[dict[str, Any]]
    prevalence: Any = None
    calibration_fits: bool | None = None


class Inspection:
    """A sample of a model's new ``rows`` of raw columns, set against its profile."""

    def __init__(self, model: "Watched", rows: Any) -> None:
        self.model, self.profile, self.n_rows = model, model._own_profile("check"), rows.shape[0]
        if not self.profile.kinds:
            raise ValueError(
                f"This model has over {MOST_COLUMNS:,} columns, so it kept no counts to compare rows with."
            )
        self.rows = take(rows, sample_places(*rows.shape))
        self.names = model._raw_names(rows)
        self.counts = self.profile.count(self.rows)[0]
        self.shifts = Shifts(self.profile, self.counts)

    @cached_property
    def faults(self) -> dict[Any, str]:
        scores_of = self.model._unwatched()._scores_of
        prices = [place for place, name in enumerate(self.names) if name in self.model._metric.columns]
        faults = broken_columns(self.profile, self.rows, self.counts, self.shifts.moved, scores_of, prices)
        return {self.names[place]: fault for place, fault in faults.items()}

    @property
    def faults_in_words(self) -> str:
        return "; ".join(f"{name!r} {fault}" for name, fault in list(self.faults.items())[:5])

    @property
    def moved(self) -> list[Any]:
        """The columns that have moved, furthest first."""
        return [self.names[place] for place in np.argsort(-self.shifts.distances) if self.shifts.moved[place]]

    @property
    def is_of_training(self) -> bool:
        return self.n_rows == self.profile.n_rows and np.array_equal(self.counts, self.profile.counts.sum(axis=0))

    def columns(self) -> pd.DataFrame:
        faults = np.array([self.faults.get(name, "") for name in self.names], object)
        columns = {"moved": self.shifts.moved | (faults != ""), "shift": self.shifts.distances}
        return pd.DataFrame(
            columns | {"p_value": self.shifts.p_values, "fault": faults}, pd.Index(self.names, name="column")
        )

    def verdict(self, has_new_base_rate: bool = False) -> Verdict:
        if self.faults:
            return "broken"
        if has_new_base_rate:
            return "base rate"
        return "columns moved" if self.moved else "too few rows" if self.n_rows < _ENOUGH_ROWS else "unchanged"


class Watched(Stored):
    """An estimator that keeps a profile of its raw columns. Behind an encoder, those are the encoder's."""

    _profile: Profile | None = None
    # Only a passing copy has one: see ``_behind``.
    _encoder: ClassVar[Any] = None

    def _raw(self, X: Any) -> Any:
        """Return X as rows of raw columns."""
        raise NotImplementedError

    def _scores_of(self, rows: Any) -> Floats:
        """Return a row of scores for each row of raw columns."""
        raise NotImplementedError

    def _behind(self, encoder: Any) -> Self:
        """Return a copy that takes the raw columns of a table whose features an encoder makes."""
        twin = copy.copy(self)
        twin.__dict__["_encoder"] = encoder
        return twin

    def _unwatched(self) -> Self:
        """Return a copy for rows that are made up, of which it must not warn."""
        twin = copy.copy(self)
        twin._profile = None
        return twin

    def _read(self, X: Any) -> Any:
        if self._encoder is None:
            return self._raw(X)
        return X if isinstance(X, Columns) else read_and_tell(self._encoder.schema_, X)

    def _keep_profile(self, X: Any, codes_of: Any = None, n_classes: int = 1, weights: Any = None) -> None:
        """Describe a sample of the training rows that have any weight. ``codes_of`` gives some rows' classes."""
        X = X if isinstance(X, Columns) else as_table(X)
        if sparse.issparse(X):
            X = X.tocsr()
        elif not isinstance(X, Columns | pd.DataFrame):
            X = np.asarray(X)
        places = sample_places(*X.shape)
        weights = np.asarray(weights)
        if weights.ndim and (counted := weights.ravel()[places] > 0).any():
            places = places[counted]
        with command_line(lambda _: None):  # the fit has said what there is to say of these rows
            rows = take(X, places) if isinstance(X, Columns) else self._read(take(X, places))
        self._profile = Profile.of(rows, X.shape[0], codes_of and codes_of(places), n_classes)

    def _own_profile(self, method: str) -> Profile:
        check_is_fitted(self)
        if self._profile is None:
            raise ValueError(
                f"This model has no profile of its training columns, which {method} needs; fit it again. Earlier "
                "releases kept none"
                + in_terms(
                    command=".",
                    python=", nor does a fit in pieces, on Dask, on anything "
                    "but a table, or on precomputed scores or kernels.",
                )
            )
        if self._profile.has_schema and self._encoder is None and getattr(self, "_schema", None) is None:
            raise ValueError(f"This model is the last step of a pipeline; call {method} on the whole of it.")
        return self._profile

    def _raw_names(self, rows: Any) -> list[Any]:
        if isinstance(rows, Columns | pd.DataFrame):
            return list(rows.by_name if isinstance(rows, Columns) else rows.columns)
        return list(getattr(self, "feature_names_in_", (f"x{place}" for place in range(rows.shape[1]))))

    def _warn_if_broken(self, rows: Any) -> None:
        """The command line looks at a whole file itself, and refuses it."""
        profile = self._profile
        if profile is None or profile.has_schema != isinstance(rows, Columns) or in_terms(python="", command="done"):
            return
        if may_be_broken(profile, rows) and (survey := Inspection(self, rows)).faults:
            warn(f"X looks broken, so these answers may be wrong: {survey.faults_in_words}. Correct it, or fit again.")

    def _explained(self, X: Any, rows: Any, score: Score, is_additive: bool = False) -> pd.DataFrame:
        typical = self._own_profile("explain").typical
        if rows.shape[0] * rows.shape[1] > _MOST_REASONS:
            raise ValueError(
                f"X has shape {rows.shape}; explain at most {_MOST_REASONS // rows.shape[1]} rows at once."
            )
        values, bases = shapley_values(score, rows, typical, column_orders(rows.shape[1], is_additive))
        reasons = pd.DataFrame(values, X.index if isinstance(X, pd.DataFrame) else None, self._raw_names(rows))
        if isinstance(rows, Columns):  # a column that is left out counts for nothing
            reasons = reasons.reindex(columns=list(rows.schema.names), fill_value=0.0)
        name = "base"
        while name in reasons:
            name += "_"
        return pd.concat([reasons, pd.Series(bases, reasons.index, name=name)], axis=1)


class WatchedForecast(Watched):
    """A subclass has a ``_schema``, and a ``predict`` and a ``score`` that take a ``context``."""

    def _raw(self, X: Any) -> Any:
        return read_rows(self, self._schema, X)

    def _actions_of(self, rows: Any, outside: dict[str, Array]) -> Floats:
        """Of the columns that the cost names, those that are features count as they are in these rows."""
        own = rows.by_name if isinstance(rows, Columns) else {}
        context = {name: np.nan_to_num(own.get(name, cells)) for name, cells in outside.items()}
        if self._metric.planning.needs_solving:  # an action would depend on the other rows
            return self._forecasts(rows, context or None)
        return self._metric.open_actions.as_numbers(self.predict(rows, context or None), "actions")

    def _scores_of(self, rows: Any) -> Floats:
        return self._actions_of(rows, dict.fromkeys(self._metric.columns, np.ones(rows.shape[0])))[:, None]

    def explain(self, X: ArrayLike, context: Any = None) -> pd.DataFrame:
        """Return how much each raw column adds to each row's action, against a typical row of training.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        context : DataFrame or dict, optional
            As in :meth:`fit`.

        Returns
        -------
        DataFrame of shape (n_samples, n_features + 1)
            Shapley values, and last ``base``, the action for the typical row. A row adds up to ``predict`` or, if the
            cost has constraints, to its forecast of the outcome.
        """
        self._own_profile("explain")
        check_aligned(X, context=context)
        rows, twin = self._read(with_context(X, self._metric, context)), self._unwatched()
        outside = read_outside(self._metric, self._schema, X, context, rows.shape[0])

        def score(mixed: Any, places: Ints) -> Floats:
            return twin._actions_of(mixed, {name: cells[places] for name, cells in outside.items()})

        return self._explained(X, rows, score)

    def check(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None, context: Any = None) -> Check:
        """Compare new rows with those of training.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
            The outcomes, if they are known.
        sample_weight : array-like of shape (n_samples,), optional
        context : DataFrame or dict, optional
            As in :meth:`fit`.

        Returns
        -------
        Check
            Its ``verdict``, and the ``columns`` that moved. ``estimate`` is the mean cost or gain, or None without y.
        """
        self._own_profile("check")
        refuse_unused(y, sample_weight=sample_weight)
        survey = Inspection(self, self._read(with_context(X, self._metric, context)))
        value = None if y is None else self._metric.sign * self._unwatched().score(X, y, sample_weight, context)
        return Check(survey.verdict(), survey.columns(), value, [])


def refuse_unused(y: Any, **arguments: Any) -> None:
    if y is None and (names := [name for name, value in arguments.items() if value is not None]):
        raise ValueError(f"{listing(names)} has no effect without y; pass the labels too, or leave it out.")
