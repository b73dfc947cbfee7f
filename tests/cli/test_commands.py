import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import confusion_matrix, fbeta_score
from support import binary_data, multiclass_data, shared

from metricfit import MetricClassifier, load, save
from metricfit.cli import main
from metricfit.metrics._names import NAMED

FIT = ["fit", "data.csv", "--target", "state", "--metric", "f2", "-o", "m", "--no-search"]


def run(*arguments, code=0, **options):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def predictions(*arguments, **options):
    return pd.read_csv(io.StringIO(run("predict", *arguments, **options).stdout))["prediction"].tolist()


def scores(result):
    return {name.strip(): float(value) for name, value in re.findall(r"(?m)^(.*?)  +(-?\d+\.\d{4})", result.stdout)}


@pytest.fixture
def validated():
    """Marks a test of the held-out results."""


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch, request):
    if "validated" not in request.fixturenames:
        request.getfixturevalue("unvalidated")
    monkeypatch.chdir(tmp_path)
    X, y = binary_data(400)
    table = pd.DataFrame({"dose": (1000 + 100 * X[:, 0]).round(1), "ward": np.where(X[:, 1] > 0, "east", "west")})
    table["age"] = np.where(X[:, 3] > 1, np.resize(["?", "NA", ""], 400), X[:, 2].round(2))
    table["state"] = np.where(y, "ill", "well")
    table.to_csv("data.csv", index=False)
    return table


def test_fit_predict_and_evaluate_agree(table):
    assert "positive class is 'ill', the rarer" in run(*FIT).stderr
    predicted = predictions("m", "data.csv")
    assert predicted == load("m").predict(pd.read_csv("data.csv")).tolist()
    report = json.loads(run("evaluate", "m", "data.csv", "--json").stdout)
    assert report["value"] == pytest.approx(fbeta_score(table["state"], predicted, beta=2, pos_label="ill"))
    assert report["value"] > 0.7
    assert report["confusion"]["counts"] == confusion_matrix(table["state"], predicted).tolist()
    assert scores(run("evaluate", "m", "data.csv")) == {"m": round(report["value"], 4)}


def test_prediction_finds_columns_by_name_and_notes_new_categories(table):
    run(*FIT)
    expected = predictions("m", "data.csv")
    other = table[["age", "ward", "dose"]].assign(extra="x").rename(columns={"dose": " Dose"})
    assert predictions("m", "-", input=other.to_csv(index=False, sep=";")) == expected
    assert predictions("m", "-", input=other[:1].to_csv(index=False)) == expected[:1]
    other.assign(ward="north").to_csv("new.csv", index=False)
    result = run("predict", "m", "new.csv", "-o", "out.csv")
    assert "400 value(s) of 'ward'" in result.stderr
    assert not result.stdout
    assert len(pd.read_csv("out.csv")) == 400


def test_a_row_with_every_cell_missing_still_gets_a_prediction():
    run(*FIT)
    assert len(predictions("m", "-", input="dose,ward,age\n1,east,2\n,,\n3,west,4\n")) == 3


def test_a_file_without_a_header(table):
    run(*FIT)
    table.to_csv("bare.csv", index=False, header=False)
    run("fit", "bare.csv", "--target", 4, "--metric", "f2", "-o", "bare", "--no-search")
    assert predictions("bare", "bare.csv") == predictions("m", "data.csv")


def test_options_reach_the_model(table):
    run(*FIT, "--positive", "WELL", "--drop", "age,ward", "-C", 2, "--smoothing", "inf")
    encoder, model = load("m")
    assert (model.pos_label, model.C, model.smoothing) == ("well", 2, np.inf)
    assert encoder.get_feature_names_out().tolist() == ["dose"]


def test_rows_without_a_label_are_counted_and_marks_of_missing_cells_are_kept(table):
    table.loc[[3, 9], "state"], table.loc[5, "age"] = "?", "unknown"
    table.to_csv("data.csv", index=False)
    assert "line 7 has 'unknown'" in run(*FIT, code=2).stderr
    assert (
        "Left out 2 row(s) with no value for 'state', the first on line 5" in run(*FIT, "--missing", "unknown").stderr
    )
    assert len(predictions("m", "data.csv")) == 400


def test_costs_with_an_extra_action(table, validated):
    Path("costs.csv").write_text(",ill,well,refer\nill,0,5,0.4\nwell,1,0,0.4\n")
    result = run("fit", "data.csv", "--target", "state", "--costs", "costs.csv", "-o", "m", "--no-search")
    assert scores(result)["logistic regression, cheapest action"] < scores(result)["logistic regression, at 0.5"]
    assert set(predictions("m", "data.csv")) == {"ill", "well", "refer"}


def test_constraints_are_shown_and_warnings_are_plain_lines(validated):
    assert re.search(r"0\.\d+ (met|missed)", run(*FIT, "--seed", 0, "--metric", "precision given recall >= 0.8").stdout)
    assert json.loads(run("evaluate", "m", "data.csv", "--json").stdout)["constraints"][0]["met"]
    assert run(*FIT, "--metric", "recall").stderr.count("Warning: Predicting every row positive") == 1


@pytest.mark.parametrize("named", [True, False])
def test_a_model_saved_from_python(named):
    X, y = multiclass_data()
    frame = pd.DataFrame(X, columns=list("abc"))
    save(model := MetricClassifier("absolute").fit(frame if named else X, y), "m")
    frame.to_csv("new.csv", index=False)
    frame.assign(level=y).to_csv("data.csv", index=False)
    assert predictions("m", "new.csv") == model.predict(frame if named else X).tolist()
    report = json.loads(run("evaluate", "m", "data.csv", "--target", "level", "--json").stdout)
    assert report["value"] == -model.score(frame if named else X, y)


