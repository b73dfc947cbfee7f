"""Drift and broken files: what `check` notices, and what `retune` wins back.

python benchmarks/drift.py drift     real later batches and other places, beside undrifted and resampled rows
python benchmarks/drift.py broken    faults put into the business tables
python benchmarks/drift.py speed     what the profile costs `fit`, and the checks `predict`
"""

import contextlib
import functools
import io
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from unittest import mock

import numpy as np
import pandas as pd
from _common import DATA, header, names, row
from lightgbm import LGBMClassifier
from sklearn.cluster import KMeans
from sklearn.metrics import f1_score

from metricfit import MetricClassifier, MetricDecision, load
from metricfit.cli import main
from metricfit.metrics import CostMatrix

COSTS = CostMatrix([[0, 1], [5, 0]])
FLOOR = "precision given recall >= 0.8"
# Columns that name the period, or that are only known afterwards.
LEFT_OUT = ["duration", "Date", "fnlwgt", "dteday", "yr", "Year"]
BANK, RAIN, OZONE = "business/bank_marketing", "business/australia_rain", "business/ozone_8hr"
SHOP, FRAUD, BIKES = "business/online_shoppers", "business/vehicle_fraud", "decisions/bike_hourly"
HOUSES, TAIWAN, TELCO = "binary/californiahousing", "business/credit_default_taiwan", "business/telco_churn"
SPLITS = {
    "fairness/adult": [
        "sex == 'Male'",
        "race == 'White'",
        "age < 35",
        "workclass == 'Private'",
        "education_num <= 10",
        "hours_per_week <= 40",
    ],
    TAIWAN: ["LIMIT_BAL <= 140000", "AGE < 35", "EDUCATION == 1"],
    TELCO: ["InternetService == 'Fiber optic'", "tenure < 24", "PaperlessBilling == 'Yes'"],
    "fairness/compas": ["race == 'African-American'", "age < 30", "sex == 'Male'"],
}


@functools.cache
def read(name):
    table = pd.read_csv(next(DATA.glob(f"{name}.csv*")), na_values=["?", " "])
    if name == RAIN:
        table = table.sort_values("Date", kind="stable", ignore_index=True)
    return table.assign(target=(table["target"] > 280) * 1) if name == BIKES else table


@functools.cache
def features(name):
    X = (
        read(name)
        .drop(columns=["target", *LEFT_OUT], errors="ignore")
        .rename(columns=lambda own: own.replace(" ", "_"))
    )
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category")), read(name)["target"].to_numpy()


def real_drift(rng):
    """Yield a scenario, its table, and masks of the rows to train on and of those that come later or elsewhere."""
    place = np.arange(len(read(BANK)))
    for start in range(9000, 42_001, 3000):
        yield "bank", BANK, (start - 12_000 <= place) & (place < start), (start <= place) & (place < start + 3000)
    days = pd.to_datetime(read(RAIN)["Date"]).dt
    half, stations = 2 * days.year + (days.month > 6), read(RAIN)["Location"]
    for now in range(2 * 2011, 2 * 2017 + 1):
        yield "rain by date", RAIN, half.between(now - 4, now - 1), half == now
    for order in (rng.permutation(np.unique(stations)) for _ in range(6)):
        yield "rain by station", RAIN, stations.isin(order[:10]), stations.isin(order[10:12])
    year = pd.to_datetime(read(OZONE)["Date"]).dt.year
    yield from (("ozone", OZONE, year < now, year == now) for now in range(2000, 2005))
    regions = KMeans(10, n_init=1, random_state=0).fit_predict(features(HOUSES)[0].iloc[:, :2])
    for is_there in (regions == region for region in range(10)):
        if is_there.sum() > 800 and features(HOUSES)[1][is_there].sum() > 50:
            yield "houses", HOUSES, ~is_there, is_there
    month = pd.to_datetime(read(SHOP)["Month"].str[:3], format="%b").dt.month
    yield from (("shoppers", SHOP, month < a, month.between(a, b)) for a, b in [(5, 5), (6, 10), (11, 11), (12, 12)])
    year = read(FRAUD)["Year"]
    yield from (("fraud", FRAUD, year < now, year == now) for now in (1995, 1996))
    place = np.arange(len(read(BIKES)))
    for start in range(4400, 15_500, 2200):
        yield "bikes", BIKES, place < start, (start <= place) & (place < start + 2200)
    for name, conditions in SPLITS.items():
        for is_in in map(read(name).eval, conditions):
            yield from ((name, name, own, ~own) for own in (is_in, ~is_in))


