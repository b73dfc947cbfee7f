"""Permutation importance: how much more held-out rows cost once a column is taken from other rows."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from metricfit._checks import Floats
from metricfit.games.outcome._rows import Rows
from metricfit.games.outcome._survey import survey
from metricfit.learning._folds import Fold
from metricfit.learning.blends._importances import _mixed
from metricfit.learning.forecasts._rounds import Regression
from metricfit.metrics._decision_cost import as_decision_cost
from metricfit.model._features import Features, Sources
from metricfit.model.forecasts._inputs import ForecastInputs

_MAX_COLUMNS = 100
_MIN_ROWS = 50


def importances(
    fit: Regression, rows: Rows, inputs: ForecastInputs, folds: list[Fold], n_columns: int, n_predictions: float
) -> Floats:
    """Of a wide table, only the columns that vary most with the outcome are tried. Each row keeps its own prices."""
    policy = fit.policy
    if policy.of_curves and policy.cost.degree("outcome") <= 1:  # a row alone would go as far as it may
        rows = replace(rows, cost=as_decision_cost("squared"))
        policy = replace(policy, cost=rows.cost, survey=survey(rows))
    cells, words = inputs.reader.table.sources()
    centred = rows.outcome - rows.outcome.mean()
    links = np.append(centred @ np.nan_to_num(inputs.features.cells[:, : len(cells)]), centred @ inputs.features.words)
    columns = np.argsort(-np.bincount(np.append(cells, words), np.abs(links), n_columns), kind="stable")[:_MAX_COLUMNS]
    sources = Sources(np.pad(cells, (0, len(inputs.reader.outside)), constant_values=-1), words)
    random, size = np.random.default_rng(0), int(max(_MIN_ROWS, n_predictions / len(columns)) / len(folds)) + 1
    costs, samples = [], [random.permutation(test)[:size] for _, test in folds]
    for fold, sample in enumerate(samples):
        own, donors = (inputs.features.of_rows(at) for at in (sample, random.integers(len(rows), size=len(sample))))
        copies = [own, *(_mixed(own, donors, sources, column) for column in columns)]
        stacked = Features(
            np.vstack([one.cells for one in copies]), sparse.vstack([one.words for one in copies], "csr")
        )
        repeated = rows[np.tile(sample, len(copies))]
        scores = fit.scorer_of(fold).of_inputs(replace(inputs, features=stacked, context=repeated.context))
        costs.append(repeated.costs(policy.actions(scores, repeated.context)).reshape(len(copies), -1))
    judged, lost = rows[np.concatenate(samples)], np.zeros(n_columns)
    values = rows.cost.sign * rows.cost.reported(judged.mean(np.hstack(costs).T), judged.outcome, judged.weights)
    lost[columns] = values[0] - values[1:]
    return lost
