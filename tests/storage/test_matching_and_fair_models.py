import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fair_support import grouped_data
from matching_support import linked_points
from numpy.testing import assert_allclose, assert_array_equal

from metricfit import FairClassifier, Matcher, load, save
from metricfit.storage._archive import read_archive, write_archive

SAVED = Path(__file__).parent / "saved" / "v1"


def recorded(folder):
    return json.loads((SAVED / folder / "expected.json").read_text())


def test_a_saved_matcher_predicts_as_recorded():
    model, record = load(SAVED / "matching" / "matcher.model"), recorded("matching")
    assert model.predict([record["example"]])[0].tolist() == record["columns"]
    assert_allclose(model.predict_marginals([record["example"]])[0], record["marginals"], atol=1e-3)


def test_a_saved_matcher_of_tables_predicts_as_recorded():
    table = pd.DataFrame(recorded("matching")["table"])
    assert load(SAVED / "matching" / "table.model").predict(table).tolist() == table["prediction"].tolist()


@pytest.mark.parametrize("name", ["classifier", "table"])
def test_a_saved_fair_model_predicts_as_recorded(name):
    model, record = load(SAVED / "fairness" / f"{name}.model"), recorded("fairness")
    table = pd.DataFrame(record["rows"])
    groups = {} if name == "table" else {"sensitive_features": table[["sex", "area"]]}
    X = table if name == "table" else table[["income", "debt"]]
    assert_allclose(model.predict_proba(X, **groups)[:, 1], record[name]["probability"], atol=1e-9)
    assert model.predict(X, **groups).tolist() == record[name]["prediction"]


@pytest.mark.parametrize("keep", [0.8, 1])
def test_a_matcher_survives_a_file(tmp_path, keep):
    X, y = linked_points(keep=keep)
    save(model := Matcher(C=2, smoothing=np.inf).fit(X, y), tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert_array_equal(loaded.coef_, model.coef_)
    assert vars(loaded) | {"coef_": None} == vars(model) | {"coef_": None}


@pytest.mark.parametrize("make", [list, lambda g: pd.DataFrame({"a": pd.cut(g, 2), "b": g > 0, "c": g / 2})])
def test_a_fair_classifier_survives_a_file(tmp_path, make):
    X, y, groups = grouped_data(n_groups=3)
    y, groups = np.where(y, "hired", "refused"), make(groups)
    model = FairClassifier("equalized_odds", tolerance=0.01, pos_label="hired").fit(X, y, sensitive_features=groups)
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert (loaded.get_params(), loaded.groups_) == (model.get_params(), model.groups_)
    assert str(loaded.report(X, y, sensitive_features=groups)) == str(model.report(X, y, sensitive_features=groups))


@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("matching/matcher", ["fitted", "coef_"], np.ones(7)),
        ("matching/matcher", ["fitted", "unmatched_score_"], np.nan),
        ("matching/matcher", ["temperature"], 2),
        ("matching/table", ["labels"], [1]),
        ("matching/table", ["columns", "left"], None),
        ("matching/table", ["encoder", "columns"], []),
        ("fairness/classifier", ["fitted", "multipliers_"], np.ones((3, 2))),
        ("fairness/classifier", ["fitted", "flips_"], np.full((4, 2), np.nan)),
        ("fairness/classifier", ["criterion"], "other"),
        ("fairness/classifier", ["sensitive_names"], ["sex"]),
        ("fairness/table", ["classifier", "sensitive_names"], None),
        ("fairness/table", ["encoder", "columns"], []),
    ],
)
def test_a_damaged_record_is_refused(tmp_path, name, keys, value):
    with pytest.MonkeyPatch.context() as patch:  # the file is read and written in the format that it has
        patch.setattr("metricfit.storage._archive.migrate", lambda record, version: record)
        patch.setattr("metricfit.storage._archive.FORMAT_VERSION", 1)
        part = record = read_archive((SAVED / f"{name}.model").read_bytes())
        write_archive(tmp_path / "whole", record)
        for key in keys[:-1]:
            part = part[key]
        assert keys[-1] in part
        part[keys[-1]] = value
        write_archive(tmp_path / "m", record)
    load(tmp_path / "whole")
    with pytest.raises(ValueError, match="is damaged"):
        load(tmp_path / "m")
