import json

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run
from matching_support import linked_points, pair_table
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score, fbeta_score, recall_score

from metricfit import Matcher, load, save

FIT = "fit pairs.csv --group scene --left old --right new --target same -o m"
X, Y = linked_points(40)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pair_table(X, Y).sample(frac=1, random_state=0, ignore_index=True)
    table.to_csv("pairs.csv", index=False)
    return table


def test_the_commands_agree_with_the_matcher_whatever_the_order_of_lines(table):
    assert "logistic regression, then assignment" in run(FIT).stdout
    features = table[["dx", "dy", "dz"]].to_numpy()
    scaled = [(x.round(3) - features.mean(axis=0)) / features.std(axis=0) for x in X]
    model = Matcher().fit(scaled, Y)
    assert_allclose(load("m").matcher.coef_, model.coef_, atol=0.01)

    found = output_table("predict m pairs.csv")
    assert list(found) == ["scene", "old", "new", "prediction", "probability"]
    expected = table[["scene", "old", "new"]].merge(pair_table(X, model.predict(scaled)), how="left")
    assert found.iloc[:, :3].equals(table.iloc[:, :3])
    assert list(found["prediction"]) == list(expected["same"]) == list(load("m").predict(table))
    assert found["probability"].sum() == pytest.approx(table["same"].sum(), rel=0.05)

    record = json.loads(run("evaluate m pairs.csv --json").stdout)
    right = (found["prediction"] == table["same"]).groupby([table["scene"], table["old"]]).all()
    assert (record["value"], record["n_left"]) == (pytest.approx(right.mean()), len(right))
    assert record["f1"] == pytest.approx(f1_score(table["same"], found["prediction"]))
    assert f"{right.mean():.4f}" in run("evaluate m pairs.csv").stdout


def test_one_group_of_sparse_candidates_with_text_labels(table):
    table = table[(table["dx"] < 1) | (table["same"] == 1)]
    table = table.assign(old=table["scene"] + table["old"], new=table["scene"] + table["new"])
    table.assign(same=np.where(table["same"], "link", "other")).drop(columns="scene").to_csv("pairs.csv", index=False)
    assert (
        "held-out"
        in run("fit pairs.csv --left old --right new --target same --positive link --smoothing 0 -o m").stdout
    )
    found = output_table("predict m pairs.csv")
    assert list(found) == ["old", "new", "prediction"]
    links = found[found["prediction"] == "link"]
    assert links["old"].is_unique
    assert links["new"].is_unique
    assert f1_score(table["same"], found["prediction"] == "link") > 0.85


def test_one_web_of_pairs_is_validated_by_its_left_items():
    points = np.random.default_rng(0).normal(size=(30, 3))
    pair_table([np.abs(points[:, None] - points)], [np.arange(30)]).to_csv("pairs.csv", index=False)
    title, _, ours, _ = run(FIT).stdout.splitlines()
    assert title.startswith("900 held-out pairs, 5 folds")
    assert float(ours.split()[1]) > 0.9


def test_a_metric_of_links_and_its_constraints_reach_the_matcher(table):
    assert "recall >= 0.8" in run(FIT + " --metric 'f2 given recall >= 0.8' --confidence 0.9").stdout
    assert load("m").matcher.confidence == 0.9
    record, predicted = json.loads(run("evaluate m pairs.csv --json").stdout), load("m").predict(table)
    assert record["value"] == pytest.approx(fbeta_score(table["same"], predicted, beta=2))
    assert record["constraints"][0]["value"] == pytest.approx(recall_score(table["same"], predicted))


def test_a_tiny_table_of_full_matchings_fits_without_a_score():
    pair_table([np.eye(3)[:, :, None] + np.arange(3)], [np.arange(3)]).to_csv("pairs.csv", index=False)
    result = run(FIT + " --model matching")
    assert result.stdout == ""
    assert "as many pairs as possible" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (["s", "a", "b", 0, 0, 0, 0], "In scene 's', old 'a' and new 'b' are listed twice, on lines 2 and 3"),
        (["s", "c", "b", 0, 0, 0, 1], "In scene 's', new 'b' is matched twice, on lines 2 and 3"),
        (["s\xa0", " a", "c", 0, 0, 0, 1], "In scene 's', old 'a' is matched twice"),
        (["s", "", "c", 0, 0, 0, 0], "'old' is empty on line 3"),
        (["s", "c", "c", "far", 0, 0, 0], "line 3 has 'far'"),
        (["s", "c", "c", 0, 0, 0, 2], "'same' holds "),
    ],
)
def test_a_bad_line_is_named(table, line, message):
    run(FIT)
    pd.concat([pd.DataFrame([["s", "a", "b", 0, 0, 0, 1], line], columns=table.columns), table]).to_csv(
        "pairs.csv", index=False
    )
    assert message in run(FIT, code=2).stderr
    assert message in run("evaluate m pairs.csv", code=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (FIT.replace("--right new", ""), "Missing option '--right'"),
        (FIT.replace("--right new", "--right old"), "a different column"),
        (FIT.replace("--group scene", ""), "with --group"),
        (FIT.replace("old", "odl"), "Did you mean 'old'"),
        (FIT + " --metric roc_auc", "cannot be trained"),
        (FIT + " --model linear", "leave out --model linear"),
        ("predict python.model pairs.csv", "saved from Python"),
    ],
)
def test_bad_options_are_refused(line, message):
    save(Matcher().fit(X, Y), "python.model")
    assert message in run(line, code=2).stderr
