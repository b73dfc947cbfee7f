"""AutoGluon's side of ``auto.py``. Run it in an environment of its own; it skips what it has already kept.

    python -m venv autogluon && autogluon/bin/pip install autogluon.tabular lightgbm xgboost catboost
    autogluon/bin/python benchmarks/_autogluon.py [0] [1] [2] [whole]

A number is a split of every two-class set, and ``whole`` is all rows of the three largest.
"""

import sys
import tempfile
import time

import numpy as np
from _tables import KEPT, LARGEST, TWO_CLASS, features, kept_path, read, split_rows
from autogluon.core.metrics import make_scorer
from autogluon.tabular import TabularPredictor
from sklearn.metrics import fbeta_score

METRICS = {"f1": "f1", "f2": make_scorer("f2", fbeta_score, needs_class=True, beta=2), "mcc": "mcc"}
MODELS = {"GBM": [{}, {"extra_trees": True}], "CAT": {}, "XGB": {}, "RF": {}, "XT": {}}


def run(name, seed, whole):
    path = kept_path(name, seed, whole)
    if path.exists():
        return
    train, test = split_rows(read(name), seed, whole)
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        predictor = TabularPredictor("target", eval_metric="log_loss", path=folder, verbosity=0).fit(
            features(train).assign(target=train["target"]),
            hyperparameters=MODELS,
            num_bag_folds=5,
            num_cpus=1,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        seconds = time.process_time() - start
        trained = predictor.model_names()
        if len(trained) != 7:  # six and their blend
            raise SystemExit(f"AutoGluon trained only {trained} on {name}.")
        thresholds = {key: predictor.calibrate_decision_threshold(metric=metric) for key, metric in METRICS.items()}
        probabilities = predictor.predict_proba(features(test))[1].to_numpy()
    np.savez(path, probabilities=probabilities, seconds=seconds, **thresholds)
    print(f"{path.name}: {seconds:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    KEPT.mkdir(parents=True, exist_ok=True)
    for part in sys.argv[1:] or ["0", "1", "2", "whole"]:
        for name in LARGEST if part == "whole" else TWO_CLASS:
            run(name, 0 if part == "whole" else int(part), part == "whole")
