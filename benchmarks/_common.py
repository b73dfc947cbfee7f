"""What the benchmark scripts share: data, splits, timing and tables."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

DATA = Path(os.environ.get("METRICFIT_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
BINARY = ["whitewine", "abalone", "pageblocks", "mammography", "eegeye", "censusdomains", "californiahousing"]


def names(folder):
    return sorted(path.name.split(".")[0] for path in (DATA / folder).glob("*.csv*"))


def load(folder, name):
    paths = list((DATA / folder).glob(f"{name}.csv*"))
    if not paths:
        raise SystemExit(f"{folder}/{name} is not under {DATA}; set METRICFIT_DATA to the folder of data sets.")
    frame = pd.read_csv(paths[0], na_values="?")
    return pd.get_dummies(frame.drop(columns="target")).to_numpy(float), frame["target"].to_numpy()


def logistic_grid(Cs):
    """Return values of C as a grid for ``LogisticRegression``, which takes ``alpha`` from scikit-learn 1.10 on."""
    return {"alpha": 1 / np.asarray(Cs)} if "alpha" in LogisticRegression().get_params() else {"C": Cs}


def split(X, y, seed, test_size=0.3):
    """Return a stratified split, standardised on its training rows."""
    stratify = y if np.unique(y, return_counts=True)[1].min() > 1 else None
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=test_size, random_state=seed, stratify=stratify)
    scaler = StandardScaler().fit(X_train)
    return scaler.transform(X_train), scaler.transform(X_test), y_train, y_test


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def paired(differences):
    """Show a mean difference with its standard error, given one difference for each split."""
    differences = np.asarray(differences)
    return f"{differences.mean():+.4f} ± {differences.std(ddof=1) / np.sqrt(len(differences)):.4f}"


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
