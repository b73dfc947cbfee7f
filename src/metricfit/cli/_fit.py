"""``metricfit fit``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from metricfit._model_files import save
from metricfit.cli._messages import note, note_none_held_out, print_table, verbosity
from metricfit.cli._output import check_output
from metricfit.cli._task import read_task
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._priced import PricedPipeline
from metricfit.estimators.classifier._search import MetricClassifierCV
from metricfit.report._holdout import held_out_results, held_out_rows, results_table
from metricfit.report._models import is_small, new_model
from metricfit.tables._read import ReadOptions

_MIN_HELD_OUT = 5


def run_fit(
    data: str,
    target: str,
    output: str,
    metric: str | None = None,
    costs: str | None = None,
    positive: str | None = None,
    levels: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    model: str = "linear",
    C: float | None = None,
    smoothing: float | None = None,
    gamma: float | None = None,
    search: bool | None = None,
    confidence: float | None = None,
    seed: int = 0,
    **reading: Any,
) -> None:
    check_output(output, data, costs)
    if gamma is not None and model == "linear":
        raise ValueError("--gamma is for a kernel; pass --model rbf or --model poly with it.")
    if model == "boosted" and (C is not None or gamma is not None or search is not None):
        raise ValueError("-C, --gamma and --search do not apply to --model boosted; leave them out.")
    given: dict[str, Any] = {"C": C, "smoothing": smoothing, "gamma": gamma}
    chosen = {name: value for name, value in given.items() if value is not None}
    MetricClassifier(confidence=confidence, **chosen)._check_parameters()

    task = read_task(data, target, metric, costs, positive, levels, drop, keep, ReadOptions(**reading))
    features, y = task.encoder.transform(task.table), task.y
    if search is None:
        search = is_small(features.shape, np.unique(y, return_counts=True)[1], model)
    classifier = new_model(model, search, **{name: [value] for name, value in chosen.items()})
    classifier.set_params(metric=task.metric, pos_label=task.pos_label, confidence=confidence, random_state=seed)
    classifier.set_params(verbose=verbosity()).fit(features, y, costs=task.costs)
    if isinstance(classifier, MetricClassifierCV):
        found = (f"{name} {v if isinstance(v, str) else format(v, 'g')}" for name, v in classifier.best_params_.items())
        note(f"Cross-validation chose {', '.join(found)}; --no-search skips that.")

    steps = [("encode", task.encoder), ("classify", classifier)]
    pipeline = Pipeline(steps) if task.priced is None else PricedPipeline(steps, columns=task.priced)
    test = held_out_rows(y, seed)
    if len(np.unique(y[test])) < 2 or len(test) < _MIN_HELD_OUT:
        note_none_held_out("rows")
    else:
        results = held_out_results(pipeline, task.table, y, test)
        print_table(*results_table(f"{len(test)} held-out rows", classifier._metric, results))
        note("These scores come from one split, so small differences are noise; `metricfit compare` tells how small.")
    if classifier.constraints_ and confidence is None:
        note("A constraint just met in training is often missed on new rows; --confidence 0.9 adds a margin.")
    classifier.verbose = 0
    save(pipeline, output)
    note(f"Saved {output}, fitted on all {len(y)} rows.")
