"""AutoGluon's side of ``auto.py``. Run it in an environment of its own; it skips what it has already kept.

    python -m venv autogluon && autogluon/bin/pip install autogluon.tabular lightgbm xgboost catboost
    autogluon/bin/python benchmarks/_autogluon.py PART [TABLE ...]

PART is ``large``, with ten minutes for each table, or the seed of a split of the small tables, with no limit.
"""

import sys
import tempfile
import time

import numpy as np
from _tables import LARGE, TWO_CLASS, features, kept_path, read, split_large, split_rows
from autogluon.core.metrics import make_scorer
from autogluon.tabular import TabularPredictor
from sklearn.metrics import fbeta_score

METRICS = {"f1": "f1", "f2": make_scorer("f2", fbeta_score, needs_class=True, beta=2), "mcc": "mcc"}
MODELS = {"GBM": [{}, {"extra_trees": True}], "CAT": {}, "XGB": {}, "RF": {}, "XT": {}}
LARGE_SECONDS = 600


def run(name, part):
    path = kept_path("AutoGluon", name, part)
    if path.exists():
        return
    train, test = split_large(name) if part == "large" else split_rows(read(name), int(part))
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        predictor = TabularPredictor("target", eval_metric="log_loss", path=folder, verbosity=0).fit(
            features(train).assign(target=train["target"]),
            hyperparameters=MODELS,
            num_bag_folds=5,
            num_cpus=1,
            time_limit=LARGE_SECONDS if part == "large" else None,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        seconds = time.process_time() - start
        trained = predictor.model_names()
        if len(trained) != 7 and part != "large":  # six and their blend
            raise SystemExit(f"AutoGluon trained only {trained} on {name}.")
        thresholds = {key: predictor.calibrate_decision_threshold(metric=metric) for key, metric in METRICS.items()}
        probabilities = predictor.predict_proba(features(test))[1].to_numpy()
    np.savez(path, probabilities=probabilities, seconds=seconds, **thresholds)
    print(f"{path.name}: {seconds:.0f} CPU seconds for {trained}", flush=True)


if __name__ == "__main__":
    part, *tables = sys.argv[1:]
    for name in tables or (LARGE if part == "large" else TWO_CLASS):
        run(name, part)
