import errno
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from support import binary_data, multiclass_data, random_costs

from metricfit import MetricClassifier, MetricClassifierCV, load, save
from metricfit.metrics import Abstain, ConfusionMetric, CostMatrix, Ordinal, Taxonomy, get
from metricfit.storage._archive import FORMAT_VERSION

SAVED = Path(__file__).parent / "saved"
LETTERS = np.array(list("abcé"))


def own_f1(c):
    return 2 * c.tp / (c.ap + c.pp)


@pytest.fixture
def path(tmp_path):
    save(MetricClassifier("absolute").fit(*multiclass_data()), tmp_path / "a.model")
    return tmp_path / "a.model"


@pytest.mark.parametrize("smoothing", [0, 1, np.inf])
@pytest.mark.parametrize(
    ("metric", "labels"),
    [
        ("accuracy", LETTERS.astype(object)),
        (get("accuracy"), np.array([False, True])),
        ("squared", np.array([0.5, 1, 2, 4])),
        (Abstain(0.3), np.int8([1, 2, 3, 4])),
        (Ordinal([*LETTERS, "z"]), LETTERS),
        (Taxonomy({1: "x", 2: "x", 3: "y", 4: None}), np.arange(1, 5)),
        (CostMatrix(random_costs(2, 1)), LETTERS[:2]),
        ("precision given recall >= 0.8", LETTERS[:2]),
        (ConfusionMetric("fp + 3*fn", False, subject_to="pp/all <= 0.7", pos_label="a"), LETTERS[:2]),
    ],
    ids=str,
)
def test_a_model_comes_back_whole(metric, labels, smoothing, tmp_path):
    X, y = multiclass_data(n_classes=len(labels))
    X, y = pd.DataFrame(X, columns=["x", "y", "$z"]), labels[y]
    model = MetricClassifier(metric, smoothing=smoothing, C=np.float32(2)).fit(X, y)
    save(model, tmp_path / "m")
    loaded = load(str(tmp_path / "m"))
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    for name in (name for name in vars(model) if name.endswith("_")):
        assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert loaded.score(X, y) == model.score(X, y)
    if smoothing:
        assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(clone(loaded).fit(X, y).coef_, model.coef_)


def cubic(A, B):
    return (A @ B.T + 1) ** 3


@pytest.mark.parametrize(
    ("model", "prepare"),
    [
        (MetricClassifier(kernel="rbf"), np.asarray),
        (MetricClassifier("absolute", kernel="poly", ordinal_form="cut_points"), sparse.csr_array),
        (MetricClassifier(kernel="precomputed", smoothing=0), lambda X: X @ X.T),
        (MetricClassifier(kernel=cubic), np.asarray),
        (MetricClassifierCV("absolute", Cs=np.array([0.1, 1]), cv=KFold(2)), pd.DataFrame),
        (MetricClassifierCV(kernel=cubic, Cs=[0.1], cv=2), np.asarray),
    ],
)
def test_kernel_models_and_searches_come_back_whole(model, prepare, path):
    X, y = multiclass_data(60)
    X, needs = prepare(X), {"kernel": cubic} if model.kernel is cubic else {}
    save(model.fit(X, y), path)
    loaded = load(path, **needs)
    assert vars(loaded).keys() - {"n_features_in_"} == vars(model).keys() - {"n_features_in_"}
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert loaded.score(X, y) == model.score(X, y)
    for name, column in getattr(model, "cv_results_", {}).items():
        assert_array_equal(loaded.cv_results_[name], column)
    with pytest.raises(ValueError, match="kernel="):
        load(path, **{} if needs else {"kernel": cubic})


def test_a_function_is_saved_by_name_only(path):
    X, y = binary_data()
    model = MetricClassifier(own_f1, pos_label=0).fit(X, y)
    save(model, path)
    save(load(path), path)
    assert_array_equal(load(path).predict(X), model.predict(X))
    with pytest.raises(ValueError, match=r"'own_f1'.*load\(path, metric=\.\.\.\)"):
        load(path).score(X, y)
    assert load(path, metric=own_f1).score(X, y) == model.score(X, y)


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_the_first_two_formats_still_open(version):
    expected = json.loads((SAVED / f"v{version}" / "expected.json").read_text())
    assert {path.name for path in (SAVED / f"v{version}").glob("*.model")} == expected.keys()
    for name, case in expected.items():
        model, X = load(SAVED / f"v{version}" / name), pd.DataFrame(case["X"])
        assert model.predict(X).tolist() == case["predictions"]
        assert_allclose(model.decision_function(X), case["scores"], atol=1e-6)
        if case["probabilities"] is not None:
            assert_allclose(model.predict_proba(X), case["probabilities"], atol=1e-6)
        assert model.score(X, case["y"]) == pytest.approx(case["score"])


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(members["model.json"])
    change(index, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"model.json": json.dumps(index)}).items():
            archive.writestr(name, data)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index, members: index.update(version=FORMAT_VERSION + 1), "upgrade metricfit"),
        (lambda index, members: index.update(format="other"), "another format"),
        (lambda index, members: index["model"]["fitted"].pop("coef_"), "lacks 'coef_'"),
        (lambda index, members: index["model"]["fitted"].update(n_features_in_=9), "do not fit together"),
        (lambda index, members: index["model"]["fitted"]["_policy"].update(metric="__import__('os')"), "unknown name"),
        (lambda index, members: members.update({"1.npy": npy(np.array([{}]))}), "array of type object"),
        (lambda index, members: members.update({"1.npy": npy(np.full((4, 3), np.nan))}), "do not fit together"),
    ],
)
def test_a_changed_file_is_refused_with_the_cause(path, change, message):
    rewrite(path, change)
    with pytest.raises(ValueError, match=f"a.model.*{message}"):
        load(path)


def test_foreign_files_are_refused(path):
    np.savez(stream := io.BytesIO(), x=np.ones(3))
    for data in (b"", b"a,b\n1,2\n", pickle.dumps(load(path)), stream.getvalue(), path.read_bytes()[:-30]):
        path.write_bytes(data)
        with pytest.raises(ValueError, match="damaged, or is not a metricfit model"):
            load(path)


def test_a_flipped_byte_is_refused_or_harmless(path):
    data, X = path.read_bytes(), multiclass_data()[0]
    expected, refused = load(path).decision_function(X), 0
    for place in range(0, len(data), 3):
        path.write_bytes(data[:place] + bytes([data[place] ^ 0x55]) + data[place + 1 :])
        try:
            model = load(path)
        except ValueError:
            refused += 1
        else:
            assert_array_equal(model.decision_function(X), expected)
    assert refused > len(data) // 6


def test_saving_to_a_device_does_not_replace_it(path):
    save(load(path), os.devnull)
    assert not Path(os.devnull).is_file()


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*a\.model'"):
        save(MetricClassifier().fit(*binary_data()), path)
    with pytest.raises(NotFittedError):
        save(MetricClassifier(), path)
    with pytest.raises(TypeError, match="got a LogisticRegression"):
        save(LogisticRegression(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_fault_of_the_program_is_not_blamed_on_the_file(path, monkeypatch):
    monkeypatch.setattr(MetricClassifier, "__init__", lambda self, **parameters: self.no_such_attribute)
    with pytest.raises(AttributeError, match="no_such_attribute"):
        load(path)
