"""Scored lists, validation, money and the report."""

import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, fbeta_score

from metricfit import MetricClassifier, load
from metricfit.estimators._encoder import TableEncoder
from metricfit.report._cases import Cases

FIT = "fit data.csv --target y --no-search -o m"
GAINS = ",skip,offer\nleft,0,0.3*worth - 10\nstayed,0,-10\n"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"calls": rng.normal(size=300).round(2), "noise": rng.normal(size=300).round(2)})
    table["plan"] = rng.choice(["<b>basic", "plus"], 300)
    table["worth"] = rng.choice([20, 400], 300)
    table["y"] = np.where(2.5 * table["calls"] + rng.logistic(size=300) > 2, "left", "stayed")
    table.to_csv("data.csv", index=False)
    return table


def results(output):
    """The cells of each row of a printed table, by the first."""
    rows = (re.split(r"  +", line.strip()) for line in output.splitlines()[2:])
    return {row[0]: row[1:] for row in rows}


def value(output, name="metricfit"):
    return float(results(output)[name][0])


def test_scores_and_probabilities_are_for_the_positive_class(table, unvalidated):
    run(f"{FIT} --metric f2")
    scored = output_table("predict m data.csv --id worth --scores")
    assert list(scored) == ["worth", "prediction", "score", "probability"]
    assert_allclose(scored["probability"], load("m").predict_proba(table)[:, 0])
    assert ((scored["score"] > 0) == (scored["prediction"] == "left")).all()
    run(f"{FIT} --metric roc_auc")
    assert "--scores writes the score" in run("predict m data.csv").stderr
    assert output_table("predict m data.csv --scores")["score"].corr(table["calls"]) > 0.9


def test_many_classes_have_a_column_each(table, unvalidated):
    table.assign(y=np.digitize(table["calls"], [-0.5, 0.5])).to_csv("data.csv", index=False)
    run(FIT)
    scored = output_table("predict m data.csv --scores")
    assert list(scored)[1:] == [f"{name}_{label}" for name in ("score", "probability") for label in range(3)]
    assert_allclose(scored.iloc[:, 4:], load("m").predict_proba(table))


def test_the_figures_are_those_of_models_that_never_saw_the_rows(table):
    y = table.pop("y").to_numpy(str)
    ours, usual = np.empty_like(y), np.empty_like(y)
    for train, test in Cases(y).folds(5, seed=3):
        X = TableEncoder().fit(table.iloc[train]).transform(table)
        ours[test] = MetricClassifier("f2", pos_label="left", random_state=3).fit(X[train], y[train]).predict(X[test])
        usual[test] = LogisticRegression().fit(X[train], y[train]).predict(X[test])
    output = run(f"{FIT} --metric f2 --seed 3").stdout
    expected = {"metricfit": ours, "logistic regression, at 0.5": usual, "always 'left'": np.full(300, "left")}
    for name, predicted in expected.items():
        assert value(output, name) == round(fbeta_score(y, predicted, beta=2, pos_label="left"), 4)
    assert value(output, "doing nothing (always 'stayed')") == 0
    assert value(output, "logistic regression, best threshold") > value(output, "logistic regression, at 0.5")
    # Boosted trees fit their training rows perfectly, so only a threshold set on other rows gets this far.
    assert value(output, "LightGBM, best threshold") > value(output) - 0.08


def test_groups_and_times_stop_a_model_from_scoring_by_memory():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(60), 5)
    table = pd.DataFrame({"person": [f"p{n}" for n in person], "y": rng.integers(2, size=60)[person]})
    table["noise"] = rng.normal(size=300)
    table.assign(day=pd.Timestamp(2024, 1, 1) + pd.to_timedelta(person, "D")).to_csv("data.csv", index=False)
    assert value(run(f"{FIT} --drop day").stdout) > 0.9
    assert value(run(f"{FIT} --drop day,noise").stdout) < 0.65  # a person's rows are then copies
    assert value(run(f"{FIT} --drop day --split-by person --keep person").stdout) < 0.65
    later = run(f"{FIT} --time day")
    assert value(later.stdout) < 0.65
    assert "150 later rows" in later.stdout
    assert [column.name for column in load("m")[0].columns_] == ["person", "noise"]


def test_a_search_keeps_groups_together_too(table, unvalidated):
    table.assign(shop=np.arange(300) % 3).to_csv("data.csv", index=False)
    run("fit data.csv --target y -C 1 --split-by shop -o m")
    assert [name for name in load("m")[1].cv_results_ if name.startswith("split")][-1] == "split2_test_score"


def test_a_weight_counts_as_that_many_rows(table, unvalidated):
    table["w"] = np.where(table["y"] == "left", 4, 1)
    table.to_csv("data.csv", index=False)
    run(f"{FIT} --weight w")
    encoder, model = load("m")
    expected = MetricClassifier(random_state=0).fit(encoder.transform(table), table["y"], table["w"])
    assert_allclose(model.coef_, expected.coef_)
    assert "w" not in encoder.get_feature_names_out()
    run(f"{FIT} --weight w --metric f1")
    record = json.loads(run("evaluate m data.csv --weight w --json").stdout)
    predicted = load("m").predict(table)
    assert record["value"] == pytest.approx(f1_score(table["y"], predicted, pos_label="left", sample_weight=table["w"]))
    assert record["interval"][0] < record["value"] < record["interval"][1]


