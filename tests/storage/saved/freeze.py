"""Pickle every kind of object that the installed release hands to a user, and record what each one does.

    python tests/storage/saved/freeze.py tests/storage/saved/v2/pickles

Run it once for each release, into a new folder. What the release cannot do with its own objects is printed, and is
not asked of later ones.
"""

import argparse
import copy
import json
import pickle
import subprocess
import sys
import tempfile
import warnings
import zipfile
from importlib import import_module
from importlib.metadata import packages_distributions, version
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metricfit
from metricfit import FairClassifier, GraphTagger, Matcher, MetricClassifier, MetricClassifierCV, SequenceTagger
from metricfit.boosting import BoostedMetricClassifier, Objective
from metricfit.compat.ap_perf import Confusion_Matrix, PerformanceMetric, common_metrics
from metricfit.metrics import Abstain, ConfusionMetric, CostMatrix, Ordinal, PerOutput, Taxonomy, get
from metricfit.report import compare

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
import pickle_support as support
from pickle_support import BIO, EXTRA_ACTION, GROUPS, call, own_f1, own_kernel, plain

RNG = np.random.default_rng(0)
LEVELS = ["low", "mid", "high"]
PREDICTING = ("predict", "predict_proba", "decision_function", "predict_top", "predict_marginals")
INPUTS, CASES, PICKLES = {}, {}, {}


def noise(*shape):
    return RNG.normal(size=shape).round(2)


def add_inputs(name, calls, **values):
    """Each call is written as "X y costs=prices": its arguments, by their keys in the values."""
    pairs = {method: [word.rpartition("=")[::2] for word in text.split()] for method, text in calls.items()}
    INPUTS[name] = {"calls": {method: list(map(list, found)) for method, found in pairs.items()}, "values": values}
    return name


def add_rows(name, X, y, n_test=20, **others):
    """A classifier's inputs: all rows to fit, the first ones to predict, and a few as one more piece of a stream."""
    values = {}
    for key, value in {"X": X, "y": y, **others}.items():
        values |= {key: value, f"test_{key}": value[:n_test], f"few_{key}": value[:8]}

    def given(prefix, keys=others):
        return " ".join(f"{key}={prefix}{key}" for key in keys)

    calls = dict.fromkeys(PREDICTING, f"test_X {given('test_', others.keys() & {'sensitive_features'})}")
    calls |= {"fit": f"X y {given('')}", "score": f"test_X test_y {given('test_')}"}
    calls["predict"] = f"test_X {given('test_', others.keys() - {'sample_weight'})}"
    if np.ndim(y) == 1:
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
    case["fits"] = bool(attempt(name, "fit", lambda: support.fit_again(opened(), data)))
    with tempfile.TemporaryDirectory() as folder:
        again = attempt(name, "be saved", lambda: [support.through_a_file(opened(), Path(folder, "m"), functions)])
    case["saves"] = bool(again)
    if isinstance(model, MetricClassifier) and hasattr(model, "coef_") and "partial_fit" in data["calls"]:

        def go_on():
            twin = opened()
            assert support.goes_on_learning(twin, data), "its step is not clearly shorter than starting again"
            return plain(call(twin, "predict", data))

        case["continued"] = attempt(name, "go on learning", go_on)


def fit(name, model, inputs, suffix=".pkl", **functions):
    keep_model(name, call(model, "fit", INPUTS[inputs]), inputs, suffix, **functions)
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
    add_rows("groups", X, binary, sensitive_features=np.where(X[:, 0] + noise(90) > 0, "f", "m"))
    add_rows("two-groupings", frame, binary, sensitive_features=mixed[["sex"]].assign(old=X[:, 2] > 0))
    return frame.assign(ward=wards), binary, names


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
}


def fit_family(prefix, family, kind, **options):
    metric, inputs = FAMILIES[family]
    functions = {"metric": "own_f1"} if metric is own_f1 else {}
    functions |= {"kernel": "own_kernel"} if options.get("kernel") is own_kernel else {}
    return fit(f"{prefix}-{family}", kind(metric, **options), inputs, **functions)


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
    fit("precomputed", MetricClassifier("f1", kernel="precomputed"), "gram")
    fit("pos-label", MetricClassifier("recall@30%", pos_label="ill"), "words")
    fit("joblib", MetricClassifier(Abstain(0.3)), "levels", ".joblib")

    streams = {family: (family, {}) for family in ("f1", "formula", "constrained", "abstain", "row-costs")}
    streams |= {"free": ("f1", {"game": "free_count", "batch_size": 10}), "after-fit": ("f1", {})}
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
        for family in FAMILIES:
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

    partners = [RNG.permutation(3) for _ in range(8)]
    pairs = [(np.eye(3)[y][:, :, None] + 0.5 * noise(3, 3, 2)).round(2) for y in partners]
    add_examples("pairs", pairs, partners)
    add_examples("some-pairs", [(x, x[:, :, 0] < 9) for x in pairs], [np.where(y == 2, -1, y) for y in partners])
    fit("matcher", Matcher(), "pairs")
    fit("matcher-unsmoothed", Matcher(smoothing=0), "pairs")
    fit("matcher-unmatched", Matcher(C=2, smoothing=np.inf), "some-pairs")