def test_a_tiny_file_is_fitted_without_a_held_out_score(validated):
    Path("data.csv").write_text("x,state\n1,a\n2,a\n3,b\n")
    assert "too few rows" in run(*FIT).stderr
    assert predictions("m", "data.csv") == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*FIT, "--target", "stat"], "no column 'stat' (--target)"),
        ([*FIT, "--target", "dose"], "different values"),
        ([*FIT, "--metric", "recal"], "Did you mean 'recall'?"),
        ([*FIT, "--metric", "absolute"], "needs numbers"),
        ([*FIT, "--positive", "sick"], "--positive is 'sick'"),
        ([*FIT, "--drop", "dose,ward,age"], "No column is left"),
        ([*FIT, "--drop", "size"], "no column 'size' (--drop)"),
        ([*FIT, "--costs", "data.csv"], "only one"),
        ([*FIT, "-C", "0"], "C is 0.0"),
        ([*FIT, "-o", "nowhere/m"], "folder nowhere does not exist"),
        ([*FIT, "-o", "data.csv"], "would overwrite an input"),
        (["fit", "absent.csv", *FIT[2:]], "does not exist"),
        (["predict", "data.csv", "data.csv"], "not a metricfit model"),
        (["predict", "m", "m"], "zip archive"),
        (["predict", "m", "few.csv"], "needs the column(s) 'ward', 'age'"),
        (["evaluate", "m", "few.csv"], "no column 'state'"),
    ],
)
def test_a_refusal_is_one_message_and_changes_no_file(arguments, message):
    run(*FIT)
    Path("few.csv").write_text("dose\n1\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(*arguments, code=2)
    assert message in result.stderr
    assert result.stderr.count("Error:") == 1
    assert not result.stdout
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_metrics_lists_every_name():
    assert set(NAMED) <= set(run("metrics").stdout.split())


def test_the_main_job_on_the_thyroid_data(validated):
    path = shared("binary/hypothyroid.csv")
    found = scores(run("fit", path, "--target", "target", "--metric", "f2", "-o", "m", "--no-search"))
    assert found["metricfit"] > found["logistic regression, at 0.5"]
    assert fbeta_score(pd.read_csv(path)["target"], predictions("m", path), beta=2) > 0.8


def test_costs_may_name_columns_which_need_not_be_features(table):
    table["stake"] = np.resize([1, 40], 400)
    table.to_csv("data.csv", index=False)
    Path("costs.csv").write_text(",well,refer,ill\nill,1 + 2*stake,3,-0.5 * Stake\nwell,0,3,4\n")
    run("fit", "data.csv", "--target", "state", "--costs", "costs.csv", "--drop", "stake", "-o", "m", "--no-search")
    predicted, ill = np.array(predictions("m", "data.csv")), table["state"] == "ill"
    assert (predicted[1::2] == "ill").mean() > (predicted[::2] == "ill").mean() + 0.2
    paid = np.select(
        [predicted == "refer", ill & (predicted == "ill"), ill, predicted == "ill"],
        [3, -0.5 * table["stake"], 1 + 2 * table["stake"], 4],
    )
    assert json.loads(run("evaluate", "m", "data.csv", "--json").stdout)["value"] == pytest.approx(paid.mean())
    assert load("m").score(table, table["state"]) == pytest.approx(-paid.mean())
    assert load("m")[:-1].transform(table).shape == (400, 5)
    assert load("m")[:].predict(table).tolist() == predicted.tolist()
    free_referrals = np.tile([[0, 5, -100], [4, 0, -100]], (400, 1, 1))
    assert set(load("m").predict(table, costs=free_referrals)) == {"refer"}
    table.drop(columns="stake").to_csv("new.csv", index=False)
    assert "costs need the column 'stake'" in run("predict", "m", "new.csv", code=2).stderr
    Path("costs.csv").write_text(",well,ill\nill,stake*dose,0\nwell,0,4\n")
    assert (
        "is not a cost" in run("fit", "data.csv", "--target", "state", "--costs", "costs.csv", "-o", "m", code=2).stderr
    )


def test_small_data_is_searched_over_the_settings_left_open():
    assert "Cross-validation chose C 3, smoothing" in run(*FIT[:-1], "-C", 3, "--model", "rbf", "--gamma", 0.1).stderr
    assert load("m")[1].cv_results_["params"] == [{"C": 3, "smoothing": s, "gamma": 0.1} for s in (np.inf, 1, 0.1)]
    assert "Cross-validation" not in run(*FIT).stderr
    assert type(load("m")[1]) is MetricClassifier


def test_levels_give_text_an_order(table):
    table["state"] = np.array(["low", "Mid", "high"])[np.digitize(table["dose"], [950, 1050])]
    table.to_csv("data.csv", index=False)
    run(*FIT[:5], "absolute", "-o", "m", "--levels", "low,mid,high,extreme", "-C", 10, "--smoothing", 1)
    assert load("m")[1]._metric.levels == ("low", "Mid", "high", "extreme")
    assert (predictions("m", "data.csv") == table["state"]).mean() > 0.95


@pytest.mark.parametrize(
    ("metric", "model"), [("roc_auc", "linear"), ("macro_f1", "linear"), ("recall@20%", "boosted")]
)
def test_boosted_models_and_metrics_beyond_binary(metric, model, table, validated):
    shown = scores(
        run(*FIT[:5], metric, "-o", "m", "--model", model, "--smoothing", 1, *["--no-search"] * (model == "linear"))
    )
    assert shown["metricfit"] > 0.7 * max(shown.values())
    value = json.loads(run("evaluate", "m", "data.csv", "--json").stdout)["value"]
    assert value == pytest.approx(load("m").score(table, table["state"]))
