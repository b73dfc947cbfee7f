"""New decisions without training, and decisions for groups."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.metrics import recall_score
from support import ROOT

from metricfit import load


def people(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(2), columns=list("abc"))
    table["sex"] = rng.choice(["f", "m"], n_rows)
    table["amount"] = rng.choice([1, 50], n_rows)
    odds = 2 * table["a"] + 1.5 * (table["sex"] == "m") - 2
    return table.assign(y=np.where(rng.random(n_rows) < expit(odds), "bad", "good"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retune")
    people(600, 0).to_csv(folder / "data.csv", index=False)
    people(4000, 1).to_csv(folder / "new.csv", index=False)
    # This kernel fits its training rows far better than new ones.
    options = "--target y --metric f1 --drop amount --model rbf --gamma 1 -C 30 --no-search"
    run(["fit", str(folder / "data.csv"), *options.split(), "-o", str(folder / "m")])
    return folder


@pytest.fixture(autouse=True)
def _there(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_a_new_constraint_holds_on_new_rows_with_the_same_trained_model():
    shown = run("retune m --metric 'precision given recall >= 0.9' --confidence 0.9 -o strict").stdout
    assert "600 held-out rows" in shown
    truth, predicted = pd.read_csv("new.csv")["y"], output_table("predict strict new.csv")["prediction"]
    assert 0.9 < recall_score(truth, predicted, pos_label="bad") < 0.98
    assert_allclose(load("strict")[1].dual_coef_, load("m")[1].dual_coef_)
    assert json.loads(run("evaluate strict new.csv --json").stdout)["constraints"][0]["met"]


def test_a_base_rate_multiplies_the_odds_and_a_retuned_model_can_be_retuned():
    run("retune m --metric accuracy -o plain")
    run("retune plain --prevalence 0.05 -o rare")
    before, after = (output_table(f"predict {name} data.csv --scores") for name in ("plain", "rare"))
    share = (pd.read_csv("data.csv")["y"] == "bad").mean()
    assert_allclose(logit(after["probability"]) - logit(before["probability"]), logit(0.05) - logit(share), atol=1e-6)
    assert (after["prediction"] == "bad").sum() < (before["prediction"] == "bad").sum() / 2


def test_new_gains_may_name_actions_and_a_column_that_is_no_feature():
    Path("gains.csv").write_text(",skip,check\nbad,0,amount - 5\ngood,0,-5\n")
    run("retune m --gains gains.csv -o priced")
    scored = output_table("predict priced new.csv --id amount --scores")
    assert ((scored["prediction"] == "check") == (scored["probability"] * scored["amount"] > 5)).all()
    run("retune priced --metric f2 -o back")
    assert set(output_table("predict back data.csv")["prediction"]) == {"bad", "good"}


def test_a_gap_between_groups_is_closed_by_the_decisions_themselves():
    def gap(model):
        scored = output_table(f"predict {model} new.csv --id sex")
        return np.ptp((scored["prediction"] == "bad").groupby(scored["sex"]).mean())

    metric = "'f2 given gap(pp/all) <= 0.02'"
    shown = run(f"fit data.csv --target y --sensitive sex --metric {metric} --no-search --report p.html -o fair").stdout
    assert "acted on" in shown
    # The 600 rows of training show a gap only to a standard error of 0.04.
    assert gap("fair") < 0.02 + 2 * 0.04 < 0.15 < gap("m")
    record = json.loads(run("evaluate fair new.csv --json").stdout)
    assert record["constraints"][0]["value"] == pytest.approx(gap("fair"))
    assert load("fair").score(pd.read_csv("new.csv"), pd.read_csv("new.csv")["y"]) == pytest.approx(record["value"])
    run("retune fair --metric f2 -o free")
    assert gap("free") > 0.1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"retune '{ROOT}/tests/storage/saved/v1/table.model' --metric f1", "Fit it again"),
        ("retune m", "Nothing would change"),
        ("retune m --prevalence 5%", "--prevalence is '5%'"),
        ("retune m --metric absolute", "with --levels"),
        ("retune m --metric 'worst(recall)'", "knows no groups"),
        ("fit data.csv --target y --metric 'worst(recall)'", "name their column with --sensitive"),
    ],
)
def test_refusals_name_the_remedy(line, message):
    assert message in run(f"{line} -o out", code=2).stderr
    assert not Path("out").exists()
