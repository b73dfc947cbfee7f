"""The raw tables of the automatic model's benchmark, and their splits. The rivals' environment reads them too."""

import os
from pathlib import Path

import pandas as pd
from _common import DATA
from sklearn.model_selection import train_test_split

# The slow rivals' predictions are kept here between runs.
KEPT = Path(os.environ.get("METRICFIT_KEPT", Path.home() / ".cache" / "metricfit-benchmarks"))
BUSINESS = [
    "amazon_access",
    "australia_rain",
    "bank_marketing",
    "credit_default_taiwan",
    "hmeq",
    "machine_failure",
    "online_shoppers",
    "ozone_8hr",
    "sick",
    "stroke",
    "telco_churn",
    "tv_churn",
    "vehicle_fraud",
]
BINARY = [
    "abalone",
    "abalone19",
    "californiahousing",
    "censusdomains",
    "eegeye",
    "german_credit",
    "hypothyroid",
    "mammography",
    "pageblocks",
    "whitewine",
]
TWO_CLASS = BUSINESS + BINARY
# Every second set chose the members and their settings. The others were only measured.
CHOSEN_ON, HELD_BACK = TWO_CLASS[1::2], TWO_CLASS[::2]
LARGE = ["credit_default_taiwan", "bank_marketing", "adult", "amazon_access", "australia_rain", "flights"]
COST_COLUMNS = ["C_TN", "C_FP", "C_FN", "C_TP"]


def read(name, folder=None):
    """Return a table as a user would load it, with its text and its gaps."""
    folder = folder or ("binary" if name in BINARY else "fairness" if name == "adult" else "business")
    frame = pd.read_csv(next((DATA / folder).glob(f"{name}.csv*")), na_values=["?", " "])
    if name == "amazon_access":  # codes, written as integers
        codes = frame.columns.drop("target")
        frame[codes] = frame[codes].astype(str)
    return frame.drop(columns="duration") if name == "bank_marketing" else frame  # known only after the call


def split_rows(frame, seed, whole=False):
    """Return 70% of the rows to train on and the rest to test on; unless ``whole``, at most 3,000 and 10,000."""
    n_train = int(0.7 * len(frame)) if whole else min(3000, int(0.7 * len(frame)))
    n_test = len(frame) - n_train if whole else min(10_000, len(frame) - n_train)
    return train_test_split(frame, train_size=n_train, test_size=n_test, random_state=seed, stratify=frame["target"])


def split_large(name):
    """Return one split of all of a table's rows, or of 200,000 random flights."""
    if name != "flights":
        return split_rows(read(name), 0, whole=True)
    flights = read(name).sample(frac=1, random_state=0)
    return flights[:150_000], flights[150_000:200_000]


def features(frame):
    return frame.drop(columns=["target", *COST_COLUMNS], errors="ignore")


def kept_path(rival, name, part):
    """``part`` is the seed of a small split, or "large"."""
    KEPT.mkdir(parents=True, exist_ok=True)
    return KEPT / f"{rival}-{name}-{part}.npz"


def numbers(name):
    """Return a table as numbers, with its gaps filled and without text that seldom repeats, and its labels."""
    frame = read(name)
    X = features(frame)
    X = pd.get_dummies(
        X.drop(columns=[column for column in X.select_dtypes(exclude="number") if X[column].nunique() >= 50])
    )
    return X.fillna(X.median()).to_numpy(float), frame["target"].to_numpy()
