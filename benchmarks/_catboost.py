"""CatBoost's side of ``auto.py large``. Run it in the environment of ``_autogluon.py``; it skips what it has kept.

It stops early on a fifth of the rows, which alone are held out, and is then grown again on all of them.
"""

import time

import numpy as np
from _tables import LARGE, features, kept_path, split_large
from catboost import CatBoostClassifier
from sklearn.model_selection import StratifiedKFold

# Under 200 rounds, CatBoost would by default combine no categories.
SETTINGS = {"depth": 7, "learning_rate": 0.1, "max_ctr_complexity": 4}
SETTINGS |= {"thread_count": 1, "verbose": False, "allow_writing_files": False}


def run(name, path):
    train, test = split_large(name)
    text = features(train).select_dtypes(exclude="number").columns.tolist()
    X, X_test = (features(part).fillna(dict.fromkeys(text, "")) for part in (train, test))
    y, held_out, start = train["target"].to_numpy(), np.full(len(X), np.nan), time.process_time()
    fit_rows, rows = next(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))
    model = CatBoostClassifier(iterations=500, early_stopping_rounds=50, cat_features=text, **SETTINGS)
    model.fit(X.iloc[fit_rows], y[fit_rows], eval_set=(X.iloc[rows], y[rows]))
    held_out[rows] = model.predict_proba(X.iloc[rows])[:, 1]
    model = CatBoostClassifier(iterations=model.tree_count_, cat_features=text, **SETTINGS).fit(X, y)
    seconds = time.process_time() - start
    np.savez(path, held_out=held_out, probabilities=model.predict_proba(X_test)[:, 1], seconds=seconds)
    print(f"{path.name}: {model.tree_count_} rounds, {seconds:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    for name in LARGE:
        if not (path := kept_path("CatBoost", name, "large")).exists():
            run(name, path)
