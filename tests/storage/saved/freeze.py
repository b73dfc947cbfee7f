"""Pickle and save every kind of object that the installed release hands to a user, and record what each one does.

    python tests/storage/saved/freeze.py tests/storage/saved/v3/pickles

Run it once for each release, into a new folder. What the release cannot do with its own objects is printed, and is
not asked of later ones.
"""

import argparse
import copy
import json
import pickle
import sys
import tempfile
import warnings
import zipfile
from functools import partial
from importlib import import_module
from importlib.metadata import packages_distributions, version
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import metricfit
from metricfit import (
    AutoMetricClassifier,
    FairClassifier,
    GraphTagger,
    Matcher,
    MetricClassifier,
    MetricClassifierCV,
    MetricDecision,
    MetricRegressor,
    SequenceTagger,
)
from metricfit.boosting import BoostedMetricClassifier, Objective
from metricfit.compat.ap_perf import Confusion_Matrix, PerformanceMetric, common_metrics
from metricfit.metrics import Abstain, ConfusionMetric, CostMatrix, DecisionCost, Ordinal, PerOutput, Taxonomy, get
from metricfit.report import compare

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
import pickle_support as support
from pickle_support import (
    BIO,
    EXTRA_ACTION,
    FINE,
    GROUPS,
    PRICED,
    TRADE,
    call,
    own_cost,
    own_f1,
    own_kernel,
    own_score,
    plain,
)

RNG = np.random.default_rng(0)
LEVELS = ["low", "mid", "high"]
PREDICTING = ("predict", "predict_proba", "decision_function", "predict_top", "predict_marginals", "predict_spans")
INPUTS, CASES, PICKLES = {}, {}, {}
REFITTED = set()


def noise(*shape):
    return RNG.normal(size=shape).round(2)


def add_inputs(name, calls, **values):
    """Each call is written as "X y costs=prices": its arguments, by their keys in the values."""
    pairs = {method: [word.rpartition("=")[::2] for word in text.split()] for method, text in calls.items()}
    INPUTS[name] = {"calls": {method: list(map(list, found)) for method, found in pairs.items()}, "values": values}
    return name


def add_rows(name, X, y, n_test=20, both_take_groups=True, **others):
    """A classifier's inputs: all rows to fit, the first ones to predict, and a few as one more piece of a stream."""
    values = {}
    for key, value in {"X": X, "y": y, **others}.items():
        values |= {key: value, f"test_{key}": value[:n_test], f"few_{key}": value[:8]}

    def given(prefix, keys=others):
        return " ".join(f"{key}={prefix}{key}" for key in keys)

    calls = dict.fromkeys(PREDICTING, f"test_X {given('test_', others.keys() & {'sensitive_features'})}")
    calls |= {} if both_take_groups else {"predict_proba": "test_X"}
    calls |= {"fit": f"X y {given('')}", "score": f"test_X test_y {given('test_')}"}
    calls["predict"] = f"test_X {given('test_', others.keys() - {'sample_weight'})}"
    if np.ndim(y) == 1 and len(np.unique(y)) < 10:
        calls["partial_fit"], values["classes"] = f"few_X few_y classes {given('few_')}", np.unique(y)
    return add_inputs(name, calls, **values)


def add_examples(name, X, y):
    calls = dict.fromkeys(PREDICTING, "test_X") | {"fit": "X y", "score": "test_X test_y"}
    return add_inputs(name, calls, X=X, y=y, test_X=X[:2], test_y=y[:2])


def attempt(name, what, action):
    try:
        return action()
    except Exception as error:
        sys.stdout.write(f"{name}: cannot {what}: {type(error).__name__}: {str(error)[:160]}\n")
        return None


def keep(name, thing, inputs=None, suffix=".pkl", **record):
    """Store the object, and return a function that opens it."""
    assert name not in CASES, name
    if (data := attempt(name, "be pickled", lambda: support.pickled(thing, suffix))) is None:
        return None
    PICKLES[name + suffix], CASES[name] = data, {"file": name + suffix, "inputs": inputs, **record}
    return lambda: support.unpickle(data, suffix)


