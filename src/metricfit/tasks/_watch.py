"""What ``predict`` does beside predicting: it gives reasons, refuses a broken file, and notes one that has drifted."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._caller import note
from metricfit._checks import Array, Floats, listing
from metricfit.estimators._watching import Inspection
from metricfit.model._raw_rows import joined, take
from metricfit.model.schema._cells import match_name, written
from metricfit.tasks._task import CommandOptions

_SAMPLE = 10_000


def watched(saved: Any) -> Any:
    """Return the model that takes a saved one's raw columns."""
    return saved[1]._behind(saved[0]) if isinstance(saved, Pipeline) else saved


class Watch:
    """It keeps a random sample of a file's pieces, so that a sorted file is judged as a whole."""

    def __init__(self, saved: Any, options: CommandOptions) -> None:
        self.model, self.options = watched(saved), options
        if options.reasons:
            self.model._own_profile("--reasons")
        if outputs := getattr(self.model, "_outputs", None):
            self.model = outputs.first_trained._behind(self.model._encoder)
        self.is_active = bool(self.model._profile and self.model._profile.kinds)
        self.pieces: list[Any] = []
        self.keys, self.rng = np.empty(0), np.random.default_rng(0)

    def see(self, X: Any, table: pd.DataFrame, towards: Any = None, names: Any = None, **told: Any) -> dict[str, Array]:
        """Note a piece of the file, and return the columns of ``--reasons``.

        ``towards`` is 1 for a row whose action goes with a high score, -1 for a low one, and 0 to follow its own score.
        ``names`` are the table's for the model's columns, if those are unnamed.
        """
        if self.is_active:
            rows = self.model._read(X)
            keys = np.append(self.keys, self.rng.random(len(table)))
            kept = np.flatnonzero(keys <= np.partition(keys, last := min(_SAMPLE, len(keys)) - 1)[last])
            old, new = np.split(kept, [kept.searchsorted(len(self.keys))])
            self.pieces = [joined([*(take(piece, old) for piece in self.pieces), take(rows, new - len(self.keys))])]
            self.keys = keys[kept]
        if not self.options.reasons:
            return {}
        reasons = self.model.explain(X, **told).iloc[:, :-1]
        own = np.sign(reasons.sum(axis=1).to_numpy())
        signs = own if towards is None else np.where(towards == 0, own, towards)
        names = reasons.columns if names is None else names
        return _strongest(reasons.to_numpy() * signs[:, None], list(names), table, self.options.reasons)

    def finish(self) -> None:
        if not self.pieces:
            return
        survey, path = Inspection(self.model, self.pieces[0]), self.options.data
        if survey.faults and not self.options.force:
            raise ValueError(
                f"{path} looks broken: {survey.faults_in_words}. Correct the file, or pass --force to predict anyway."
            )
        if survey.faults:
            note(f"{path} looks broken, so these answers may be wrong: {survey.faults_in_words}.")
        elif survey.moved:
            promise = "the constraints" if self.model._metric.constraints else "the score of the fit"
            note(
                f"The rows differ from those of training in {listing(survey.moved, 3)}, so {promise} may not hold; "
                "run `metricfit check`."
            )


def _strongest(pushes: Floats, names: list[str], table: pd.DataFrame, n_reasons: int) -> dict[str, Array]:
    """Name the columns that push each row most, with their cells. One that does not push is no reason."""
    if n_reasons > len(names):
        raise ValueError(f"--reasons is {n_reasons}, but the model has {len(names)} column(s); ask for fewer.")
    columns: dict[str, Array] = {}
    labels = np.array(names, object)
    for rank, places in enumerate(np.argsort(-pushes, axis=1, kind="stable")[:, :n_reasons].T, 1):
        places = np.where(pushes[np.arange(len(places)), places] > 1e-12, places, -1)
        cells = np.full(len(places), "", object)
        for place in np.unique(places[places >= 0]):
            if name := match_name(names[place], table.columns):
                cells[places == place] = table[name][places == place].map(written)
        columns |= {f"reason_{rank}": np.where(places < 0, "", labels[places]), f"value_{rank}": cells}
    return columns


def note_if_trained_on(saved: Any, X: Any, path: str) -> None:
    model = watched(saved)
    if model._profile and model._profile.kinds and Inspection(model, model._read(X)).is_of_training:
        note(f"{path} holds the rows of training, so this result flatters the model; `metricfit fit` shows a fair one.")
