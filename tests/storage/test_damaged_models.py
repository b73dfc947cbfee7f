"""Every kind of model, whole and with any one part of its file changed: it loads and predicts, or is refused."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from command_support import run
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal
from scipy import sparse
from support import multiclass_data, refusals

from metricfit import (
    AutoMetricClassifier,
    FairClassifier,
    GraphTagger,
    Matcher,
    MetricClassifier,
    MetricClassifierCV,
    MetricDecision,
    SequenceTagger,
    load,
    save,
)
from metricfit.boosting import BoostedMetricClassifier
from metricfit.metrics import Abstain

X, LEVELS = multiclass_data(60, 3)
Y = LEVELS == 1
TABLE = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0, "up", "down"), "day": "2024-01-30", "y": Y * 1})
TABLE = TABLE.assign(left=np.arange(60) // 3, right=np.arange(60), size=X[:, 2] ** 2)
SEQUENCES, TAGS = np.split(X, 10), np.split(np.array(["B-X", "I-X", "O"])[LEVELS], 10)
GRAPHS = [([{"x": row[0]} for row in part], [[0, 1], [1, 2]], part[:2]) for part in SEQUENCES]
PAIRS, WORDS = list(X.reshape(10, 2, 3, 3)), [["to", "York"], ["a", "hat"]]
BOOSTED = {"n_estimators": 3, "cv": 2, "smoothing": 1}

# Each model, and the arguments of its fit. It predicts from the first of those.
ESTIMATORS = {
    "linear": (MetricClassifier("f1"), X, Y),
    "abstaining": (MetricClassifier(Abstain(0.2, -1)), X, LEVELS),
    "kernel": (MetricClassifier("absolute", kernel="rbf"), X, LEVELS),
    "sparse kernel": (MetricClassifier("macro_f1", kernel="poly"), sparse.csr_array(X), LEVELS),
    "outputs": (MetricClassifierCV(["f1", "mcc"], Cs=[1], smoothings=[1], cv=2), X, np.column_stack([Y, Y])),
    "lightgbm": (BoostedMetricClassifier("f1", **BOOSTED), TABLE[["a", "b"]], Y),
    "xgboost": (BoostedMetricClassifier(backend="xgboost", **BOOSTED), X, LEVELS),
    "sequence": (SequenceTagger(forbidden="bio"), SEQUENCES, TAGS),
    "graph": (GraphTagger(), GRAPHS, TAGS),
    "matcher": (Matcher(), PAIRS, [[0, -1]] * 10),
    "fair": (FairClassifier(), X, Y),
    "decision": (MetricDecision("precomputed", "macro_f1"), X, LEVELS),
    "auto": (AutoMetricClassifier("f1", cv=2), TABLE[["a", "b"]], Y),
}
COMMANDS = {
    "table": ("t.csv --target y --costs costs.csv --no-search", TABLE),
    "fair table": ("t.csv --target y --sensitive b", TABLE),
    "pair table": ("t.csv --target y --left left --right right", TABLE),
    "text": ("words.conll", WORDS),
}
VALUES = [None, -1, 0, 3, 10**12, 0.5, 1e300, "", "x", True, [], [[]], {}, {"$float": "nan"}, {"$objects": [1, "a"]}]
ARRAYS = [
    lambda array: array[:-1],
    lambda array: array[..., :0],
    lambda array: array[None],
    lambda array: array.ravel()[0],
    lambda array: np.zeros(array.shape, int) - 7,
    lambda array: np.zeros(array.shape, bool),
    lambda array: np.full(array.shape, np.nan),
    lambda array: np.full(array.shape, "x"),
]


def groups(name):
    return {"sensitive_features": X[:, 2] > 0} if name == "fair" else {}


def predictions(model, name):
    return model.predict((ESTIMATORS | COMMANDS)[name][1], **groups(name))


@pytest.fixture(scope="module", params=[*ESTIMATORS, *COMMANDS])
def saved(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("damaged")
    if name in ESTIMATORS:
        model, *arguments = ESTIMATORS[name]
        model.fit(*arguments, **groups(name))
    else:
        TABLE.to_csv(folder / "t.csv", index=False)
        (folder / "costs.csv").write_text(",0,1\n0,0,1\n1,2*size,0\n")
        (folder / "words.conll").write_text("to O\nYork B-X\n\na O\nhat O\n")
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            run(f"fit {COMMANDS[name][0]} -o m")
        model = load(folder / "m")
    save(model, folder / "m")
    assert_equal(predictions(load(folder / "m"), name), predictions(model, name))
    with zipfile.ZipFile(folder / "m") as archive:
        return name, folder / "changed", {member: archive.read(member) for member in archive.namelist()}


def places(record):
    for key in record if isinstance(record, dict) else range(min(len(record), 3)):
        yield record, key
        if isinstance(record[key], dict | list):
            yield from places(record[key])


def with_value(members, place, value):
    index = json.loads(members["model.json"])
    every = list(places(index))
    owner, key = every[place % len(every)]
    owner[key] = value
    return members | {"model.json": json.dumps(index)}


def with_array(members, place, change):
    member = f"{place % (len(members) - 1)}.npy"
    if (array := np.load(io.BytesIO(members[member]))).size:
        np.save(stream := io.BytesIO(), change(array))
        return members | {member: stream.getvalue()}
    return members


def check(name, path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, data)
    with refusals():
        assert len(predictions(load(path), name)) in (2, 10, 60)


@pytest.mark.filterwarnings("ignore:X has feature names", "ignore:.*are new or rare", "ignore:Generating overly large")
@settings(max_examples=120)
@given(st.integers(0, 10_000), st.sampled_from(VALUES))
def test_any_value_in_a_record(saved, place, value):
    check(*saved[:2], with_value(saved[2], place, value))


@settings(max_examples=40)
@given(st.integers(0, 1000), st.sampled_from(ARRAYS))
def test_any_array_in_a_record(saved, place, change):
    check(*saved[:2], with_array(saved[2], place, change))