def keep_model(name, model, inputs, suffix=".pkl", **functions):
    name, data = f"models/{name}", INPUTS[inputs]
    methods = [method for method in (*PREDICTING, "score") if method in data["calls"] and hasattr(model, method)]
    methods = [method for method in methods if attempt(name, method, lambda m=method: [call(model, m, data)])]
    record = {"answers": support.answers(model, methods, data), "attributes": plain(model), "functions": functions}
    if not (opened := keep(name, model, inputs, suffix, **record)):
        return
    case = CASES[name]
    if type(model) not in REFITTED and "fit" in data["calls"]:  # one of each class keeps the tests quick
        REFITTED.add(type(model))
        case["fits"] = bool(attempt(name, "fit", lambda: support.fit_again(opened(), data)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m")
        again = attempt(name, "be saved", lambda: [support.through_a_file(opened(), path, functions)])
        if again:
            PICKLES[f"{name}.model"], case["loaded"] = path.read_bytes(), plain(again[0])
    case["saves"] = bool(again)
    if isinstance(model, MetricClassifier) and hasattr(model, "coef_") and "partial_fit" in data["calls"]:

        def go_on():
            twin = opened()
            assert support.goes_on_learning(twin, data), "its step is not clearly shorter than starting again"
            return plain(call(twin, "predict", data))

        case["continued"] = attempt(name, "go on learning", go_on)


def fit(name, model, inputs, suffix=".pkl", **functions):
    with warnings.catch_warnings(action="ignore"):
        call(model, "fit", INPUTS[inputs])
    keep_model(name, model, inputs, suffix, **functions)
    return model


def keep_value(name, thing, inputs=None, methods=(), attributes=""):
    found = support.answers(thing, methods, INPUTS.get(inputs))
    held = {path: plain(support.read(thing, path)) for path in attributes.split()}
    keep(name, thing, inputs, answers=found, attributes=held)


def make_rows():
    X = noise(90, 3)
    signal = X @ [1.5, -1.0, 0.5] + 0.7 * noise(90)
    binary, classes = (signal > 0.5).astype(int), np.digitize(signal, [-0.8, 0.8])
    frame, names = pd.DataFrame(X, columns=list("abc")), np.array(LEVELS)[classes]
    labels = (X + 0.7 * noise(90, 3) > 0.2).astype(int)
    costs = np.array([[0, 1, 0.4], [3, 0, 0.4]]) * RNG.integers(1, 5, (90, 2, 1))
    wards = np.array(["east", "north", "west"])[np.digitize(signal + noise(90), [-1, 1])]
    add_rows("binary", X, binary)
    add_rows("words", frame, np.array(["well", "ill"])[binary])
    add_rows("weighted", X, binary > 0, sample_weight=RNG.integers(1, 4, 90))
    add_rows("sparse", sparse.csr_array(X * (np.abs(X) > 0.3)), binary)
    add_rows("gram", X[:40] @ X[:40].T, binary[:40])
    add_rows("classes", X, classes)
    add_rows("levels", frame, names)
    add_rows("priced", X, binary, costs=costs.round(2))
    add_rows("labels", X, labels)
    add_rows("outputs", X, pd.DataFrame({"ill": binary, "level": classes}))
    mixed = frame.assign(a=frame["a"].mask(frame["a"] > 1.5), ward=pd.Categorical(wards), sex=["f", "m"] * 45)
    add_rows("categories", mixed, binary)
    sex = np.where(X[:, 0] + noise(90) > 0, "f", "m")
    add_rows("groups", X, binary, sensitive_features=sex)
    add_rows("compared", X, binary, both_take_groups=False, sensitive_features=sex)
    add_rows("rare-label", X, np.column_stack([labels, np.zeros(90, int)]))
    add_rows("two-groupings", frame, binary, sensitive_features=mixed[["sex"]].assign(old=X[:, 2] > 0))
    return frame.assign(ward=wards), binary


FAMILIES = {
    "f1": ("f1", "binary"),
    "formula": (ConfusionMetric("5*fn + fp", greater_is_better=False, pos_label="ill"), "words"),
    "stand-in": ("jaccard", "weighted"),
    "function": (own_f1, "binary"),
    "constrained": ("precision given recall >= 0.8", "binary"),
    "sparse": ("mcc", "sparse"),
    "auc": ("roc_auc", "binary"),
    "at-k": ("precision@5", "binary"),
    "binary-accuracy": ("accuracy", "binary"),
    "accuracy": ("accuracy", "levels"),
    "extra-action": (EXTRA_ACTION, "classes"),
    "abstain": (Abstain(0.3), "levels"),
    "absolute": ("absolute", "classes"),
    "ordinal": (Ordinal(LEVELS, power=2), "levels"),
    "qwk": ("qwk", "classes"),
    "binary-qwk": ("qwk", "binary"),
    "taxonomy": (GROUPS, "classes"),
    "row-costs": ("accuracy", "priced"),
    "macro": ("macro_f1", "levels"),
    "binary-macro": ("macro_f1", "binary"),
    "multilabel": ("macro_f1", "labels"),
    "outputs": (PerOutput({"ill": "f2", "level": "absolute"}, weights=[2, 1]), "outputs"),
    "average-precision": ("average_precision", "binary"),
    "partial-auc": ("partial_auc@0.3", "binary"),
    "class-auc": ("roc_auc", "classes"),
    "class-mcc": ("mcc", "classes"),
    "class-constraint": ("accuracy given macro_recall >= 0.5", "classes"),
    "average": ("macro(tp / (ap + 2*fp))", "levels"),
    "log-loss": ("log_loss", "classes"),
    "micro": ("micro_f1", "rare-label"),
    "samples": ("samples_f1", "labels"),
    "any-function": (own_score, "classes"),
    "named-scorer": ("adjusted_rand_score", "binary"),
    "scorer": (support.OWN_SCORER, "binary"),
}
OWN = {own_f1: "own_f1", own_score: "own_score", support.OWN_SCORER: "OWN_SCORER"}


def fit_family(prefix, family, kind, **options):
    metric, inputs = FAMILIES[family]
    functions = {"metric": OWN[metric]} if metric in OWN else {}
    functions |= {"kernel": "own_kernel"} if options.get("kernel") is own_kernel else {}
    name = f"{prefix}-{family}"
    return attempt(name, "be fitted", lambda: fit(name, kind(metric=metric, **options), inputs, **functions))


def freeze_classifiers():
    variants = {
        "linear": ({}, FAMILIES),
        "unsmoothed": ({"smoothing": 0}, ["f1", "accuracy", "abstain"]),
        "logistic": ({"smoothing": np.inf}, ["f1", "extra-action"]),
        "no-intercept": ({"fit_intercept": False, "random_state": 3}, ["f1", "accuracy"]),
        "confident": ({"confidence": 0.7}, ["constrained"]),
        "free": ({"game": "free_count", "batch_size": 10, "tol": 0.02}, ["f1", "constrained", "binary-accuracy"]),
        "cut-points": ({"ordinal_form": "cut_points"}, ["absolute", "ordinal", "qwk"]),
        "rbf": ({"kernel": "rbf"}, ["f1", "sparse", "auc", "abstain", "row-costs", "macro", "outputs"]),
        "rbf-cut-points": ({"kernel": "rbf", "ordinal_form": "cut_points", "gamma": 0.2}, ["ordinal"]),
        "poly": ({"kernel": "poly", "degree": 2, "coef0": 1.0, "smoothing": 0}, ["accuracy"]),
        "own-kernel": ({"kernel": own_kernel}, ["function", "absolute"]),
    }
    for prefix, (options, families) in variants.items():
        for family in families:
            fit_family(prefix, family, MetricClassifier, **options)
    fit_family("fixed", "f1", MetricClassifier, game="fixed_count")
    fit("precomputed", MetricClassifier("f1", kernel="precomputed"), "gram")
    fit("pos-label", MetricClassifier("recall@30%", pos_label="ill"), "words")
    fit("joblib", MetricClassifier(Abstain(0.3)), "levels", ".joblib")

    streams = {family: (family, {}) for family in ("f1", "formula", "constrained", "abstain", "row-costs")}
    streams |= {"free": ("f1", {"game": "free_count", "batch_size": 10}), "after-fit": ("f1", {})}
    streams |= {"macro": ("macro", {}), "fixed": ("f1", {"game": "fixed_count"})}
    streams["cut-points"] = "ordinal", {"ordinal_form": "cut_points"}
    for name, (family, options) in streams.items():
        model, inputs = MetricClassifier(FAMILIES[family][0], **options), FAMILIES[family][1]
        values = INPUTS[inputs]["values"]
        if name == "after-fit":
            model.fit(values["X"], values["y"])
        for _ in range(4):
            model.partial_fit(values["X"], values["y"], values["classes"], costs=values.get("costs"))
        keep_model(f"stream-{name}", model, inputs)

    search = {"Cs": [0.1, 1], "smoothings": [1.0], "cv": 2}
    for family in ("f1", "function", "constrained", "at-k", "ordinal", "row-costs", "macro", "outputs"):
        fit_family("search", family, MetricClassifierCV, **search)
    fit_family("search-rbf", "abstain", MetricClassifierCV, kernel="rbf", gammas=[0.3], **search)

    trees = {"lightgbm": {"num_leaves": 3, "min_data_in_leaf": 5}, "xgboost": {"max_depth": 2}}
    for backend, params in trees.items():
        options = {"backend": backend, "params": params, "n_estimators": 3, "learning_rate": 0.5, "cv": 2, "n_jobs": 1}
        for family in FAMILIES if backend == "lightgbm" else ("f1", "abstain", "ordinal", "macro", "outputs"):
            fit_family(backend, family, BoostedMetricClassifier, smoothing=1.0, **options)
        fit(f"{backend}-categories", BoostedMetricClassifier("f1", **options), "categories")

    fit("pipeline", make_pipeline(StandardScaler(), MetricClassifier(Abstain(0.3))), "levels")
    for family in ("f1", "at-k", "ordinal"):
        metric, inputs = FAMILIES[family]
        fit(
            f"grid-{family}",
            GridSearchCV(MetricClassifier(metric), {"C": [0.1, 1]}, scoring=get(metric).scorer, cv=2),
            inputs,
        )

    for criterion in ("demographic_parity", "equal_opportunity", "equalized_odds"):
        fit(f"fair-{criterion}", FairClassifier(criterion), "groups")
    fit(
        "fair-unrepaired", FairClassifier("equal_opportunity", repair=False, pos_label=0, fit_intercept=False), "groups"
    )
    fit("fair-two-groupings", FairClassifier(tolerance=0.05), "two-groupings")


def freeze_structures():
    tags = [np.array(row) for row in [[0, 1, 2, 2], [2, 0, 1], [2, 2, 0, 1, 1], [0, 2, 0, 1]] * 2]
    nodes, names = [2 * np.eye(3)[y] + noise(len(y), 3) for y in tags], [np.array(BIO)[y].tolist() for y in tags]
    words = [[{"word": "abc"[row.argmax()], "size": float(row[0])} for row in x] for x in nodes]
    rings = [np.column_stack([np.arange(len(y)), np.roll(np.arange(len(y)), -1)]) for y in tags]
    add_examples("sequences", nodes, tags)
    add_examples("sentences", words, names)
    add_examples("frames", [pd.DataFrame(x, columns=list("abc")) for x in nodes], names)
    add_examples("steps", [(x, noise(len(x) - 1, 2)) for x in nodes], tags)
    add_examples("trees", [(x, edges[:-1]) for x, edges in zip(words, rings, strict=True)], names)
    add_examples("rings", [(x, edges, noise(len(x), 1)) for x, edges in zip(nodes, rings, strict=True)], tags)
    fit("sequence", SequenceTagger(), "sequences")
    fit("sequence-words", SequenceTagger(forbidden="bio"), "sentences")
    fit("sequence-frames", SequenceTagger(smoothing=np.inf), "frames")
    fit("sequence-edges", SequenceTagger("absolute", fit_intercept=False), "steps")
    fit("sequence-abstain", SequenceTagger(Abstain(0.3), forbidden=[(None, "abstain")]), "sequences")
    fit("sequence-unsmoothed", SequenceTagger(smoothing=0, tol=0.1), "sequences")
    fit("graph-trees", GraphTagger(Taxonomy({"B-x": "x", "I-x": "x", "O": None}), forbidden=[("O", "I-x")]), "trees")
    fit("graph-exact", GraphTagger(EXTRA_ACTION, inference="exact"), "rings")
    fit("graph-relaxed", GraphTagger(inference="relaxed"), "rings")
    add_examples("many-sentences", words * 6, names * 6)
    add_examples("many-rings", [(x + noise(*x.shape), e) for x, e in zip(nodes * 6, rings * 6, strict=True)], tags * 6)
    fit("sequence-spans", SequenceTagger("span_f1", C=1), "many-sentences")
    fit("sequence-bounded", SequenceTagger("span_recall given span_precision >= 0.6", confidence=0.7), "many-sentences")
    fit("sequence-macro", SequenceTagger("macro_f1", C=1), "many-sentences")
    fit("graph-macro", GraphTagger("macro_f1", C=1), "many-rings")
    add_examples("flags", nodes * 6, [(y == 1).astype(int) for y in tags * 6])
    fit("sequence-f1", SequenceTagger("f1", C=1), "flags")

    partners = [RNG.permutation(3) for _ in range(8)]
    pairs = [(np.eye(3)[y][:, :, None] + 0.5 * noise(3, 3, 2)).round(2) for y in partners]
    add_examples("pairs", pairs, partners)
    add_examples("some-pairs", [(x, x[:, :, 0] < 9) for x in pairs], [np.where(y == 2, -1, y) for y in partners])
    fit("matcher", Matcher(), "pairs")
    fit("matcher-unsmoothed", Matcher(smoothing=0), "pairs")
    fit("matcher-unmatched", Matcher(C=2, smoothing=np.inf), "some-pairs")
    some = INPUTS["some-pairs"]["values"]
    add_examples("many-pairs", [(x + noise(3, 3, 2), mask) for x, mask in some["X"] * 6], some["y"] * 6)
    fit("matcher-f1", Matcher(metric="f1", C=1), "many-pairs")
    fit("matcher-bounded", Matcher(metric="recall given precision >= 0.6", confidence=0.7), "many-pairs")


def mixed_table(n_rows):
    """Return a table with every kind of column, and a signal that each of them adds to."""
    size, heat, store = np.exp(0.5 * noise(n_rows)).round(2), noise(n_rows), RNG.integers(4, size=n_rows)
    notes = RNG.choice(["late", "parcel", "broken", "kind", "driver", "box", "wet", "quick"], (n_rows, 4))
    days = pd.date_range("2023-11-20 08:00", periods=n_rows, freq="31h")[RNG.permutation(n_rows)]
    table = pd.DataFrame(
        {
            "size": size,
            "mass": (size * np.exp(0.2 * noise(n_rows))).round(2),
            "heat": np.where(heat > 1.5, np.nan, heat),
            "store": store,
            "ward": RNG.choice(["east", "north", "west"], n_rows),
            "day": days.strftime("%Y-%m-%d %H:%M"),
            "note": [" ".join(words) for words in notes],
            "open": RNG.random(n_rows) < 0.5,
            "price": RNG.integers(1, 4, n_rows),
        }
    )
    signal = 2 * np.log(size) + heat + (store == 1) + (table["ward"] == "west") + (notes == "broken").any(axis=1)
    return table, (signal - 1 + 0.5 * noise(n_rows)).to_numpy()


def keep_retunings(name, model, *options):
    case = CASES[f"models/{name}"]
    with warnings.catch_warnings(action="ignore"):
        found = [{"options": one, **support.retuned(model, one, INPUTS[case["inputs"]])} for one in options]
    case["retunings"] = found


def freeze_decisions():
    precomputed = {"estimator": "precomputed"}
    for family in FAMILIES:
        if family != "sparse":
            fit_family("decision", family, MetricDecision, estimator=LogisticRegression(), cv=2)
    values = INPUTS["binary"]["values"]
    fit("decision-margins", MetricDecision(LinearSVC(), "f1", cv=TimeSeriesSplit(2)), "binary")
    fit("decision-frozen", MetricDecision(FrozenEstimator(LinearSVC().fit(values["X"], values["y"])), "mcc"), "binary")
    fit("decision-of-ours", MetricDecision(MetricClassifier("f1"), "f2", cv=KFold(2)), "binary")
    fit("decision-compared", MetricDecision(LogisticRegression(), "f1 given gap(pp/all) <= 0.1", cv=2), "compared")
    add_rows("label-scores", values["X"], INPUTS["labels"]["values"]["y"])
    fit("scores-labels", MetricDecision(metric="micro_f1", **precomputed), "label-scores")
    model = fit("scores-outputs", MetricDecision(metric=["f1", "mcc", "f2"], **precomputed), "label-scores")
    keep_retunings("scores-outputs", model, {"metric": "macro_f1"})

    n_rows = 600
    scores, logits = noise(n_rows, 1), noise(n_rows, 3)
    y, classes = (scores[:, 0] + 0.8 * noise(n_rows) > 0.6).astype(int), (logits + noise(n_rows, 3)).argmax(axis=1)
    groups = pd.DataFrame({"sex": np.where(scores[:, 0] + 2 * noise(n_rows) > 0, "f", "m"), "old": noise(n_rows) > 0})
    costs = (np.array([[0, 1, 0.4], [3, 0, 0.4]]) * RNG.integers(1, 5, (n_rows, 2, 1))).round(2)
    floor, fair = "precision given recall >= 0.8", "f1 given gap(pp/all) <= 0.05"
    common = [{"metric": "f2"}, {"metric": "mcc"}, {"prevalence": 0.1}, {"metric": floor, "confidence": 0.9}]
    many = [{"metric": "macro_f1"}, {"metric": "absolute"}, {"prevalence": [0.6, 0.3, 0.1]}]
    kinds = {
        "plain": ("f1", scores, y, {}, common),
        "probabilities": ("f1", (1 / (1 + np.exp(-scores))).round(3), y, {}, common),
        "floor": (floor, scores, y, {}, [{"confidence": 0.8}, {"metric": "f1"}]),
        "positive": (ConfusionMetric("f1", pos_label="no"), -scores, np.array(["no", "yes"])[y], {}, common[:3]),
        "weights": ("f1", scores, y, {"sample_weight": RNG.integers(1, 5, n_rows)}, common),
        "costs": ("accuracy", scores, y, {"costs": costs}, [{"prevalence": 0.1}]),
        "groups": ("f1", scores, y, {"sensitive_features": groups["sex"].to_numpy()}, [*common, {"metric": fair}]),
        "gap": (fair, scores, y, {"sensitive_features": groups}, [{"metric": "worst(f1)"}, {"prevalence": 0.2}]),
        "classes": ("accuracy", logits, classes, {}, many),
    }
    for name, (metric, X, target, others, options) in kinds.items():
        inputs = add_rows(f"scores-{name}", X, target, n_test=200, both_take_groups=False, **others)
        model = fit(inputs, MetricDecision(metric=metric, **precomputed), inputs)
        keep_retunings(inputs, model, *options)
        if name == "plain":
            keep_model("scores-retuned", rare := model.retune(prevalence=0.1), inputs)
            keep_retunings("scores-retuned", rare, {"metric": "f2"})


def freeze_automatic():
    weights = pd.Series([0])
    while not (weights > 0).all():  # draw a table on which the blend keeps every member
        table, signal = mixed_table(90)
        typed = table.assign(ward=pd.Categorical(table["ward"]))
        add_rows("mixed", typed, (signal > 0.5).astype(int))
        weights = call(AutoMetricClassifier("f1", cv=2), "fit", INPUTS["mixed"]).leaderboard_["weight"]
    add_rows("mixed-levels", table[["size", "heat", "ward"]][:45], np.array(LEVELS)[np.digitize(signal[:45], [-1, 1])])
    model = fit("auto", AutoMetricClassifier("f1", cv=2), "mixed")
    keep_retunings("auto", model, {"metric": "mcc"}, {"prevalence": 0.2})
    fit("auto-levels", AutoMetricClassifier(Abstain(0.3), cv=TimeSeriesSplit(2)), "mixed-levels")
    for name, metric in {"sparse": "mcc", "compared": "f1 given gap(pp/all) <= 0.1", "outputs": ["f2", "qwk"]}.items():
        few = {key: value[:40] for key, value in INPUTS[name]["values"].items() if key in ("X", "y")}
        others = {"sensitive_features": INPUTS[name]["values"]["sensitive_features"][:40]} if name == "compared" else {}
        add_rows(f"few-{name}", **few, both_take_groups=False, **others)
        limit = None if name == "sparse" else 1e-6  # time for one member only, which keeps the file small
        fit(f"auto-{name}", AutoMetricClassifier(metric, cv=2, time_limit=limit), f"few-{name}")

    demand = (10 + 2 * signal + table["size"].to_numpy() * noise(90)).round(1)
    add_rows("demand", typed, demand)
    add_rows("amounts", table[["size", "mass"]].to_numpy(), demand)
    add_rows("sparse-amounts", INPUTS["sparse"]["values"]["X"], demand)
    whole = DecisionCost("abs(outcome - action) + 3*(action > outcome + 1)", bounds=(0.0, 15.0), actions="integer")
    priced_fine = DecisionCost("5*(outcome > action) + price*max(action - outcome, 0)")
    forecasts = {
        "quantile": ("pinball@0.9", "linear", "demand"),
        "squared": ("squared", "boosted", "amounts"),
        "sparse": ("absolute", "linear", "sparse-amounts"),
        "priced": (PRICED, "linear", "demand"),
        "fine": (FINE, "auto", "demand"),
        "priced-fine": (priced_fine, "linear", "demand"),
        "whole": (whole, "linear", "amounts"),
        "trade": (TRADE, "boosted", "demand"),
    }
    for name, (cost, kind, inputs) in forecasts.items():
        fit(f"forecast-{name}", MetricRegressor(cost, model=kind, cv=2), inputs)
    for member in ("game on outcomes", "game on residuals", "forecast and spread"):
        name, weights = f"forecast-{member.split()[-1]}", pd.Series([0])
        while not weights.filter(like=member).any():
            X = noise(90, 2)
            add_rows(name, X, (10 + X[:, 0] + np.exp(X[:, 1]) * noise(90)).round(1))
            weights = call(MetricRegressor(FINE, model="linear", cv=2), "fit", INPUTS[name]).leaderboard_["weight"]
        fit(name, MetricRegressor(FINE, model="linear", cv=2), name)
    fit("forecast-function", MetricRegressor(DecisionCost(own_cost), model="linear", cv=2), "demand", metric="own_cost")

    plan = {"together": "day", "item": "item"}
    budget = DecisionCost("max(9*(outcome - action), action - outcome)", subject_to="sum(action) <= 76", **plan)
    ramp = DecisionCost("(outcome - 2)*action + diff(action)^2", bounds=(0.0, "shelf"), **plan)
    for name, cost, member in (("plan-budget", budget, "each item"), ("plan-ramp", ramp, "log link")):
        weights = pd.Series([0])
        while not weights.filter(like=member).any():
            days = pd.DataFrame({"day": np.arange(180) // 3, "item": np.tile(list("abc"), 60), "x": noise(180)})
            y = 20 + np.tile([3, -3, 1], 60) * RNG.exponential(size=180) if cost is budget else np.exp(days["x"])
            add_rows(name, days.assign(shelf=9), np.asarray(y).round(2), n_test=21)
            weights = call(MetricRegressor(cost, model="linear", cv=2), "fit", INPUTS[name]).leaderboard_["weight"]
        fit(name, MetricRegressor(cost, model="linear", cv=2), name)


def freeze_commands():
    table, signal = mixed_table(200)
    table = table.drop(columns="note").assign(
        id=range(len(table)),
        weight=[f"{70 + 5 * value:.1f} kg" for value in noise(len(table))],
        sex=np.where(signal + 2 * noise(len(table)) > 0, "f", "m"),
    )
    state, level = np.where(signal > 0.8, "lost", "repaid"), np.array(LEVELS)[np.digitize(signal, [-1, 1])]
    demand, (worded, its_signal) = (10 + 2 * signal).round(1), mixed_table(60)
    pairs = pd.DataFrame([(g, a, b) for g in range(30) for a in "abc" for b in "xyz"], columns=["day", "from", "to"])
    linked = ((pairs["from"] + pairs["to"]).isin(["ax", "by"])).to_numpy().astype(int)
    pairs = pairs.assign(near=linked + 0.6 * noise(len(pairs)), way=RNG.choice(["up", "down"], len(pairs)))
    quick, floor = "--no-search", "--metric 'precision given recall >= 0.8'"
    fine = "5*(outcome > action) + price*max(action - outcome, 0)"
    matching = "--model matching --group day --left from --right to"
    fits = {
        "plain": (table, state, f"--metric f1 {quick}"),
        "weighted": (table, state, f"{floor} --confidence 0.8 --weight price --category store {quick}"),
        "timed": (table, state, f"--metric mcc --time day --positive repaid {quick}"),
        "search": (table, level, f"--metric qwk --levels {','.join(LEVELS)} --search -C 1 --smoothing 1"),
        "rbf": (table[:60], level[:60], f"--model rbf {quick}"),
        "actions": (table, state, f"--costs costs.csv {quick}"),
        "priced": (table, state, f"--gains gains.csv {quick}"),
        "grouped": (table, state, f"--metric 'f1 given gap(pp/all) <= 0.05' --sensitive sex {quick}"),
        "boosted": (table[["size", "ward"]][:60], state[:60], "--metric f2 --model boosted"),
        "auto": (worded, its_signal + noise(60) > 0, "--metric f1 --model auto --time day"),
        "forecast": (table, demand, "--cost pinball@0.9 --model linear"),
        "forecast-priced": (table[:70], demand[:70], f"--cost '{fine}' --actions integer --model linear"),
        "fair": (table, state, "--fairness equal_opportunity --sensitive sex"),
        "matching": (pairs, linked, matching),
        "matching-f1": (pairs, linked, f"{matching} --metric f1"),
    }
    retunings = {
        "plain": ["--metric f2", "--prevalence 0.1", f"{floor} --confidence 0.9", "--costs costs.csv"],
        "weighted": ["--gains gains.csv", "--metric f1"],
        "search": ["--metric macro_f1"],
        "priced": ["--prevalence 0.1", "--metric f1"],
        "grouped": ["--metric 'mcc given gap(tp/ap) <= 0.1'"],
        "boosted": ["--metric mcc"],
        "auto": ["--metric f2"],
    }
    costs = {
        "costs.csv": ",refuse,lend,refer\nrepaid,1,0,0.4\nlost,0,3,0.4\n",
        "gains.csv": ",refuse,lend,refer\nrepaid,0,size,size - 0.4\nlost,0,-1 - 2*size,-0.4\n",
    }
    for name, (X, y, options) in fits.items():
        n_test = min(100, len(X)) if name in retunings else 27
        inputs = add_rows(f"table-{name}", X, y, n_test)
        files = {"all.csv": X.assign(y=y).to_csv(index=False), "new.csv": X[:n_test].to_csv(index=False), **costs}
        keep_command(name, f"all.csv --target y {options}", files, inputs, retunings.get(name, ()))

    people, places = ["Ada", "Bo Lin", "Cy", "Di Oke"], ["Rome", "Oslo", "New York"]
    sentences = [f"{RNG.choice(people)} {RNG.choice(['saw', 'left'])} {RNG.choice(places)}".split() for _ in range(60)]
    kinds = {"saw": "O", "left": "O", "Lin": "I-PER", "Oke": "I-PER", "York": "I-LOC"}
    kinds |= dict.fromkeys(["Rome", "Oslo", "New"], "B-LOC")
    tags = [[kinds.get(word, "B-PER") for word in words] for words in sentences]
    heads = [list(range(len(words))) for words in sentences]

    def written(line):
        rows = zip(sentences, tags, strict=True)
        return "".join("".join(map(line, range(len(words)), words, own)) + "\n" for words, own in rows)

    conll = written(lambda _, word, tag: f"{word} {tag}\n")
    conllu = written(lambda at, word, tag: f"{at + 1}\t{word}\t_\t{tag[-3:]}\t_\t_\t{at}\tdep\t_\t_\n")
    add_inputs("text", dict.fromkeys(PREDICTING, "X"), X=sentences[:5])
    add_inputs("parsed", dict.fromkeys(PREDICTING, "X heads"), X=sentences[:5], heads=heads[:5])
    for name, options in {"sequence": "", "sequence-spans": "--metric span_f1"}.items():
        keep_command(name, f"new.conll {options}", {"new.conll": conll}, "text")
    keep_command("tagger-tree", "new.conllu --model tree", {"new.conllu": conllu}, "parsed")


def keep_command(name, options, files, inputs, retunings=()):
    """Keep the file that the command line fits, what it predicts and how it is retuned, and a pickle of its model."""
    new = next(file for file in files if file.startswith("new."))
    data = f"{new} --scores" if new == "new.csv" and not name.startswith(("forecast", "matching")) else new
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        support.write_files(folder, files)

        def keep_file(name, command):
            support.run(folder, f"{command} -o {name}")
            keep_model(f"command-{name}", metricfit.load(folder / name), inputs)
            PICKLES[f"models/command-{name}.model"] = (folder / name).read_bytes()
            return {"data": data, "columns": support.predicted_columns(folder, name, data)}

        kept = {file: text for file, text in files.items() if file != "all.csv"}
        record = keep_file(name, f"fit {options}") | {"files": kept, "retunings": []}
        for number, flags in enumerate(retunings):
            own = keep_file(f"{name}-retuned-{number}", f"retune {name} {flags}")
            record["retunings"].append({"flags": flags, **own})
            CASES[f"models/command-{name}-retuned-{number}"]["command"] = own | {"files": {new: files[new]}}
    CASES[f"models/command-{name}"]["command"] = record


def freeze_unfitted():
    models = {
        "classifier": (MetricClassifier(Ordinal(LEVELS), C=2.0), "levels"),
        "search": (MetricClassifierCV("f1", Cs=[1], cv=2), "binary"),
        "boosted": (BoostedMetricClassifier(n_estimators=2, cv=2, params={"min_data_in_leaf": 5}), "classes"),
        "fair": (FairClassifier(), "groups"),
        "decision": (MetricDecision(LogisticRegression(), "f2", cv=2), "binary"),
        "forecast": (MetricRegressor(PRICED, model="linear", cv=2), "demand"),
        "auto": (AutoMetricClassifier("mcc", cv=2), "few-sparse"),
        "sequence": (SequenceTagger(forbidden="bio"), "sentences"),
        "graph": (GraphTagger(), "trees"),
        "matcher": (Matcher(), "pairs"),
        "pipeline": (make_pipeline(StandardScaler(), MetricClassifier(own_f1)), "binary"),
    }
    for name, (model, inputs) in models.items():
        keep(f"unfitted/{name}", model, inputs, attributes=plain(model))


def freeze_loaded(saved):
    """What load returns: from the model files of the first release, and from files that this release writes."""

    def recorded(folder):
        return json.loads((saved / folder / "expected.json").read_text())

    def load(name, inputs):
        keep_model(f"loaded-{name.replace('/', '-')}", metricfit.load(saved / f"{name}.model"), inputs)

    for file, case in recorded("").items():
        X = pd.concat([pd.DataFrame(case["X"])] * 10, ignore_index=True)
        if "seen" in X:  # a new fit needs one date that tells the day from the month
            X.loc[len(X) - 1, "seen"] = "25/03/2024"
        load(Path(file).stem, add_rows(file, X, np.array(case["y"] * 10), n_test=6))
    for file, case in recorded("taggers").items():
        values = dict(zip(("X", "heads"), case["arguments"], strict=False))
        calls = dict.fromkeys(PREDICTING, " ".join(values)) | {"fit": "X y heads" if "heads" in values else "X y"}
        load(f"taggers/{Path(file).stem}", add_inputs(file, calls, **values, y=case["predictions"]))
    case = recorded("matching")
    load("matching/matcher", add_examples("matcher.model", [np.array(case["example"])], [case["columns"]]))
    pairs = pd.DataFrame(case["table"])
    load("matching/table", add_rows("pair-table", pairs, pairs.pop("prediction").to_numpy()))
    rows = pd.concat([pd.DataFrame(recorded("fairness")["rows"])] * 3, ignore_index=True)
    y = np.array(["no", "yes", "no"] * 10)
    load("fairness/table", add_rows("fair-table", rows, y))
    load(
        "fairness/classifier",
        add_rows("fair.model", rows[["income", "debt"]], y, sensitive_features=rows[["sex", "area"]]),
    )

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.model")

        def reopened(model, **functions):
            metricfit.save(call(model, "fit", INPUTS["binary"]), path)
            return metricfit.load(path, **functions)

        keep_model("loaded-without-function", reopened(MetricClassifier(own_f1)), "binary")
        model = reopened(MetricClassifier(own_f1, kernel=own_kernel), metric=own_f1, kernel=own_kernel)
        keep_model("loaded-with-functions", model, "binary", metric="own_f1", kernel="own_kernel")


def freeze_metrics():
    for family, (spec, inputs) in FAMILIES.items():
        metric, values = get(spec), INPUTS[inputs]["values"]
        if family in ("row-costs", "sparse", "scorer") or family.startswith("binary-"):
            continue
        y, X = values["y"], values["X"]
        guess = np.asarray(y)[np.r_[:45, 46:90, 45]]
        if family in ("auc", "at-k", "average-precision", "partial-auc"):
            guess = 1 / (1 + np.exp(-X[:, 0]))
        elif family in ("class-auc", "log-loss"):
            guess = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
        name = add_inputs(f"labels-{family}", {"__call__": "y guess", "__str__": ""}, y=y, guess=guess)
        public = "greater_is_better pos_label costs labels levels power parents cost label weights names"
        public = " ".join(key for key in public.split() if hasattr(metric, key))
        keep_value(f"metrics/{family}", metric, name, ["__call__", "__str__"], public)
        if np.ndim(y) == 1:
            model = call(MetricDecision(LogisticRegression(), spec, cv=2), "fit", INPUTS[inputs])
            keep(f"scorers/{family}", (metric.scorer, model), inputs, score=metric.scorer(model, X, y))
    demand, compared = INPUTS["demand"]["values"], INPUTS["compared"]["values"]
    numbers, calls = {"y": demand["y"], "guess": demand["y"][::-1]}, {"__call__": "y guess", "__str__": ""}
    add_inputs("numbers", calls, **numbers)
    add_inputs("prices", calls | {"__call__": "y guess context=X"}, **numbers, X=demand["X"][["price"]])
    add_inputs("spans", calls, y=[["B-x", "I-x", "O", "B-x"]], guess=[["B-x", "I-x", "O", "O"]])
    add_inputs("grades", calls, y=RNG.integers(3, size=(4, 5)), guess=noise(4, 5))
    grouped = {"y": compared["y"], "guess": compared["y"][::-1], "groups": compared["sensitive_features"]}
    add_inputs("gaps", calls | {"__call__": "y guess sensitive_features=groups"}, **grouped)
    others = {"pinball": ("pinball@0.9", "numbers"), "fine": (FINE, "numbers"), "priced": (PRICED, "prices")}
    others |= {"own-cost": (DecisionCost(own_cost, bounds=(0.0, None)), "prices"), "ndcg": ("ndcg@3", "grades")}
    others |= {"spans": ("span_f1 given span_recall >= 0.4", "spans"), "worst": ("worst(f1)", "gaps")}
    for name, (spec, inputs) in others.items():
        keep_value(f"metrics/{name}", get(spec), inputs, calls, "greater_is_better")
    for name, cost in {"fine": FINE, "priced": PRICED}.items():
        model = call(MetricRegressor(PRICED, model="linear", cv=2), "fit", INPUTS["demand"])
        keep(f"scorers/{name}", (cost.scorer, model), "demand", score=cost.scorer(model, demand["X"], demand["y"]))
    scorer, given = get("f1 given gap(pp/all) <= 0.5").scorer, ["sensitive_features"]
    model = call(MetricClassifier("f1"), "fit", INPUTS["binary"])
    score = scorer(model, compared["X"], compared["y"], sensitive_features=compared["sensitive_features"])
    keep("scorers/gap", (scorer, model), "compared", score=score, given=given)
    labelled = CostMatrix([[0, 1, 0.5], [5, 0, 0.5]], labels=["well", "ill", "refer"])
    keep_value("metrics/labelled", labelled, "labels-formula", ["__call__", "__str__"], "costs labels")
    bounded = ConfusionMetric(own_f1, subject_to=["recall >= 0.8", "fp / an <= 0.4"])
    keep_value("metrics/subject-to", bounded, "labels-f1", ["__call__", "__str__"], "pos_label")

    calls = {"compute_metric": "guess y", "compute_constraints": "guess y", "objective": "scores y"}
    y = np.array([1, 0, 1, 1, 0, 0, 1, 0])
    add_inputs("ap-perf", calls, y=y, guess=np.array([1, 1, 1, 0, 0, 0, 1, 0]), scores=0.1 * noise(8))
    found = {name: one for name, one in vars(common_metrics).items() if isinstance(one, PerformanceMetric)}
    for name, metric in (found | {"own": support.ready(support.OwnPerformance())}).items():
        keep_value(f"values/ap-perf-{name}", copy.deepcopy(metric), "ap-perf", calls)
    keep_value("values/ap-perf-counts", Confusion_Matrix(), attributes="tp.type.name all.type.name")


def keep_objective(family, metric, inputs, backend):
    objective = Objective(metric)
    INPUTS[inputs]["values"].setdefault("scores", support.boost(objective, backend, INPUTS[inputs])[:20].round(3))
    found = support.answers(objective, ["predict"], INPUTS[inputs])
    keep(f"objectives/{backend}-{family}", objective, inputs, backend=backend, answers=found)


def freeze_objectives():
    for family, (metric, inputs) in FAMILIES.items():
        if inputs not in ("binary", "classes", "levels") or family in ("any-function", "named-scorer", "scorer"):
            continue
        metric = "squared" if family == "ordinal" else metric
        values = INPUTS["binary" if inputs == "binary" else "classes"]["values"]
        width = 1 if inputs == "binary" or family in ("absolute", "ordinal", "qwk") else 3
        metric = Abstain(0.3, label=3) if family == "abstain" else metric
        name = add_inputs(f"boost-{family}", {"predict": "scores"}, X=values["X"], y=values["y"], num_class=width)
        for backend in ("lightgbm", "xgboost") if family in ("f1", "abstain") else ("lightgbm",):
            attempt(name, "boost", lambda given=(family, metric, name, backend): keep_objective(*given))
    X, y = (INPUTS["amounts"]["values"][key] for key in ("X", "y"))
    for family, (cost, width) in {"quantile": ("pinball@0.9", 1), "fine": (FINE, 2), "trade": (TRADE, 1)}.items():
        name = add_inputs(f"boost-{family}", {"predict": "scores"}, X=X, y=y, num_class=width)
        keep_objective(family, cost, name, "xgboost" if family == "quantile" else "lightgbm")
    prices = INPUTS["demand"]["values"]["X"][["price"]]
    name = add_inputs("boost-priced", {"predict": "scores few"}, X=X, y=y, context=prices, few=prices[:20])
    keep_objective("priced", PRICED, name, "lightgbm")
    keep("objectives/unused", Objective("f1", smoothing=0.5), "boost-f1", backend="lightgbm", answers={})


def freeze_results(table, binary):
    scores, triangle = noise(3, 3), np.array([[0, 1], [1, 2], [2, 0]])
    games = {
        "costs": metricfit.solve(Abstain(0.3), scores),
        "fixed-count": metricfit.solve("f1", scores.ravel(), n_positive=3),
        "free-count": metricfit.solve("f1", scores.ravel()),
        "ranking": metricfit.solve("roc_auc", scores.ravel(), n_positive=3),
        "graph": metricfit.solve_graph("accuracy", scores, triangle, noise(3, 3), smoothing=0.5),
        "matching": metricfit.solve_matching(scores),
    }
    for name, found in games.items():
        keep_value(f"values/game-{name}", found, attributes="value adversary predictor gap exact edge_adversary")
    add_inputs("none", {"__str__": ""})
    values = INPUTS["groups"]["values"]
    model = call(FairClassifier("equalized_odds"), "fit", INPUTS["groups"])
    report = model.report(values["X"], values["y"], sensitive_features=values["sensitive_features"])
    paths = [f"{way}.{part}" for way in ("probabilities", "decisions") for part in ("error", "violation", "rates")]
    keep_value("values/fairness-report", report, "none", ["__str__"], " ".join(["criterion", *paths]))
    for name, metric in {"constrained": "precision given recall >= 0.7", "abstain": Abstain(0.3)}.items():
        result = compare(table, binary, metric, cv=2)
        keep_value(f"comparisons/{name}", result, "none", ["__str__"], "table folds constraints verdict metric")

    # A pickle names a function or a class by the module that defines it, as in functools.partial(metricfit.solve).
    for module in ("", ".metrics", ".boosting", ".torch", ".report", ".compat.ap_perf"):
        home = import_module(f"metricfit{module}")
        found = {name: getattr(home, name) for name in home.__all__ if callable(getattr(home, name))}
        keep(f"names/{home.__name__}", found, module=home.__name__)


def loss_inputs(kind):
    """Return a new batch, as add_inputs takes it."""
    calls = {"__call__": "scores y", "predict": "scores"}
    if kind in ("amounts", "prices"):
        values = {"scores": (scores := noise(12)), "y": scores + noise(12)}
        if kind == "prices":
            calls = {method: f"{text} context=context" for method, text in calls.items()}
            values["context"] = {"price": 1.0 + np.arange(12) % 3}
        return calls, values
    if kind in ("binary", "weighted"):
        y = RNG.permutation(np.arange(12) < 3).astype(int)
        if kind == "binary":
            return calls, {"scores": y - 0.7 + noise(12), "y": y}
        calls["__call__"] += " weights"
        return calls, {"scores": y - 0.7 + noise(12), "y": np.append(y[:-1], -1), "weights": 1.0 + np.arange(12) % 3}
    if kind == "labels":
        y = np.column_stack([RNG.permutation(np.arange(12) < 5) for _ in range(3)]).astype(int)
        return calls, {"scores": y - 0.5 + noise(12, 3), "y": y}
    if kind in ("classes", "priced"):
        y = RNG.permutation(12) % 3
        values = {"scores": np.eye(3)[y] + noise(12, 3), "y": y}
        if kind == "priced":
            calls = {method: f"{text} costs=costs" for method, text in calls.items()}
            values["costs"] = EXTRA_ACTION.costs * RNG.integers(1, 4, (12, 3, 1))
        return calls, values
    if kind in ("matchings", "unmatched"):
        values = {"scores": noise(2, 3, 3), "y": np.array([RNG.permutation(3), RNG.permutation(3)])}
        if kind == "unmatched":
            calls = {method: f"{text} unmatched=level" for method, text in calls.items()}
            values |= {"y": np.array([[1, -1, 0], [-7, 2, 1]]), "level": np.array(0.2)}
        return calls, values
    values = {"scores": noise(3, 4, 3), "y": np.array([[0, 1, 1, 2], [0, 1, 2, 2], [0, 0, 1, 2]])}
    given = "scores" if kind == "chains" else "scores edges"
    values["edges"] = np.array([[0, 1], [1, 2], [2, 3], [3, 1]])
    return {"__call__": f"{given} y", "decode": given, "marginals": given}, values


def calibrate(loss, kind):
    calls, values = loss_inputs(kind)
    batch = INPUTS[add_inputs("calibration", {"calibrate": calls["__call__"]}, **values)]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        call(loss, "calibrate", support.tensors(batch))


def freeze_losses():
    torch.manual_seed(0)
    for name, (kind, build) in support.LOSSES.items():
        loss = build()
        optimiser = torch.optim.SGD(loss.parameters(), lr=0.1) if list(loss.parameters()) else None
        if name.startswith("fine"):  # its first batch sets its grid of outcomes
            loss(torch.zeros(300, requires_grad=True), torch.tensor(noise(300)))
        for _ in range(40 if "constraint" in name or name == "outputs" else 6):
            calls, values = loss_inputs(kind)
            support.value_and_gradients(loss, INPUTS[add_inputs(f"batch-{name}", calls, **values)])
            if optimiser:
                optimiser.step()
        calls, values = loss_inputs(kind)
        if name == "ndcg":  # it ranks, and decides nothing
            del calls["predict"]
        if name.endswith("-calibrated"):
            calibrate(loss, kind)
        data = INPUTS[add_inputs(f"batch-{name}", calls, **values)]
        with_proba = data | {"calls": data["calls"] | {"predict_proba": [["", "scores"]]}}
        if kind in ("binary", "classes", "labels") and attempt(
            name, "give probabilities", partial(support.decisions, loss, with_proba)
        ):
            data = INPUTS[f"batch-{name}"] = with_proba
        if not keep(f"losses/{name}", loss, f"batch-{name}", ".pt"):
            continue
        PICKLES[f"losses/{name}.state.pt"] = support.pickled(loss.state_dict(), ".pt")
        public = ("metric", "constraints_", "gap_", "exact_", "num_tags", "batch_first", "inference", "solver_params")
        CASES[f"losses/{name}"] |= {
            "attributes": {key: plain(getattr(loss, key)) for key in public if hasattr(loss, key)},
            "state": plain(dict(loss.state_dict())),
            "decisions": support.decisions(loss.eval(), data),
            "evaluated": support.value_and_gradients(loss, data),
            "trained": support.value_and_gradients(loss.train(), data)["value"],
        }


def write(path, members):
    with zipfile.ZipFile(path, "x") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where to write; a release's files are never replaced")
    parser.add_argument("--models", type=Path, default=Path(__file__).parent / "v1", help="the first release's files")
    options = parser.parse_args()
    if any(options.folder.glob("*.zip")):
        parser.error(f"{options.folder} holds a release already; name a new folder.")

    warnings.simplefilter("error")
    table, binary = make_rows()
    freeze_classifiers()
    freeze_structures()
    freeze_decisions()
    freeze_automatic()
    freeze_commands()
    freeze_unfitted()
    freeze_loaded(options.models)
    freeze_metrics()
    freeze_objectives()
    freeze_results(table, binary)
    freeze_losses()

    libraries, homes = (
        ("numpy", "scipy", "pandas", "sklearn", "joblib", "torch", "lightgbm", "xgboost"),
        packages_distributions(),
    )
    versions = {
        "metricfit": metricfit.__version__,
        "python": sys.version.split()[0],
        "protocol": pickle.DEFAULT_PROTOCOL,
    }
    versions |= {name: version(homes[name][0]) for name in libraries}
    options.folder.mkdir(parents=True, exist_ok=True)
    write(options.folder / "pickles.zip", PICKLES)
    records = {"cases.json": json.dumps(CASES), "inputs.json": json.dumps(support.encode(INPUTS))}
    write(options.folder / "expected.zip", records)
    (options.folder / "versions.json").write_text(json.dumps(versions, indent=2) + "\n")


if __name__ == "__main__":
    main()