def trees(X, y):
    small = LGBMClassifier(n_estimators=60, num_leaves=15, min_child_samples=30, n_jobs=1, verbose=-1)
    return MetricDecision(small, "f1", cv=3).fit(X, y)


def measure(model, X, y, recent, later):
    """The first 300 ``recent`` rows have labels, and gains are measured on the ``later`` ones."""
    batch, labelled, truth = np.concatenate([recent, later])[:1000], {"X": X.iloc[recent], "y": y[recent]}, y[later]
    found, X_later = model.check(X.iloc[batch]), X.iloc[later]
    f1 = model.score(X_later, truth)
    result = {"noted": found.columns["moved"].any(), "refused": found.verdict == "broken"}
    if result["refused"]:
        print("refused:", found.columns["fault"][found.columns["fault"] != ""].to_dict(), file=sys.stderr)
        return result
    result["error of estimated F1"] = abs(found.estimate - f1_score(y[batch], model.predict(X.iloc[batch])))
    result["F1 gain, no labels"] = model.retune(X=X.iloc[batch]).score(X_later, truth) - f1
    with contextlib.suppress(ValueError):  # the recent rows may hold one class only
        result["F1 gain, 300 labels"] = model.retune(**labelled).score(X_later, truth) - f1
        costly = model.retune(COSTS)
        result["cost saved, 300 labels"] = costly.retune(**labelled).score(X_later, truth) - costly.score(
            X_later, truth
        )
        proven = model.retune(FLOOR, confidence=0.9)
        result["recall held, as fitted"] = proven.predict(X_later)[truth == 1].mean() >= 0.8
        renewed = proven.retune(**labelled)
        result["recall proven again"] = renewed.constraints_[0]["met"]
        if result["recall proven again"]:
            result["recall held, 300 labels"] = renewed.predict(X_later)[truth == 1].mean() >= 0.8
    return result


