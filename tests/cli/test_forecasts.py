"""``--cost``: a numeric target on the command line."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run
from numpy.testing import assert_allclose
from scipy.stats import norm

from metricfit import MetricRegressor, load, save
from metricfit.metrics import DecisionCost

FORMULA = "price*max(outcome - action, 0) + max(action - outcome, 0)"
FIT = f"fit shop.csv --target sold --cost '{FORMULA}' --time date --model linear"


def shop(n_rows=240):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"date": pd.date_range("2024-01-01", periods=n_rows), "<b>town": rng.choice(["A", "B"], n_rows)}
    )
    table["Price"] = rng.choice([0.5, 8.25], n_rows)
    return table.assign(sold=(20 + 15 * (table["<b>town"] == "A") + 4 * rng.normal(size=n_rows)).round(2))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecasts")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shop().to_csv("shop.csv", index=False)
        return folder, run(f"{FIT} --report page.html -o shop.model")


@pytest.fixture(autouse=True)
def _in_folder(fitted, monkeypatch):
    monkeypatch.chdir(fitted[0])


def test_fit_shows_later_rows_beside_the_rivals(fitted):
    printed = fitted[1].stdout
    assert "120 later rows, 5 folds" in printed
    means = {name: float(mean) for name, mean in re.findall(r"(?m)^(\S.*?) {2,}([\d.]+) ", printed)}
    assert means["metricfit"] < 0.7 * means["best single action"]
    assert means["metricfit"] == pytest.approx(means["linear forecast, cheapest action"], rel=0.15)


def test_the_page_keeps_text_as_text():
    page = Path("page.html").read_text()
    assert "the model saves" in page
    assert "Some cases, and why" in page
    assert "fitted on earlier rows" in page
    assert "&lt;b&gt;town" in page
    assert "<b>" not in page


def test_predict_evaluate_and_python_agree():
    table = shop()
    predicted = output_table("predict shop.model shop.csv --id date")
    assert list(predicted) == ["date", "prediction"]
    assert_allclose(predicted["prediction"], load("shop.model").predict(table))
    record = json.loads(run("evaluate shop.model shop.csv --json").stdout)
    value = DecisionCost(FORMULA)(table["sold"], predicted["prediction"], context={"price": table["Price"]})
    assert (record["value"], record["total"]) == pytest.approx((value, 240 * value))
    assert record["interval"][0] < value < record["interval"][1]
    assert record["lead"] == pytest.approx(record["single_action"]["total"] - record["total"])


def test_decimal_commas_and_missing_outcomes_change_nothing():
    table = pd.concat([shop(), shop(2).assign(sold=np.nan)])
    table.to_csv("european.csv", index=False, sep=";", decimal=",")
    result = run("evaluate shop.model european.csv --json")
    assert result.stdout == run("evaluate shop.model shop.csv --json").stdout
    assert "Left out 2 row(s) with no value for 'sold'" in result.stderr


def test_no_fit_sees_a_later_row(monkeypatch):
    seen, fit = [], MetricRegressor._fit

    def spy(model, X, *arguments, **more):
        seen.append(len(X))
        days = X.by_name["date"]
        assert all(days[train].max() < days[test].min() for train, test in model.cv)
        return fit(model, X, *arguments, **more)

    monkeypatch.setattr(MetricRegressor, "_fit", spy)
    result = run("compare shop.csv --target sold --metric pinball@0.9 --time date --keep date --folds 2")
    assert sorted(seen) == [120, 180]  # the folds run in threads
    assert re.search(r"metricfit is .* the best rival", result.stdout)


def test_rmse_is_shown_as_the_root_and_has_no_total():
    table = shop(60)
    table.to_csv("few.csv", index=False)
    shown = run(
        "fit few.csv --target sold --metric rmse --model linear --drop date --report p.html -o rmse.model"
    ).stdout
    record = json.loads(run("evaluate rmse.model few.csv --json").stdout)
    assert record["value"] == pytest.approx(np.sqrt(np.mean((table["sold"] - load("rmse.model").predict(table)) ** 2)))
    assert record["interval"][0] < float(shown.splitlines()[2].split()[1]) < 1.2 * record["interval"][1]
    assert "total" not in shown + str(record)


def test_copies_and_an_order_of_dates_are_found_without_a_flag():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 3)), columns=["heat", "rain", "sold"])
    pd.concat([table] * 3).to_csv("copies.csv", index=False)
    assert "60 held-out rows" in run("compare copies.csv --target sold --cost squared --folds 2").stdout
    assert "120 later rows" in run("compare shop.csv --target sold --cost squared --folds 2").stdout


def test_listed_actions_are_written_by_name():
    cost = "'action*(27 - outcome) + abs(action)' --actions sell=-1,hold=0,buy=1"
    shop(18).to_csv("few.csv", index=False)
    run(f"fit few.csv --target sold --cost {cost} --time date --drop Price --model linear -o trade.model")
    actions = output_table("predict trade.model shop.csv")["prediction"]
    assert (actions == np.where(shop()["<b>town"] == "A", "buy", "sell")).all()


@pytest.mark.parametrize("has_names", [True, False])
def test_a_model_from_python_is_applied(has_names):
    table = shop().rename(columns={"Price": "price"}).assign(heat=np.arange(240) % 7 / 2).drop(columns="date")
    table = table if has_names else table.drop(columns="<b>town")
    X = table.drop(columns="sold") if has_names else table[["heat"]].to_numpy()
    model = MetricRegressor(FORMULA, model="linear", cv=2).fit(X, table["sold"], context=table)
    save(model, "python.model")
    table.to_csv("python.csv", index=False)
    record = json.loads(run("evaluate python.model python.csv --target sold --json").stdout)
    assert record["value"] == pytest.approx(-model.score(X, table["sold"], context=table))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit shop.csv --target sold", "say what a mistake costs with --cost"),
        ("fit shop.csv --target sold --metric 'abs(outcome - action)'", "give such a formula to --cost"),
        ("fit shop.csv --target sold --cost shop.csv", "for a table of costs, use --costs"),
        ("fit shop.csv --target sold --cost f1", "cannot be trained on a numeric outcome"),
        ("fit shop.csv --target sold --cost 'outcome - action'", "no minimum.*--bounds"),
        ("fit shop.csv --target sold --cost 'abs(outcome - action*prize)'", "no column 'prize'.*Did you mean 'Price'"),
        ("fit shop.csv --target sold --cost 'abs(outcome - action)/sold'", "write `outcome` for it"),
        ("fit shop.csv --target '<b>town' --cost squared", "needs a number in '<b>town', but line 2"),
        ("fit shop.csv --target sold --bounds 0,9", "--bounds does not apply"),
        (f"{FIT} --bounds 9,0", "leave no action"),
        (f"{FIT} --bounds 9", "write the lowest and the highest"),
        (f"{FIT} --actions sell,buy", "sell=-1"),
        (f"{FIT} --category price", "leave out --category"),
        (f"{FIT} --drop price", "take it out of --drop"),
        ("fit shop.csv --target sold --cost 'price*abs(outcome - action) + ` Price`'", "one column in two ways"),
        (f"{FIT} --metric f1", "pass only one"),
        (f"{FIT} --model rbf", "pass linear, boosted or auto"),
        (f"{FIT} -C 2", "-C does not apply"),
        ("predict shop.model gap.csv", "gap.csv: The cost needs a number in 'Price', but line 3"),
        ("predict shop.model shop.csv --top 3", "--top does not apply"),
        ("retune shop.model --metric f1", "cannot be retuned"),
    ],
)
def test_bad_input_is_named(line, message):
    shop(3).assign(Price=[1, None, 2]).to_csv("gap.csv", index=False)
    assert re.search(message, run(f"{line} -o refused", code=2).stderr)
    assert not Path("refused").exists()


def test_censored_sales_and_quantiles_are_those_of_python():
    table = shop().drop(columns="date")
    table = table.assign(out=np.where(table["sold"] > 36, "Yes", "no"), sold=table["sold"].clip(upper=36))
    table.to_csv("cut.csv", index=False)
    run("fit cut.csv --target sold --cost pinball@0.9 --censored out --time-limit 600 --model linear -o cut.model")
    written = output_table("predict cut.model cut.csv --quantiles 0.9,.1")
    assert list(written) == ["prediction", "quantile_0.9", "quantile_0.1"]
    X = table[["<b>town", "Price"]]
    model = MetricRegressor("pinball@0.9", model="linear")
    model.fit(X, table["sold"], censored=table["out"] == "Yes")
    assert_allclose(written, np.column_stack([model.predict(X), model.predict_quantiles(X, [0.9, 0.1])]), rtol=1e-5)
    assert written["prediction"].max() > 38
    assert load("cut.model")[-1].time_limit == 600
    assert "between 0 and 1" in run("predict cut.model cut.csv --quantiles 90", 2).stderr
    assert "--censored needs true or" in run("fit cut.csv --target sold --cost rmse --censored Price -o x", 2).stderr


def test_a_monotone_fit_gives_reasons():
    run(f"{FIT} --monotone price=- -o falling.model")
    written = output_table("predict falling.model shop.csv --reasons 1")
    assert written["prediction"].round(3).nunique() == 2  # the price may not raise the order, so only the town counts
    assert written.iloc[:, 1].str.contains("town").any()


def test_a_column_that_nearly_settles_the_outcome_is_named(fitted, monkeypatch):
    monkeypatch.setattr("metricfit.tasks._forecast_fit.cross_validate", lambda *arguments: None)
    assert "leak" not in fitted[1].stderr
    table, noise = shop(), np.random.default_rng(1).normal(size=240)
    table = table.assign(revenue=table["sold"] ** 2 + 20 * noise, planned=table["sold"] + 3 * noise)
    table.assign(band=pd.qcut(table["sold"], 12).astype(str)).to_csv("leaky.csv", index=False)
    notes = run("fit leaky.csv --target sold --cost rmse --model linear -o leaky.model").stderr
    assert set(re.search("(?m)^(.*) each nearly settles 'sold' alone", notes)[1].split(", ")) == {"'revenue'", "'band'"}


@pytest.mark.parametrize("prices", [[1.5, 24.75], [24.75], [99]])
def test_a_batch_of_far_higher_prices_is_not_broken_and_gets_the_cheapest_action(prices):
    table = shop().assign(Price=np.resize(prices, 240))
    table.to_csv("dear.csv", index=False)
    orders = output_table("predict shop.model dear.csv")["prediction"]
    cheapest = 20 + 15 * (table["<b>town"] == "A") + 4 * norm.ppf(table["Price"] / (1 + table["Price"]))
    assert_allclose(orders, cheapest, atol=2)
    table.assign(Price=100 * shop()["Price"]).to_csv("cents.csv", index=False)
    assert "another unit" in run("predict shop.model cents.csv", 2).stderr
