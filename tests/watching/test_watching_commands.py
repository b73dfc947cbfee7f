import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run
from numpy.testing import assert_allclose, assert_array_equal
from watching_support import blobs, loans

import metricfit
from metricfit.tasks._validation import cross_validate


def write(name, X, y=None):
    (X if y is None else X.assign(bad=np.where(y, "yes", "no"))).to_csv(name, index=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("loans")), pytest.MonkeyPatch.context() as patch:
        patch.setattr("metricfit.tasks._classify_fit.cross_validate", lambda *arguments: None)
        write("old.csv", *loans(3000))
        assert "leak" not in run("fit old.csv --target bad --metric f1 --no-search -o a.model").stderr
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("metricfit.tasks._classify_fit.cross_validate", lambda *arguments: None)


def test_reasons_are_the_raw_columns_that_push_towards_the_decision():
    write("new.csv", X := loans(50, 1)[0].round(1))
    table, model = output_table("predict a.model new.csv --reasons 2"), metricfit.load("a.model")
    reasons = model.explain(X)
    assert_allclose(reasons.sum(axis=1), model.decision_function(X))
    pushes = reasons.drop(columns="base").mul(np.where(table["prediction"] == "yes", 1, -1), axis=0)
    assert list(table) == ["prediction", "reason_1", "value_1", "reason_2", "value_2"]
    assert table["reason_1"].fillna("").tolist() == pushes.idxmax(axis=1).where(pushes.max(axis=1) > 0, "").tolist()
    by_debt = table["reason_1"] == "debt"
    assert_allclose(table["value_1"][by_debt].astype(float), X["debt"][by_debt])
    assert by_debt.any()


def test_predict_refuses_a_broken_file_and_writes_nothing(monkeypatch):
    X, _ = loans(600, 1)
    write("cents.csv", X.assign(amount=100 * X["amount"]))
    refusal = run("predict a.model cents.csv", code=2)
    assert re.search("'amount' seems to be in another unit.*--force", refusal.stderr)
    assert not refusal.stdout
    run("predict a.model cents.csv -o out.csv", code=2)
    assert not Path("out.csv").exists()
    assert "looks broken" in run("predict a.model cents.csv --force -o out.csv").stderr
    with pytest.warns(UserWarning, match="another unit"):
        assert_array_equal(
            metricfit.load("a.model").predict(pd.read_csv("cents.csv")), pd.read_csv("out.csv")["prediction"]
        )


def test_a_file_in_pieces_is_judged_as_a_whole(monkeypatch):
    def pieces(path, *_):
        table = pd.read_csv(path).rename_axis("line")
        return (table[start : start + 100] for start in range(0, len(table), 100))

    monkeypatch.setattr("metricfit.tasks._reading.read_pieces", pieces)
    monkeypatch.setattr("metricfit.tasks._watch._SAMPLE", 500)
    X = loans(1500, 1)[0].sort_values("debt")  # its last piece has no debt at all
    write("sorted.csv", X)
    assert not run("predict a.model sorted.csv").stderr
    write("moved.csv", X.assign(debt=X["debt"] + 8))
    assert re.search("differ .* in 'debt', .*metricfit check", run("predict a.model moved.csv").stderr)


def test_check_suits_a_scheduled_job():
    X, y = loans(800, 1)
    write("new.csv", X)
    assert "Verdict: unchanged" in run("check a.model new.csv").stdout
    write("new.csv", X := X.assign(job=np.where(X["late"] > 0, X["job"], "shop")), y)
    record = json.loads(run("check a.model new.csv --json --report page.html", code=1).stdout)
    assert record["verdict"] == "columns moved"
    assert [column["column"] for column in record["columns"] if column["moved"]] == ["job"]
    assert record["estimate"] == pytest.approx(json.loads(run("evaluate a.model new.csv --json").stdout)["value"])
    assert re.findall("<caption>(.*?)<", Path("page.html").read_text())[0] == "job: moved"