def drift():
    rng, results = np.random.default_rng(0), defaultdict(list)
    for scenario, name, old, new in real_drift(np.random.default_rng(0)):
        X, y = features(name)
        old, new = rng.permutation(np.flatnonzero(old)), np.flatnonzero(new)
        train, spare = np.split(old, [min(5000, max(len(old) * 2 // 3, len(old) - 2000))])
        model, spare = trees(X.iloc[train], y[train]), spare[:6000]
        # Rows in time bring their labels in order, and the rest are judged by those that come first.
        is_in_time = scenario in ("bank", "rain by date", "bikes")
        first = rng.permutation(len(new) // 3 if is_in_time else len(new))[: min(300, len(new) // 2)]
        batches = {"real": (new[first], rng.permutation(np.delete(new, first))[:3000])}
        if len(spare) >= 1000:
            batches["none"] = spare[:300], spare[300:3300]
            is_thinned = y[spare] == (y[spare].mean() > 0.3)
            shifted = spare[~is_thinned | (rng.random(len(spare)) < 1 / 3)]
            if len(shifted) >= 1000:
                batches["base rate"] = shifted[:300], shifted[300:]
        for kind, rows in batches.items():
            results[kind].append({"scenario": scenario} | measure(model, X, y, *rows))
    tables = {kind: pd.DataFrame(own).set_index("scenario").astype(float) for kind, own in results.items()}
    header("", *(f"{kind} ({len(own)} batches)" for kind, own in tables.items()))
    for measured in tables["real"]:
        means = [own[measured].groupby("scenario").mean().dropna() for own in tables.values()]
        row(measured, *(f"{own.mean():.3f} ± {own.sem():.3f}" for own in means))
    row("batches noted, refused", *(f"{own['noted'].sum():g}, {own['refused'].sum():g}" for own in tables.values()))


def broken():
    """Spoil the column with the largest mean reason, among those that the fault can befall."""
    faults = {
        "made empty": (lambda cells: True, lambda cells: cells.where(np.zeros(len(cells), bool))),
        "times 100": (lambda cells: cells.dtype.kind in "if", lambda cells: 100 * cells),
        "-999 for gaps": (
            lambda cells: cells.dtype.kind == "f" and cells.isna().mean() > 0.01,
            lambda c: c.fillna(-999),
        ),
    }
    refused = defaultdict(list)
    for name in names("business"):
        X, y = features(f"business/{name}")
        train, *batches = np.split(np.random.default_rng(0).permutation(len(y))[:7000], [min(4000, len(y) // 2)])
        model, batches = trees(X.iloc[train], y[train] == y[train].max()), np.array_split(batches[0], 3)
        importances = model.explain(X.iloc[train[:40]]).iloc[:, :-1].abs().mean().sort_values(ascending=False)
        for batch in (X.iloc[rows] for rows in batches):
            refused["none"].append(model.check(batch).verdict == "broken")
        for fault, (suits, spoil) in faults.items():
            for column in [column for column in importances.index[:5] if suits(X[column])][:2]:
                refused[fault].append(model.check(batch.assign(**{column: spoil(batch[column])})).verdict == "broken")
                if not refused[fault][-1]:
                    print("missed:", name, column, fault, file=sys.stderr)
    header("fault", "files", "refused")
    for fault, own in refused.items():
        row(fault, len(own), sum(own))


def cpu(call, repeats):
    start = time.process_time()
    for _ in range(repeats):
        call()
    return (time.process_time() - start) / repeats


def nothing(*arguments, **options):
    return {}


def with_and_without(label, call, patched, repeats):
    pairs = []
    for _ in range(5):
        with mock.patch(patched, nothing):
            without = cpu(call, repeats)
        pairs.append((without, cpu(call, repeats)))
    without, seconds = np.min(pairs, axis=0)
    row(label, f"{1000 * without:.3g}", f"{1000 * seconds:.3g}", f"{seconds / without:.2f}")


def speed():
    rng, glance = np.random.default_rng(0), "metricfit.estimators._watching.Watched._warn_if_broken"
    X = rng.normal(size=(200_000, 50))
    y = X[:, 0] + rng.normal(size=len(X)) > 1
    linear, (loans, bad) = MetricClassifier().fit(X, y), features("business/hmeq")
    header("work", "without, ms", "with, ms", "ratio")
    with_and_without(
        "fit, linear, 200,000 x 50", lambda: linear.fit(X, y), "metricfit.estimators._base.Classifier._describe", 1
    )
    for n_rows, repeats in [(1, 200), (1000, 100), (200_000, 3)]:
        with_and_without(
            f"predict, linear, {n_rows:,} x 50", functools.partial(linear.predict, X[:n_rows]), glance, repeats
        )
    with_and_without("predict, wrapped trees, hmeq", functools.partial(trees(loans, bad).predict, loans), glance, 2)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stderr(io.StringIO()):
        read("business/hmeq").to_csv("old.csv", index=False)
        pd.concat([loans] * 10).to_csv("new.csv", index=False)
        with contextlib.redirect_stdout(io.StringIO()):
            main(["fit", "old.csv", "--target", "target", "--no-search", "-o", "a.model"], standalone_mode=False)
        with_and_without("predict, linear pipeline, hmeq", functools.partial(load("a.model").predict, loans), glance, 5)
        command = functools.partial(main, ["predict", "a.model", "new.csv", "-o", "out.csv"], standalone_mode=False)
        with_and_without("the command, hmeq ten times", command, "metricfit.tasks._watch.Watch.see", 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for part in sys.argv[1:] or ["drift", "broken", "speed"]:
        {"drift": drift, "broken": broken, "speed": speed}[part]()