def test_gains_with_named_actions_give_offers_totals_and_expected_gains(table):
    Path("gains.csv").write_text(GAINS)
    shown = results(run(f"{FIT} --gains gains.csv --report page.html").stdout)
    assert shown["doing nothing (always 'skip')"][2:] == ["0.00", "+0.00"]
    assert float(shown["metricfit"][0]) > float(shown["always 'offer'"][0]) > 0
    assert "the model earns" in Path("page.html").read_text()

    scored = output_table("predict m data.csv --scores")
    offered = scored["prediction"] == "offer"
    assert set(scored["prediction"]) == {"skip", "offer"} == set(load("m").predict(table))
    assert not offered[table["worth"] == 20].any()
    assert_allclose(scored["expected_gain"], offered * (scored["probability"] * 0.3 * table["worth"] - 10), atol=1e-9)
    record = json.loads(run("evaluate m data.csv --json").stdout)
    total = (offered * ((table["y"] == "left") * 0.3 * table["worth"] - 10)).sum()
    assert (record["value"], record["total"], record["lead"]) == pytest.approx((total / 300, total, total))
    assert (record["greater_is_better"], record["confusion"]["predicted"]) == (True, ["skip", "offer"])


def test_costs_lead_by_what_doing_nothing_would_cost(table, unvalidated):
    Path("costs.csv").write_text(",call,wait\nleft,1,6\nstayed,1,0\n")
    run(f"{FIT} --costs costs.csv")
    record = json.loads(run("evaluate m data.csv --json").stdout)
    assert record["doing_nothing"] == {"action": "wait", "total": pytest.approx(6 * (table["y"] == "left").sum())}
    assert record["lead"] == pytest.approx(record["doing_nothing"]["total"] - record["total"])
    assert record["lead"] > 0


def test_compare_takes_gains_weights_and_times(table):
    Path("gains.csv").write_text(GAINS)
    table[:60].assign(w=2, month=[f"2024-{1 + n // 5:02}" for n in range(60)]).to_csv("data.csv", index=False)
    shown = run("compare data.csv --target y --gains gains.csv --weight w --time month --folds 2 --report p.html")
    assert "mean gain" in shown.stdout
    assert value(shown.stdout) > 0
    assert "<svg" in Path("p.html").read_text()


def test_the_report_tells_the_whole_story_in_one_file():
    shown = run(f"{FIT} --metric 'precision given recall >= 0.8' --report page.html").stdout
    page = Path("page.html").read_text()
    assert not re.search(r"<b>|<script|<link|src=|href=\"[^#]", page)
    assert all(number in page for number in re.findall(r"\d\.\d{4}", shown))
    assert page.count("<svg") == 2
    sections = dict(re.findall(r"(?s)<h2>(.*?)</h2>(.*?)(?=<h2>|</html>)", page))
    assert re.search("<tbody><tr><th>(.*?)<", sections["The features that matter"])[1] == "calls"
    assert "<b>basic" in unescape(sections["Groups"])
    cells = re.findall(r"<td>(\d+)</td><td>(\d+)</td>", sections["What it does to 1,000 cases"])
    assert np.array(cells[:2], int).sum() == 1000


def test_a_fair_model_has_a_report_of_its_groups_and_identifiers():
    run("fit data.csv --target y --sensitive plan -o m --report page.html")
    assert "violation of demographic_parity" in Path("page.html").read_text()
    assert list(output_table("predict m data.csv --id worth --scores")) == [
        "worth",
        "prediction",
        "score",
        "probability",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--weight calls", "--weight needs a number of 0 or more in 'calls', but line 3 has"),
        ("--time plan", "--time needs a date, a number or a period"),
        ("--split-by y", "--split-by names the target"),
        ("--category y", "use --exact-labels"),
        ("--gains data.csv --metric f1", "--metric and --gains each say"),
        ("--report m", "give each its own name"),
        ("--encoding klingon", "no known encoding"),
        ("--sensitive plan --weight worth", "--weight does not apply"),
    ],
)
def test_bad_options_are_refused(options, message):
    assert message in run(f"{FIT} {options}", code=2).stderr


def test_auto_takes_the_columns_as_the_command_line_read_them_and_can_be_retuned(table, monkeypatch):
    monkeypatch.setattr("metricfit.tasks._validation._ROWS_FOR_FOLDS_OF_SLOW_MODELS", 0)
    table["day"] = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(np.arange(300) % 40, "D")
    table[:120].to_csv("data.csv", index=False, sep=";", decimal=",")
    assert value(run("fit data.csv --target y --metric f2 --model auto --category worth -o m").stdout) > 0.5
    assert [column.kind for column in load("m")[0].columns_] == ["number", "number", "category", "category", "date"]
    run("retune m --metric accuracy -o plain")
    scored = output_table("predict plain data.csv --scores")
    assert_allclose(scored["probability"], load("m").predict_proba(table[:120])[:, 0])


def test_a_monotone_column_chooses_the_automatic_model_and_never_lowers_its_score(table, unvalidated):
    run("fit data.csv --target y --monotone noise=+ --time-limit 600 -o m")
    model = load("m")
    assert (model[1].monotone, model[1].time_limit) == ({"noise": 1}, 600)
    positive = model.classes_.tolist().index(model[1].pos_label or model.classes_[1])
    risks = [model.predict_proba(table.assign(noise=value))[:, positive] for value in (-2, -0.5, 0, 0.5, 2)]
    assert (np.diff(risks, axis=0) >= -1e-12).all()
    assert "--model auto" in run("fit data.csv --target y --monotone noise=+ --model rbf -o m", code=2).stderr