def freeze_unfitted():
    models = {
        "classifier": (MetricClassifier(Ordinal(LEVELS), C=2.0), "levels"),
        "search": (MetricClassifierCV("f1", Cs=[1], cv=2), "binary"),
        "boosted": (BoostedMetricClassifier(n_estimators=2, cv=2, params={"min_data_in_leaf": 5}), "classes"),
        "fair": (FairClassifier(), "groups"),
        "sequence": (SequenceTagger(forbidden="bio"), "sentences"),
        "graph": (GraphTagger(), "trees"),
        "matcher": (Matcher(), "pairs"),
        "pipeline": (make_pipeline(StandardScaler(), MetricClassifier(own_f1)), "binary"),
    }
    for name, (model, inputs) in models.items():
        keep(f"unfitted/{name}", model, inputs, attributes=plain(model))


def freeze_loaded(saved, table, binary, names):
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

    table = table.assign(
        a=table["a"].mask(table["a"] > 1.5),
        weight=[f"{70 + 5 * value:.1f} kg" for value in table["c"]],
        day=[f"2020-{1 + row % 12:02}-{1 + row % 28:02}" for row in range(len(table))],
        id=range(len(table)),
    )
    commands = {
        "plain": (binary, "--metric f1 --no-search"),
        "search": (names, f"--metric qwk --levels {','.join(LEVELS)} --search -C 1 --smoothing 1"),
        "rbf": (names, "--model rbf --no-search"),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.model")
        for name, (y, options) in commands.items():
            table.assign(y=y).to_csv(Path(folder, "a.csv"), index=False)
            command = f"-m metricfit fit a.csv --target y -o a.model {options}".split()
            subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)
            keep_model(f"command-{name}", metricfit.load(path), add_rows(f"table-{name}", table, y))
            path.unlink()

        def reopened(model, **functions):
            metricfit.save(call(model, "fit", INPUTS["binary"]), path)
            return metricfit.load(path, **functions)

        keep_model("loaded-without-function", reopened(MetricClassifier(own_f1)), "binary")
        model = reopened(MetricClassifier(own_f1, kernel=own_kernel), metric=own_f1, kernel=own_kernel)
        keep_model("loaded-with-functions", model, "binary", metric="own_f1", kernel="own_kernel")


def freeze_metrics():
    for family, (spec, inputs) in FAMILIES.items():
        metric, values = get(spec), INPUTS[inputs]["values"]
        if family in ("row-costs", "sparse") or family.startswith("binary-"):
            continue
        y, X = values["y"], values["X"]
        guess = X[:, 0] if family in ("auc", "at-k") else np.asarray(y)[np.r_[:45, 46:90, 45]]
        name = add_inputs(f"labels-{family}", {"__call__": "y guess", "__str__": ""}, y=y, guess=guess)
        public = "greater_is_better pos_label costs labels levels power parents cost label weights names"
        public = " ".join(key for key in public.split() if hasattr(metric, key))
        keep_value(f"metrics/{family}", metric, name, ["__call__", "__str__"], public)
        if family not in ("multilabel", "outputs"):
            model = call(MetricClassifier(spec), "fit", INPUTS[inputs])
            keep(f"scorers/{family}", (metric.scorer, model), inputs, score=metric.scorer(model, X, y))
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


def freeze_objectives():
    for family, (metric, inputs) in FAMILIES.items():
        if inputs not in ("binary", "classes", "levels"):
            continue
        metric = "squared" if family == "ordinal" else metric
        values = INPUTS["binary" if inputs == "binary" else "classes"]["values"]
        width = 1 if inputs == "binary" or family in ("absolute", "ordinal", "qwk") else 3
        metric = Abstain(0.3, label=3) if family == "abstain" else metric
        name = add_inputs(f"boost-{family}", {"predict": "scores"}, X=values["X"], y=values["y"], num_class=width)
        for backend in ("lightgbm", "xgboost"):
            objective = Objective(metric)
            INPUTS[name]["values"].setdefault("scores", support.boost(objective, backend, INPUTS[name])[:20].round(3))
            found = support.answers(objective, ["predict"], INPUTS[name])
            keep(f"objectives/{backend}-{family}", objective, name, backend=backend, answers=found)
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


def freeze_losses():
    torch.manual_seed(0)
    for name, (kind, build) in support.LOSSES.items():
        loss = build()
        optimiser = torch.optim.SGD(loss.parameters(), lr=0.1) if list(loss.parameters()) else None
        for _ in range(40 if "constraint" in name or name == "outputs" else 6):
            calls, values = loss_inputs(kind)
            support.value_and_gradients(loss, INPUTS[add_inputs(f"batch-{name}", calls, **values)])
            if optimiser:
                optimiser.step()
        calls, values = loss_inputs(kind)
        data = INPUTS[add_inputs(f"batch-{name}", calls, **values)]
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
    table, binary, names = make_rows()
    freeze_classifiers()
    freeze_structures()
    freeze_unfitted()
    freeze_loaded(options.models, table, binary, names)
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
