"""Plans and budgets on the command line."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run
from numpy.testing import assert_allclose, assert_array_equal

from metricfit import MetricRegressor, load, save
from metricfit.metrics import DecisionCost

STOCK = "6*max(outcome - action, 0) + price*max(action - outcome, 0)"
BUDGET = "sum(price*action) <= budget"
FIT = f"fit sales.csv --target sold --cost '{STOCK}' --item product --subject-to '{BUDGET}'"


def sales(n_days=40):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"date": np.repeat(pd.date_range("2024-01-01", periods=n_days).strftime("%F"), 3)})
    table["product"], table["price"] = np.tile([7, 8, 9], n_days), np.tile([1.5, 2, 3], n_days)
    table["heat"], table["budget"] = np.repeat([rng.normal(size=n_days), rng.integers(20, 70, n_days)], 3, axis=1)
    return table.round(2).assign(sold=lambda t: rng.poisson(np.exp(2 + 0.3 * (t["product"] - 8) * t["heat"])))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        sales().to_csv("sales.csv", index=False)
        return folder, run(f"{FIT} --together date --report page.html -o stock.model")


@pytest.fixture(autouse=True)
def _in_folder(fitted, monkeypatch):
    monkeypatch.chdir(fitted[0])


def test_fit_shows_the_cost_of_a_plan_its_rivals_and_what_binds(fitted):
    for shown in (fitted[1].output, Path("page.html").read_text()):
        for words in (
            "per plan",
            "plan without a forecast",
            "planned on its residuals",
            "% of plans",
            "With hindsight",
        ):
            assert words in shown
    assert "2024-02-07 to 2024-02-09" in Path("page.html").read_text()
    mean, per_plan = re.search(r"(?m)^metricfit +([\d.]+) .* ([\d.]+) *$", fitted[1].stdout).groups()
    assert float(per_plan) == pytest.approx(3 * float(mean), rel=1e-3)
    assert float(re.search(r"would have been (\d+\.\d+)", fitted[1].stderr)[1]) < float(mean)


def test_python_and_the_commands_give_the_same_plans_however_the_file_was_saved():
    table = sales()
    cost = DecisionCost(STOCK, together="date", item="product", subject_to=BUDGET)
    model = MetricRegressor(cost).fit(table.drop(columns="sold"), table["sold"])
    save(model, "python.model")
    plan = model.plan(table)
    table.rename(columns=str.title).to_csv("saved.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    for name, data in (("stock", "sales"), ("stock", "saved"), ("python", "saved")):
        written = output_table(f"predict {name}.model {data}.csv --scores")
        assert_allclose(written.to_numpy(), plan.rows.to_numpy(), atol=1e-6)
    assert_allclose(load("stock.model").predict(table), plan.rows["action"])
    assert_allclose(load("stock.model").plan(table).constraints["price"], plan.constraints["price"])
    record = json.loads(run("evaluate stock.model saved.csv --json").stdout)
    assert record["value"] == pytest.approx(-load("stock.model").score(table, table["sold"]))
    assert record["n_plans"] == 40
    assert record["hindsight"] < record["value"]
    assert record["constraints"][0]["binding_share"] == pytest.approx(plan.constraints["binds"].mean())
    assert json.loads(run("check stock.model sales.csv --json").stdout)["estimate"] == pytest.approx(record["value"])


def test_predict_takes_other_constraints_and_writes_nothing_if_they_conflict():
    written = output_table("predict stock.model sales.csv --subject-to 'sum(action) <= 10' --id date --reasons 1")
    assert_allclose(written.groupby("date")["prediction"].sum(), 10)
    result = run(
        "predict stock.model sales.csv --subject-to 'sum(action) <= 10' --subject-to 'action >= 4' -o x.csv", 2
    )
    assert "date=2024-01-01: `sum(action) <= 10` and `action >= 4` cannot both hold; 39 other" in result.output
    assert not Path("x.csv").exists()
    assert "constraints" in run("export stock.model -o x.onnx", 2).output


def test_fits_without_plans_with_bounds_in_a_column_and_with_an_infeasible_day():
    assert "each row decided alone" in run(f"{FIT} --model linear -o m").stderr
    sales()[:3].to_csv("day.csv", index=False)
    assert output_table("predict m day.csv")["prediction"] @ sales()["price"][:3] <= sales()["budget"][0] + 1e-6
    table = sales().assign(shelf=lambda t: t["product"], budget=lambda t: t["budget"].mask(t.index >= 117, -1))
    table.to_csv("shelves.csv", index=False)
    run("fit shelves.csv --target sold --cost pinball@0.9 --bounds 0,shelf --drop date --model linear -o m")
    assert (output_table("predict m shelves.csv")["prediction"] - table["shelf"]).max() == 0
    result = run(f"{FIT.replace('sales', 'shelves')} --together date --model linear -o m")
    assert "not judged" in result.stderr
    assert "57 later rows" in result.stdout


def test_a_classifier_takes_a_budget_or_a_number_of_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"risk": rng.normal(size=300), "value": rng.uniform(1, 90, 300), "offer": rng.uniform(1, 6, 300)}
    )
    table = table.round(2).assign(state=np.where(table["risk"] + rng.normal(size=300) > 0.7, "churn", "stay"))
    table.to_csv("customers.csv", index=False)
    Path("gains.csv").write_text(",call,wait\nchurn,value - offer,0\nstay,-offer,0\n")
    fit = "fit customers.csv --target state --gains gains.csv -o m"
    assert "pass --subject-to to `metricfit predict`" in run(f"{fit} --subject-to 'sum(action) <= 5'", 2).output
    run(fit)
    top = output_table("predict m customers.csv --top 20 --scores")
    gains = top["probability"] * table["value"] - table["offer"]
    assert set(np.flatnonzero(top["prediction"] == "call")) == set(gains.nlargest(20).index)
    assert_allclose(top["expected_gain"], gains * (top["prediction"] == "call"), atol=1e-6)
    assert_array_equal(load("m").predict_top(table, 20), top["prediction"])
    line = "predict m customers.csv --subject-to 'sum(offer*action) <= 50'"
    assert "binds; one more unit would be worth" in run(line).stderr
    taken = output_table(line)["prediction"]
    assert 49 < table["offer"] @ (taken == "call") <= 50 + 1e-6
    assert_array_equal(load("m").predict(table, subject_to="sum(offer*action) <= 50"), taken)
    assert "not both" in run(f"{line} --top 3", 2).output