@pytest.mark.parametrize("has_labels", [True, False])
def test_retune_on_a_file_is_retune_in_python(has_labels):
    X, y = loans(1500, 1, rate=0.5)
    write("new.csv", X, y if has_labels else None)
    run("retune a.model --data new.csv -o b.model")
    model = metricfit.load("a.model")
    renewed = model.retune(X=X, y=np.where(y, "yes", "no") if has_labels else None)
    assert_array_equal(output_table("predict b.model new.csv")["prediction"], renewed.predict(X))
    assert np.mean(renewed.predict(X) == "yes") > np.mean(model.predict(X) == "yes") + 0.05


def test_a_given_prevalence_is_not_said_to_meet_a_constraint():
    result = run("retune a.model --metric 'f1 given recall >= 0.8' --prevalence 0.1 -o b.model")
    assert "if only the base rate changed" in result.stdout
    assert " met" not in result.stdout


def test_fit_names_a_leak_and_evaluate_its_training_file():
    X, y = loans(600, 1)
    write("leaky.csv", X.assign(fee=y * (X["noise"] > 35) * X["noise"].round()), y)
    assert "'fee' nearly settles 'bad'" in run("fit leaky.csv --target bad --no-search -o b.model").stderr
    assert "rows of training" in run("evaluate a.model old.csv").stderr
    assert "rows of training" not in run("evaluate a.model leaky.csv").stderr


def test_a_model_of_an_array_is_watched_too():
    X, y = blobs(500, [0.5, 0.5])
    metricfit.save(metricfit.MetricClassifier().fit(X, y), "array.model")
    write("new.csv", table := pd.DataFrame(blobs(200, [0.5, 0.5], 1)[0], columns=[*"abcd"]))
    assert output_table("predict array.model new.csv --reasons 1")["reason_1"].isin(["a", "b"]).mean() > 0.9
    write("new.csv", table.assign(b=100 * table["b"]))
    run("predict array.model new.csv", code=2)
    assert "Verdict: broken" in run("check array.model new.csv", code=1).stdout


def test_a_forecast_is_checked_and_gives_reasons(monkeypatch):
    monkeypatch.setattr("metricfit.tasks._forecast_fit.cross_validate", lambda *arguments: None)
    X, new = loans(400)[0], loans(400, 1)[0]
    write("sales.csv", X.assign(sold=X["amount"] / 1000 + X["late"]))
    run("fit sales.csv --target sold --cost squared --model linear -o b.model")
    write("new.csv", new)
    assert output_table("predict b.model new.csv --reasons 1")["reason_1"].mode()[0] == "amount"
    assert json.loads(run("check b.model new.csv --json").stdout)["estimate"] is None
    write("new.csv", new.assign(amount=100 * new["amount"], sold=1))
    run("predict b.model new.csv", code=2)
    record = json.loads(run("check b.model new.csv --json", code=1).stdout)
    assert record["verdict"] == "broken"
    assert record["estimate"] == pytest.approx(json.loads(run("evaluate b.model new.csv --json").stdout)["value"])


def test_the_report_of_a_fit_can_be_filed(monkeypatch):
    monkeypatch.setattr("metricfit.tasks._classify_fit.cross_validate", cross_validate)
    monkeypatch.setattr("metricfit.tasks._classify_fit.label_rivals", lambda *arguments: {})
    X, y = loans(600)
    write("dated.csv", X.assign(day=pd.date_range("2023-01-01", periods=600)), y)
    Path("costs.csv").write_text("truth,no,yes\nno,0,17\nyes,83,0\n")
    run("fit dated.csv --target bad --costs costs.csv --time day --no-search --report page.html -o b.model")
    page = Path("page.html").read_text()
    sections = dict(re.findall(r"(?s)<h2>(.*?)</h2>(.*?)(?=<h2>|</html>)", page))
    assert f"metricfit {metricfit.__version__} on 20" in page
    assert 0.85 < float(re.search(r"AUC is (0\.\d+)", page)[1]) < 0.96
    assert re.findall(r"<td>(\d+)<", sections["The costs used"]) == ["0", "17", "83", "0"]
    assert "to 2024-08-22" in sections["Results by period"]
    says = re.findall("<tr><th>(yes|no)<", sections["Some cases, and why"])
    assert (len(says), says[0], says[-1]) == (5, "yes", "no")
