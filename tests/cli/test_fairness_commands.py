import json
import re
from pathlib import Path

import numpy as np
import pytest
from command_support import output_table, run
from fair_support import loan_table
from numpy.testing import assert_allclose

from metricfit import FairClassifier, load, save
from metricfit.report._cases import Cases

FIT = "fit loans.csv --target repaid --sensitive sex -o m"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loan_table().to_csv("loans.csv", index=False)
    return loan_table()


def test_fit_predict_and_evaluate_agree(table):
    run(FIT + " --positive yes --tolerance 0.05")
    found, record = output_table("predict m loans.csv"), json.loads(run("evaluate m loans.csv --json").stdout)
    assert record["decisions"]["violation"] == pytest.approx(0.05, abs=0.02)
    assert list(found["prediction"]) == list(load("m").predict(table))
    assert_allclose(found["probability"], load("m").predict_proba(table)[:, 1])
    for way, chances in (("probabilities", found["probability"]), ("decisions", found["prediction"] == "yes")):
        rates = chances.groupby(table["sex"]).mean().to_dict()
        assert {group["group"]: group["positive_rate"] for group in record[way]["groups"]} == pytest.approx(rates)
        assert f"{rates['m']:.4f}" in run("evaluate m loans.csv").stdout
    assert record["probabilities"]["violation"] == pytest.approx(0.05, abs=1e-6)
    assert record["value"] == pytest.approx((found["prediction"] == table["repaid"]).mean())


def test_fit_shows_the_accuracy_and_violation_of_models_that_never_saw_the_rows(table):
    y, sex, X = table["repaid"].to_numpy(str), table["sex"], table[["income", "debt"]].to_numpy()
    predicted = np.empty_like(y)
    for train, test in Cases(y).folds(5, seed=0):
        scaled = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
        model = FairClassifier(pos_label="yes").fit(scaled[train], y[train], sensitive_features=sex.iloc[train])
        predicted[test] = model.predict(scaled[test], sensitive_features=sex.iloc[test])
    result = run(FIT + " --positive yes --drop sex,area")
    accuracy, low, high, violation = map(float, re.findall(r"[\d.]+", result.stdout.splitlines()[2]))
    assert low < accuracy == round((predicted == y).mean(), 4) < high
    assert violation == round(np.ptp([(predicted[sex == group] == "yes").mean() for group in "fm"]), 4)
    assert "the best rival (logistic regression, with no criterion)" in result.stderr


@pytest.mark.parametrize("options", ["", "--metric 'f1 given gap(pp/all) <= 0.1' --no-search"])
def test_a_fold_that_lacks_a_group_costs_only_the_score_of_its_rows(table, options):
    table.loc[7, "sex"] = "x"
    table.to_csv("loans.csv", index=False)
    result = run(f"{FIT} {options}")
    assert "399 held-out rows" in result.stdout
    assert "1 row(s) are not judged" in result.stderr
    table.assign(sex=np.resize(list("abcdef"), 400)).to_csv("loans.csv", index=False)
    assert "no score is shown" in run(f"{FIT} {options} --split-by sex").stderr
    assert len(output_table("predict m loans.csv")) == 400


def test_a_seed_draws_repeatable_decisions():
    run(FIT)
    first, again, other = (output_table(f"predict m loans.csv --seed {seed}") for seed in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)


def test_several_sensitive_columns_that_are_not_features_in_any_spelling(table):
    run(FIT + " --sensitive area --drop sex,area --fairness equalized_odds")
    assert load("m").classifier.n_features_in_ == 2
    expected = run("evaluate m loans.csv --json").stdout
    assert [group["group"] for group in json.loads(expected)["decisions"]["groups"]] == [
        [sex, area] for sex in "fm" for area in (1, 2)
    ]
    assert json.loads(expected)["probabilities"]["violation"] < 1e-6
    table.assign(sex=table["sex"].str.upper(), area=table["area"] * 1.0).to_csv("loans.csv", index=False, sep=";")
    assert run("evaluate m loans.csv --json").stdout == expected


def test_the_plot_is_written_with_fits_from_exact_fairness_to_none():
    run(FIT)
    tolerances = [model.tolerance for model in load("m").alternatives_]
    assert (tolerances[0], len(set(tolerances)), tolerances[-1]) == (0, 5, np.inf)
    run("evaluate m loans.csv --plot cost.png")
    assert Path("cost.png").read_bytes().startswith(b"\x89PNG")
    assert ".png, .svg, .pdf" in run("evaluate m loans.csv --plot cost.txt", code=2).stderr


def test_rows_of_no_group_or_a_new_one_are_named(table):
    table.loc[3, "sex"] = "?"
    table.to_csv("loans.csv", index=False)
    assert "Left out 1 row(s) with no value for 'sex', the first on line 5" in run(FIT).stderr
    assert "Line 5 has no value for 'sex'" in run("predict m loans.csv", code=2).stderr
    table.replace("?", "x").to_csv("loans.csv", index=False)
    assert "group 'x', in line 5, was not seen" in run("predict m loans.csv", code=2).stderr
    assert "group 'x' has no" in run(FIT + " --fairness equalized_odds", code=2).stderr


def test_a_classifier_saved_from_python_needs_column_names(table):
    X, y, sex = table[["income", "debt"]], table["repaid"], table["sex"]
    save(model := FairClassifier().fit(X, y, sensitive_features=sex), "m")
    assert list(output_table("predict m loans.csv")["prediction"]) == list(model.predict(X, sensitive_features=sex))
    assert "--target" in run("evaluate m loans.csv", code=2).stderr
    assert json.loads(run("evaluate m loans.csv --target repaid --json").stdout)["probabilities"]["violation"] < 1e-6
    save(model.fit(X, y, sensitive_features=list(sex)), "m")
    assert "does not know the names" in run("predict m loans.csv", code=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (FIT.replace("--sensitive sex", "--fairness equalized_odds"), "Missing option '--sensitive'"),
        (FIT + " --sensitive repaid", "names the target"),
        (FIT + " --sensitive debt", "cutting into ranges"),
        (FIT + " --metric f1", "must name gap or worst"),
        (FIT + " --tolerance -1", "tolerance is -1"),
        (FIT.replace("repaid", "debt"), "needs two classes"),
    ],
)
def test_bad_options_are_refused(line, message):
    assert message in run(line, code=2).stderr
